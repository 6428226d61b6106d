"""Records a conversation's messages, arguments and results, within the gate's existing commits.

If the policy marks no origin, only links, sensitive values and the taint flag are recorded.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from handrail.gate.origins.links import find_links, find_urls, may_have_links, normalize_url
from handrail.gate.origins.normalization import list_variants
from handrail.gate.origins.reflection import ArgumentIndex
from handrail.gate.origins.tokenizer import build_key, tokenize
from handrail.gate.types import CallResult
from handrail.ledger.audit import chain
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import origins
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.ledger.stores.cases import Case
from handrail.ledger.stores.origins import ChunkKind, Scope, TextChunk
from handrail.masking import MASKED, Mask
from handrail.policy.names import ESCALATE
from handrail.policy.origins import Field, walk_fields
from handrail.policy.policy import Policy

# Per result's trusted text, and per call's arguments.
MAX_KEPT_CHARACTERS = 200_000
# Untrusted text is kept only to tell an approver where a value was seen.
_MAX_UNTRUSTED_CHARACTERS = 50_000
_MAX_FIELDS_SEARCHED = 500
_MAX_LINKS = 20
_MIN_VALUE_COST = 10
# Per result, and per call's arguments.
_MAX_INDEXED_URLS = 2000
_MAX_SEARCHED_FOR_URLS = 500_000
# Per conversation. The oldest values are dropped first.
MAX_SENSITIVE_VALUES = 100
MAX_SENSITIVE_CHARACTERS = 20_000
ERROR_PATH = "(error)"
_CHUNK_LENGTH = 2000

# Pairs of a JSON path and the text at that path.
Texts = list[tuple[str, str]]


class OutcomeOrigins(NamedTuple):
    """The effects, texts and URLs to record for one call's outcome."""

    effects: int
    # The texts of each chunk, with its index keys.
    untrusted: list[tuple[Texts, set[str]]]
    trusted: list[tuple[Texts, set[str]]]
    arguments: Texts
    argument_urls: set[str]
    result_urls: set[str]


class _PolicyFeatures(NamedTuple):
    policy_hash: str
    uses_origins: bool
    has_sensitive_parameters: bool


def record_user_text(transaction: Transaction, scope: Scope, text: str) -> None:
    """Record `text` as a user message in `scope`."""
    chunk = TextChunk(ChunkKind.USER_TEXT, [("", text)])
    if keys := _build_keys(chunk.texts):
        if scope.actor != origins.UNCLAIMED:
            origins.add_participant(transaction, scope)
        origins.add_chunk(transaction, scope, chunk, keys, chain.load_head(transaction)[0])


def load_conversation_state(transaction: Transaction, scope: Scope | None) -> dict[str, Any]:
    """Return the value of `conversation` in rule expressions for `scope`."""
    action_effects = origins.list_action_effects(transaction, scope) if scope else []
    return {
        "tainted": any(effects & origins.RETURNED_UNTRUSTED_TEXT for _, effects in action_effects),
        "called": sorted({action for action, effects in action_effects if effects & origins.DONE}),
    }


def has_unrecorded_write(transaction: Transaction, scope: Scope) -> bool:
    """Return whether `scope` has a write whose arguments were not recorded."""
    action_effects = origins.list_action_effects(transaction, scope)
    return any(effects & origins.HAS_UNRECORDED_WRITE for _, effects in action_effects)


def load_sensitive_values(transaction: Transaction, scope: Scope) -> list[str]:
    """Return the latest sensitive values of the calls in `scope`, newest first."""
    latest = origins.find_chunk_ids(transaction, scope, ChunkKind.SENSITIVE, "", 1, latest=True)
    texts = origins.load_chunk(transaction, scope, latest[0]).texts if latest else []
    return [text for _, text in texts]


def mask_case_text(transaction: Transaction, case: Case, text: str | None) -> Any:
    """Return `text` with the sensitive values of the conversation of `case` masked."""
    if not (case.actor and case.conversation):
        return text
    scope = Scope(case.conversation, transaction.digest(case.actor["id"]))
    return Mask(load_sensitive_values(transaction, scope), MASKED, MAX_SENSITIVE_VALUES)(text)


class OriginRecorder:
    """Records what the origin checks of `policy` need."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._features = _PolicyFeatures("", False, False)

    @property
    def records_all_text(self) -> bool:
        """Whether the policy uses origins, so that all text is recorded and not only links."""
        return self._get_features().uses_origins

    def _get_features(self) -> _PolicyFeatures:
        # An action that is declared in code changes the hash.
        if self._features.policy_hash != self._policy.hash:
            actions = self._policy.actions.values()
            self._features = _PolicyFeatures(
                self._policy.hash,
                any(action.uses_origins for action in actions),
                any(action.parameters.has_sensitive for action in actions),
            )
        return self._features

    def share_sensitive_values(
        self, transaction: Transaction, record: CallRecord, own_values: list[str]
    ) -> list[str]:
        """Store the `own_values` of `record` for its conversation, and return the earlier ones."""
        if not (record.conversation and self._get_features().has_sensitive_parameters):
            return []
        scope = _list_scopes(transaction, record)[0]
        earlier = load_sensitive_values(transaction, scope)
        kept: list[str] = []
        remaining_length = MAX_SENSITIVE_CHARACTERS
        for text in dict.fromkeys([*own_values, *earlier]):
            if len(text) <= remaining_length and len(kept) < MAX_SENSITIVE_VALUES:
                kept.append(text)
                remaining_length -= len(text)
        if kept != earlier:
            chunk = TextChunk(ChunkKind.SENSITIVE, [("", text) for text in kept])
            origins.add_chunk(transaction, scope, chunk, [""])
        return earlier

    def record_user_message(
        self, transaction: Transaction, conversation: str, actor_id: str, text: str
    ) -> None:
        """Record the message `text` of `actor_id` in `conversation`, or only its links."""
        if kept := text if self.records_all_text else "\n".join(find_links(text)):
            record_user_text(transaction, Scope(conversation, transaction.digest(actor_id)), kept)

    def record_participant(self, transaction: Transaction, record: CallRecord) -> None:
        """Record the actor of `record`, who may own the conversation even if the call never ran."""
        if record.conversation and self.records_all_text:
            origins.add_participant(transaction, _list_scopes(transaction, record)[0])

    def record_start(self, transaction: Transaction, record: CallRecord) -> None:
        """Record the arguments of the write `record` before it is sent, to recognize echoes."""
        if record.effect != "write" or not self.records_all_text:
            return
        texts = _collect_arguments(record)
        for scope in _list_scopes(transaction, record):
            if texts is None:
                effects = origins.HAS_UNRECORDED_WRITE
                origins.add_action_effect(transaction, scope, record.action, effects)
            elif keys := ArgumentIndex(text for _, text in texts).keys:
                chunk = TextChunk(ChunkKind.WRITE_ARGUMENTS, texts, record.id, record.action)
                origins.add_chunk(transaction, scope, chunk, keys)

    def extract_origins(self, record: CallRecord, outcome: CallResult) -> OutcomeOrigins | None:
        """Return what to record of the `outcome` of `record`, or None if it has no conversation.

        This is slow for a large result, so call it before taking the write lock.
        """
        if not (record.conversation or record.joined):
            return None
        effects = origins.DONE if outcome.status is Status.DONE else 0
        untrusted_fields = _walk_untrusted_fields(outcome)
        if record.action != ESCALATE and any(field.is_free_text for field in untrusted_fields):
            effects |= origins.RETURNED_UNTRUSTED_TEXT
        fields = walk_fields(outcome.result) if outcome.trusted_values else ()
        trusted = _collect_texts(field for field in fields if field.text in outcome.trusted_values)
        if self.records_all_text:
            values = (f for f in _walk_untrusted_fields(outcome) if f.is_free_text or not f.is_key)
            untrusted = _collect_texts(values, _MAX_UNTRUSTED_CHARACTERS)
        else:
            effects |= origins.HAS_UNRECORDED_WRITE if record.effect == "write" else 0
            untrusted = _collect_links(outcome)
        arguments = _collect_arguments(record) if trusted else []
        if arguments is None:
            trusted, arguments = [], []
        # A cell prints whatever the model's code composes.
        output = [outcome.result, outcome.reason if outcome.quotes_service else None]
        result_urls = set() if record.effect == "cell" else _collect_urls(output)
        chunks = _split_into_chunks(untrusted), _split_into_chunks(trusted)
        return OutcomeOrigins(effects, *chunks, arguments, _collect_urls(record.args), result_urls)

    def record_outcome(
        self, transaction: Transaction, record: CallRecord, extracted: OutcomeOrigins | None
    ) -> None:
        """Store the result `extracted` of `extract_origins` in each conversation of `record`."""
        if extracted is None:
            return
        for scope in _list_scopes(transaction, record):
            add_chunk = partial(origins.add_chunk, transaction, scope)
            # Stored first, so that a result which echoes a composed URL is not a source for it.
            if extracted.argument_urls and load_conversation_state(transaction, scope)["tainted"]:
                add_chunk(TextChunk(ChunkKind.ARGUMENT_URL, []), extracted.argument_urls)
            if extracted.result_urls:
                add_chunk(TextChunk(ChunkKind.RESULT_URL, []), extracted.result_urls)
            if extracted.effects or self.records_all_text:
                origins.add_action_effect(transaction, scope, record.action, extracted.effects)
            for texts, keys in extracted.untrusted:
                add_chunk(TextChunk(ChunkKind.UNTRUSTED, texts, record.id, record.action), keys)
            if extracted.trusted:
                chunk_id = add_chunk(TextChunk(ChunkKind.CALL_ARGUMENTS, extracted.arguments), ())
            for texts, keys in extracted.trusted:
                chunk = TextChunk(ChunkKind.TRUSTED, texts, record.id, record.action, chunk_id)
                add_chunk(chunk, keys)


def _walk_untrusted_fields(outcome: CallResult) -> Iterator[Field]:
    if outcome.quotes_service:
        yield from walk_fields(outcome.reason, ERROR_PATH)
    yield from (f for f in walk_fields(outcome.result) if f.text not in outcome.trusted_values)


def _collect_texts(fields: Iterable[Field], remaining_length: int = MAX_KEPT_CHARACTERS) -> Texts:
    """Return each distinct text with its first path, up to `remaining_length` characters."""
    paths: dict[str, str] = {}
    for field in fields:
        if field.text in paths:
            continue
        if len(field.text) > remaining_length:
            # Truncate at a space, because a partial token would match as a whole one.
            paths.setdefault(field.text[:remaining_length].rpartition(" ")[0], field.path)
            break
        remaining_length -= len(field.text)
        paths[field.text] = field.path
    return [(path, text) for text, path in paths.items()]


def _collect_links(outcome: CallResult) -> Texts:
    if not (outcome.quotes_service or may_have_links(outcome.result)):
        return []
    fields = islice(_walk_untrusted_fields(outcome), _MAX_FIELDS_SEARCHED)
    texts = _collect_texts((f for f in fields if may_have_links(f.text)), _MAX_UNTRUSTED_CHARACTERS)
    links = ((path, link) for path, text in texts for link in find_links(text))
    return list(islice(links, _MAX_LINKS))


def _collect_urls(value: Any) -> set[str]:
    """Return the first URLs in the strings and keys of the JSON `value`, normalized."""
    urls: set[str] = set()
    remaining_length = _MAX_SEARCHED_FOR_URLS
    for field in walk_fields(value) if may_have_links(value) else ():
        for url in find_urls(field.text[:remaining_length]):
            urls.add(normalize_url(url))
            if len(urls) >= _MAX_INDEXED_URLS:
                return urls
        # An empty field has a cost too.
        remaining_length -= len(field.text) + 1
        if remaining_length <= 0:
            break
    return urls


def _split_into_chunks(texts: Texts) -> list[tuple[Texts, set[str]]]:
    """Split `texts` into short chunks, so that a lookup does not read a whole result."""
    chunks = []
    batch: Texts = []
    size = 0
    for count, pair in enumerate(texts, 1):
        batch.append(pair)
        size += len(pair[1])
        if size >= _CHUNK_LENGTH or count == len(texts):
            chunks.append((batch, _build_keys(batch)))
            batch, size = [], 0
    return chunks


def _build_keys(texts: Iterable[tuple[str, str]]) -> set[str]:
    variants = (variant for _, text in texts for variant in list_variants(text))
    tokens = {token for variant in variants for token in tokenize(variant)}
    return set(map(build_key, tokens)) - {""}


def _collect_arguments(record: CallRecord) -> Texts | None:
    """Return the argument texts of `record`, or None if they exceed `MAX_KEPT_CHARACTERS`."""
    fields, remaining_length = [], MAX_KEPT_CHARACTERS
    for field in walk_fields(record.args):
        # Each value has a fixed cost, even if it is empty.
        remaining_length -= max(len(field.text), _MIN_VALUE_COST)
        if remaining_length < 0:
            return None
        fields.append(field)
    # The values stay adjacent, because a service may concatenate them.
    return [("", field.text) for field in sorted(fields, key=attrgetter("is_key"))]


def _list_scopes(transaction: Transaction, record: CallRecord) -> list[Scope]:
    actor = transaction.digest(record.actor["id"])
    conversations = filter(None, (record.conversation, *record.joined))
    return [Scope(conversation, actor) for conversation in conversations]
