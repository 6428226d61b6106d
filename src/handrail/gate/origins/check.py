"""Checks the origin of each value in a call's arguments. A violation holds the call."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from handrail.gate.origins import recorder
from handrail.gate.origins.links import find_links, find_urls, may_have_links, starts_with_url
from handrail.gate.origins.lookup import OriginLookup, ReadLimitError
from handrail.gate.origins.normalization import list_variants
from handrail.gate.origins.tokenizer import TokenizedText, TokenizedValue
from handrail.gate.types import Proposal
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import origins
from handrail.ledger.stores.origins import Scope
from handrail.policy.actions import Action
from handrail.policy.names import ESCALATE
from handrail.policy.origins import Leaf, walk_argument_leaves, walk_fields

MAX_VALUES = 1000
MAX_VALUE_LENGTH = 10_000
MAX_VIOLATIONS = 20
# Exceeds a model's output in one turn. Bounded, because the search holds the write lock.
MAX_SEARCHED_FOR_LINKS = 200_000
_SEARCH_LIMIT_MESSAGE = (
    f"not checked, since the call has over {MAX_SEARCHED_FOR_LINKS:,} characters of text "
    "that may hold links"
)


@dataclass(frozen=True, slots=True)
class OriginViolation:
    """A `value` of `parameter` that lacks its required origin, and where it was `seen`."""

    parameter: str
    value: Any
    seen: str
    # Why the call is held. It quotes no value or result, so it is safe to show to anyone.
    rule: str

    def to_json(self) -> dict[str, Any]:
        """Return the fields that an approver sees."""
        return {"parameter": self.parameter, "value": self.value, "seen": self.seen}


class OriginCheck:
    """Checks `proposal` against the records of `conversation`, read lazily in `transaction`."""

    def __init__(
        self, transaction: Transaction, proposal: Proposal, conversation: str | None
    ) -> None:
        self._transaction = transaction
        self._proposal = proposal
        self._conversation = conversation

    @cached_property
    def conversation_state(self) -> dict[str, Any]:
        """The value of `conversation` in rule expressions."""
        return recorder.load_conversation_state(self._transaction, self._scope)

    def has_untrusted_fact_input(self, action: Action) -> bool:
        """Return whether fetching the facts of `action` would send a value that is a violation."""
        args = self._proposal.args
        names = {name for fact in action.facts.values() for name in fact.find_inputs(args)}
        return bool(self._check_arguments(action, {name: args[name] for name in names}))

    def find_violations(self, action: Action) -> list[OriginViolation]:
        """Return the violations in the call's arguments, by the origin marks of `action`."""
        return self._check_arguments(action, self._proposal.args)

    def _check_arguments(self, action: Action, args: dict[str, Any]) -> list[OriginViolation]:
        checks_links = (
            action.effect != "cell"
            and action.name != ESCALATE
            and may_have_links(args)
            and self.conversation_state["tainted"]
        )
        if not (checks_links or action.has_marked_origins):
            return []
        violations: list[OriginViolation] = []
        seen_values: set[tuple[Any, str | None]] = set()
        for requirement in self._generate_requirements(action, args, checks_links):
            if isinstance(requirement, OriginViolation):
                violations.append(requirement)
                continue
            leaf, rule = requirement
            if (leaf.value, leaf.origin) in seen_values:
                continue
            seen_values.add((leaf.value, leaf.origin))
            if len(seen_values) > MAX_VALUES:
                message = f"not checked, since the call has over {MAX_VALUES:,} values that need it"
                return [*violations, OriginViolation(leaf.path, leaf.value, message, rule)]
            try:
                seen = self._check_leaf(leaf)
            except ReadLimitError:
                seen = "not checked, since too much of the conversation resembles the call's values"
            if seen:
                violations.append(OriginViolation(leaf.path, leaf.value, seen, rule))
            if len(violations) >= MAX_VIOLATIONS:
                break
        return violations

    def _generate_requirements(
        self, action: Action, args: dict[str, Any], checks_links: bool
    ) -> Iterator[tuple[Leaf, str] | OriginViolation]:
        """Yield each value that needs an origin with its rule, or a violation at the size limit."""
        remaining_length = MAX_SEARCHED_FOR_LINKS if checks_links else -1
        for leaf in walk_argument_leaves(action.parameters, args, action.inherited_origins):
            if leaf.origin == "user":
                yield leaf, f"`{leaf.path}` is not in the user's own words"
            elif leaf.origin == "trusted":
                yield leaf, f"`{leaf.path}` has no trusted origin"
            elif remaining_length >= 0 and leaf.origin is None and isinstance(leaf.value, str):
                if not may_have_links(leaf.value):
                    continue
                rule = f"a link in `{leaf.path}` has no trusted origin"
                if (remaining_length := remaining_length - len(leaf.value)) < 0:
                    yield OriginViolation(leaf.path, leaf.value, _SEARCH_LIMIT_MESSAGE, rule)
                elif action.is_write:
                    for link in find_links(leaf.value):
                        yield Leaf(leaf.path, link, "trusted"), rule
                elif starts_with_url(leaf.value):
                    # Given `https://x.example/?d= SECRET`, a client also sends `SECRET`.
                    yield Leaf(leaf.path, leaf.value.strip(), None), rule
                else:
                    for url in find_urls(leaf.value):
                        yield Leaf(leaf.path, url, None), rule

    def _check_leaf(self, leaf: Leaf) -> str | None:
        """Return None if `leaf` has its required origin, and otherwise where it was seen."""
        if isinstance(leaf.value, str) and len(leaf.value) > MAX_VALUE_LENGTH:
            return f"not checked, since it has over {MAX_VALUE_LENGTH:,} characters"
        value, lookup = TokenizedValue(leaf.value), self._lookup
        # Only a read's URL has no `origin` here.
        if leaf.origin is None and lookup and lookup.is_result_url(leaf.value):
            return None
        is_attribute = any(
            len(text.tokens) == len(value.tokens) and text.contains(value)
            for text in self._attributes
        )
        if leaf.origin == "user":
            if lookup and lookup.is_in_user_text(value):
                return None
            if is_attribute:
                return "in the actor's attributes, and not in the user's words"
        elif is_attribute or (lookup and lookup.is_trusted(value)):
            return None
        if lookup is None:
            return "in no conversation, since the call has none"
        return lookup.describe_source(value) or "in no recorded message or result as a whole value"

    @cached_property
    def _attributes(self) -> list[TokenizedText]:
        actor = self._proposal.actor
        values = [actor.id, *actor.attributes.values()]
        texts = (field.text for field in walk_fields(values) if not field.is_key)
        return [TokenizedText(variant) for text in texts for variant in list_variants(text)]

    @cached_property
    def _lookup(self) -> OriginLookup | None:
        if self._scope is None:
            return None
        origins.claim_chunks(self._transaction, self._scope)
        return OriginLookup(self._transaction, self._scope)

    @cached_property
    def _scope(self) -> Scope | None:
        if self._conversation is None:
            return None
        return Scope(self._conversation, self._transaction.digest(self._proposal.actor.id))
