"""Classification of a write's arguments into amounts, targets and free text, to detect repeats.

A policy doesn't label its parameters, so each value gets a role from its schema, its use in the
policy, its name and its format. The identity omits an ambiguous value. At worst that holds
a distinct write for approval, whereas the opposite error would execute a write twice.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from handrail.exact_json import encode_canonical, is_number, normalize_json
from handrail.policy.expressions.field_paths import FieldPath, overlaps_any
from handrail.policy.parameters import Arguments, Parameters
from handrail.policy.schemas import Schema

# Only names distinguish `refund(order_id, why)` from `send(to, body)`, or an order's number from a
# ticket's. The lists are incomplete: a reworded write with no amount and no listed noun runs twice.
_ADDRESS_NOUNS = {"to", "recipient", "contact", "destination", "email", "phone", "channel"}
_PARTY_NOUNS = {
    *("payee", "beneficiary", "customer", "client", "user", "member", "employee", "vendor"),
    *("supplier", "account"),
}
_RECIPIENT_NOUNS = _ADDRESS_NOUNS | _PARTY_NOUNS
_OBJECT_NOUNS = {
    *("order", "invoice", "charge", "payment", "transaction", "subscription", "booking"),
    *("reservation", "purchase", "shipment", "item", "product", "sku"),
}
_MESSAGE_NAMES = frozenset({"subject", "body"})
_CONTENT_NAMES = _MESSAGE_NAMES | {"text", "message", "content", "html"}
_REASON_NAMES = frozenset({"reason", "explanation", "justification", "rationale"})
_ID_SUFFIXES = frozenset({"id", "ids", "uuid", "guid"})
_NAME_SUFFIXES = _ID_SUFFIXES | {"number", "no", "num", "name"}

_NAME_TOKEN = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W_A-Z]+")
_NUMERAL = re.compile(r"\s*[-+]?[0-9]{1,30}(?:\.([0-9]{1,30}))?\s*")
_MAX_MONEY_DECIMALS = 3
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019_-][^\W\d_]+)*[.!?,:]*")
# Thai, Lao, Myanmar, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u4e00-\u9fff]")
_MAX_CACHED_FIELDS = 1024

# Sorted, with no list indexes in the paths, so that a reordered list is still equal.
PathValues = list[tuple[str, Any]]


class Role(Enum):
    """The role of one scalar among the arguments."""

    # How much: a number, or money written as a string.
    QUANTITY = auto()
    # What is acted on: it is in the URL's path, has an origin or a format, or is named for it.
    TARGET = auto()
    # Some other identifier: it is named like an id, or looks like `A-1001`.
    CODE = auto()
    # A boolean, or a member of an enum.
    CHOICE = auto()
    # A single word, or a number that is no quantity.
    AMBIGUOUS = auto()
    TEXT = auto()
    # Text whose name marks it as a justification, and not as the write's content.
    REASON = auto()


@dataclass(frozen=True, slots=True)
class FieldUse:
    """How a policy declares and uses the field at `path`."""

    path: FieldPath
    # For a list, these include the schemas of its items.
    schemas: list[Schema]
    keywords: frozenset[str]
    declared_children: list[str]
    # The last word of its name, less a suffix such as `id`: "order" for `parentOrderId`.
    noun: str
    is_named_as_id: bool
    # Read by a rule, a cap or an approval condition.
    is_checked: bool
    is_in_url: bool
    is_sent: bool
    selects_fact: bool


class Scalar(NamedTuple):
    """A string, number or boolean among the arguments. A string's case and spacing are folded."""

    field: FieldUse
    value: Any
    role: Role


@dataclass(frozen=True, slots=True)
class IdentityArguments:
    """Two writes are repeats if `values` are equal, and provably differ only if `certain` do."""

    values: PathValues
    certain: PathValues


class ArgumentClassifier:
    """Classifies the arguments of the action `action_name`.

    Its rules, caps and approval conditions read `checked_paths`. Its URL's path holds `url_paths`
    and the actor's `url_attributes`. `fact_paths` select its facts, and is None if it has none.
    """

    def __init__(
        self,
        action_name: str,
        parameters: Parameters,
        checked_paths: Collection[FieldPath],
        url_paths: Collection[FieldPath],
        url_attributes: list[str],
        fact_paths: Collection[FieldPath] | None,
    ) -> None:
        self._action_words = frozenset(_split_name((action_name,)))
        self._parameters = parameters
        self._checked_paths = checked_paths
        self._url_paths = url_paths
        self._url_attributes = url_attributes
        self._fact_paths = fact_paths
        self._get_field = lru_cache(_MAX_CACHED_FIELDS)(self._build_field)

    def select_identity(self, args: Arguments, attributes: Mapping[str, Any]) -> IdentityArguments:
        """Return the values that identify a call, from its `args` and its actor's `attributes`."""
        scalars = [
            scalar
            for scalar in self.classify_arguments(args)
            if scalar.field.is_sent and scalar.role is not Role.REASON
        ]
        if self._fact_paths is not None:
            values = _sort_values(_select_numeric_scalars(scalars))
            return IdentityArguments(values, values)
        certain, probable = _select_distinguishing_scalars(scalars, self._action_words)
        in_url = [
            (name, encode_canonical(attributes.get(name)).decode()) for name in self._url_attributes
        ]
        return IdentityArguments(
            _sort_values(certain + probable) + in_url, _sort_values(certain) + in_url
        )

    def classify_arguments(self, args: Arguments) -> list[Scalar]:
        """Each scalar of `args` but null, in the order in which the schema declares them."""
        scalars = list(self._walk_scalars(args, self._get_field(())))
        is_message = any(scalar.field.noun in _MESSAGE_NAMES for scalar in scalars)
        if not (is_message or any(map(_is_checked_quantity, scalars))):
            return scalars
        # Only the numbers that the policy reads are amounts. Others may be a priority.
        return [
            scalar._replace(role=Role.AMBIGUOUS)
            if scalar.role is Role.QUANTITY and not scalar.field.is_checked
            else scalar
            for scalar in scalars
        ]

    def _walk_scalars(self, value: Any, field: FieldUse) -> Iterator[Scalar]:
        if isinstance(value, dict):
            declared = [name for name in field.declared_children if name in value]
            for name in dict.fromkeys([*declared, *sorted(value)]):
                yield from self._walk_scalars(value[name], self._get_field((*field.path, name)))
        elif isinstance(value, list):
            for item in value:
                yield from self._walk_scalars(item, field)
        elif value is not None:
            yield _classify_scalar(field, value)

    def _build_field(self, path: FieldPath) -> FieldUse:
        parameters = self._parameters
        parents = self._get_field(path[:-1]).schemas if path else []
        field_schemas = [parent.get("properties", {}).get(path[-1]) for parent in parents]
        schemas = parameters.expand_schemas(field_schemas if path else [parameters.schema])
        schemas += parameters.expand_schemas([schema.get("items") for schema in schemas])
        keywords = {key for schema in schemas for key, value in schema.items() if value != "any"}
        children = (name for schema in schemas for name in schema.get("properties", ()))
        words = _split_name(path)
        return FieldUse(
            path=path,
            schemas=schemas,
            keywords=frozenset(keywords),
            declared_children=list(dict.fromkeys(children)),
            noun=next((word for word in reversed(words) if word not in _NAME_SUFFIXES), ""),
            is_named_as_id=is_named_as_id(path),
            is_checked=overlaps_any(path, self._checked_paths),
            is_in_url=overlaps_any(path, self._url_paths),
            is_sent=not overlaps_any(path, parameters.unsent_paths),
            selects_fact=overlaps_any(path, self._fact_paths or ()),
        )


def is_named_as_id(path: FieldPath) -> bool:
    """Whether the last name in `path` ends with a word such as `id`."""
    return not _ID_SUFFIXES.isdisjoint(_split_name(path)[-1:])


def has_quantity(scalars: list[Scalar]) -> bool:
    """Whether any of `scalars` is a quantity."""
    return any(scalar.role is Role.QUANTITY for scalar in scalars)


def list_numbers(value: Any, path: str = "") -> PathValues:
    """Return every number in `value`, with its dotted path under `path`."""
    if isinstance(value, dict):
        return sorted(p for key, item in value.items() for p in list_numbers(item, f"{path}.{key}"))
    if isinstance(value, list):
        return sorted(pair for item in value for pair in list_numbers(item, path))
    return [(path, value)] if is_number(value) else []


def _select_numeric_scalars(scalars: list[Scalar]) -> list[Scalar]:
    """Select the numbers among `scalars`. The facts already identify the target."""
    counts_other_numbers = not has_quantity(scalars)
    return [
        scalar
        for scalar in scalars
        if scalar.role is Role.QUANTITY
        or (
            is_number(scalar.value)
            and not scalar.field.selects_fact
            and (scalar.field.is_in_url or (counts_other_numbers and scalar.role is not Role.CODE))
        )
    ]


def _select_distinguishing_scalars(
    scalars: list[Scalar], action_words: frozenset[str]
) -> tuple[list[Scalar], list[Scalar]]:
    """Select the `scalars` that certainly distinguish two writes, and those that probably do."""
    nouns = {scalar.field.noun for scalar in scalars}
    is_about_object = nouns & _OBJECT_NOUNS and not nouns & (_RECIPIENT_NOUNS | _MESSAGE_NAMES)
    # Otherwise the text is what the write delivers, so two different emails differ.
    ignores_text = is_about_object or has_quantity(scalars)
    if nouns & _PARTY_NOUNS and not nouns & (_ADDRESS_NOUNS | _CONTENT_NAMES):
        # The write grants or changes something, and sends no message. Its text is a remark, unless
        # the action is named for it, as in `update_address(customer_id, address)`.
        scalars = [s for s in scalars if s.role is not Role.TEXT or s.field.noun in action_words]
    has_target = any(scalar.role is Role.TARGET for scalar in scalars)
    certain, probable = [], []
    for scalar in scalars:
        field, value, role = scalar
        # With no explicit target, the first parameter is assumed to be the target.
        is_first = not has_target and field.path == scalars[0].field.path
        if role in (Role.QUANTITY, Role.TARGET) or (is_first and role is Role.CODE):
            certain.append(scalar)
        elif (
            not ignores_text
            or (role is Role.CODE and not is_number(value))
            or (role is Role.CHOICE and field.is_checked)
            or (is_number(value) and is_first)
        ):
            probable.append(scalar)
    return certain, probable


def _sort_values(scalars: list[Scalar]) -> PathValues:
    pairs = [(".".join(("", *scalar.field.path)), scalar.value) for scalar in scalars]
    return sorted(pairs, key=lambda pair: (pair[0], isinstance(pair[1], str), pair[1]))


def _split_name(path: FieldPath) -> list[str]:
    return [word.lower() for name in path[-1:] for word in _NAME_TOKEN.findall(name)]


def _is_checked_quantity(scalar: Scalar) -> bool:
    return scalar.role is Role.QUANTITY and scalar.field.is_checked and scalar.field.is_sent


def _is_named_as_target(field: FieldUse) -> bool:
    return field.noun in _RECIPIENT_NOUNS or field.noun in _OBJECT_NOUNS


def _classify_scalar(field: FieldUse, value: Any) -> Scalar:
    if isinstance(value, bool):
        return Scalar(field, value, Role.CHOICE)
    is_choice = bool(field.keywords & {"enum", "const"})
    is_identifier = field.is_named_as_id or (
        not field.is_checked and (field.is_in_url or _is_named_as_target(field))
    )
    if isinstance(value, str):
        numeral = None if is_identifier else _NUMERAL.fullmatch(value)
        if numeral and (field.is_checked or 0 < len(numeral[1] or "") <= _MAX_MONEY_DECIMALS):
            return Scalar(field, normalize_json(Decimal(value.strip())), Role.QUANTITY)
        role = _classify_string(field, value, is_choice)
        return Scalar(field, " ".join(value.split()).casefold(), role)
    if is_identifier:
        is_target = field.is_in_url or _is_named_as_target(field) or not field.noun
        return Scalar(field, value, Role.TARGET if is_target else Role.CODE)
    # A number with a default or a fixed set of values is usually a setting, such as a priority.
    is_setting = not field.is_checked and (is_choice or "default" in field.keywords)
    return Scalar(field, value, Role.AMBIGUOUS if is_setting else Role.QUANTITY)


def _classify_string(field: FieldUse, text: str, is_choice: bool) -> Role:
    if field.is_in_url or _is_named_as_target(field) or field.keywords & {"format", "origin"}:
        return Role.TARGET
    if field.is_named_as_id:
        return Role.CODE if field.noun else Role.TARGET
    if field.noun in _REASON_NAMES:
        return Role.REASON
    if is_choice or field.noun == "currency":
        return Role.CHOICE
    if _is_prose(text):
        return Role.TEXT
    return Role.AMBIGUOUS if _WORD.fullmatch(text.strip()) else Role.CODE


def _is_prose(text: str) -> bool:
    words = text.split()
    if len(words) < 2:
        return not words or _UNSPACED_SCRIPT.search(text) is not None
    # An IBAN or a phone number has spaces too, but it has digits and no lower-case word.
    has_digit = re.search(r"\d", text) is not None
    return not has_digit or any(_WORD.fullmatch(word) and not word.isupper() for word in words)
