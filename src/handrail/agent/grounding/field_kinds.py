"""Infers from a JSON field's name which kind of number it holds."""

import re
from enum import Enum, auto
from functools import lru_cache


class FieldKind(Enum):
    """The meaning of a numeric field."""

    # An id, or a measure of something other than money.
    LABEL = auto()
    MONEY = auto()
    # Money that may be in cents, as payment services use the name.
    AMOUNT = auto()
    CENTS = auto()
    COUNT = auto()
    PERCENT = auto()
    # A price or a percentage.
    RATE = auto()
    TIME = auto()
    YEAR = auto()
    MONTH = auto()
    DAY = auto()
    UNKNOWN = auto()


_WORDS_BY_KIND = {
    FieldKind.LABEL: """id ids uuid number no nr code zip postcode postal phone tel mobile
        sku ean upc isbn iban tracking reference ref version status page offset index seq last4 pin
        port room floor seat address street line1 line2 url email call order weight kg grams height
        width length size lat lng lon latitude longitude rating score age stock points seconds
        minutes gb mb km""",
    FieldKind.MONEY: """total subtotal price prices cost costs fee fees balance refund refunded
        refundable tax vat shipping discount credit charge paid due owed deposit fare premium
        salary revenue usd eur gbp""",
    FieldKind.AMOUNT: "amount amounts",
    FieldKind.CENTS: "cents cent pence minor",
    FieldKind.COUNT: """quantity qty count units nights days weeks months hours seats guests
        passengers tickets licenses licences installments instalments""",
    FieldKind.PERCENT: "percent percentage pct apr",
    FieldKind.RATE: "rate",
    FieldKind.TIME: "date time timestamp at on eta created updated expires ts epoch",
    FieldKind.YEAR: "year",
    FieldKind.MONTH: "month",
    FieldKind.DAY: "day",
}
_KIND_BY_WORD = {word: kind for kind, words in _WORDS_BY_KIND.items() for word in words.split()}
# Alone, each is an id or a date part. Next to a money word, it is the unit that is priced.
_BILLING_UNITS = frozenset(("order", "room", "seat", "call", "page", "day", "month", "year"))
_PRICE_LISTS = ("price", "prices", "pricing", "cost", "costs", "fee", "fees", "rates")
_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")


@lru_cache(maxsize=2048)
def classify_field(path: str) -> FieldKind:
    """Return the kind of the field at the dotted `path`."""
    parents, _, name = path.rpartition(".")
    words = [word.lower() for word in _WORD.findall(name)]
    kinds = [_KIND_BY_WORD[word] for word in words if word in _KIND_BY_WORD]
    if FieldKind.CENTS in kinds:
        return FieldKind.CENTS
    if words == ["value"] and parents:
        return classify_field(parents)
    # The words after a preposition do not name the quantity: `price_per_day`.
    for preposition in ("per", "of", "for", "to", "on"):
        if preposition in words[1:-1]:
            words = words[: words.index(preposition, 1)]
    if words[:1] in (["num"], ["number"]) and len(_WORD.findall(name)) > 1:
        return FieldKind.COUNT
    # The last known word decides: `refund_id`, `order_total`.
    known_kinds = [_KIND_BY_WORD[word] for word in words if word in _KIND_BY_WORD]
    if not known_kinds or (known_kinds[-1] is FieldKind.LABEL and words[-1] not in _KIND_BY_WORD):
        return FieldKind.UNKNOWN
    is_priced = FieldKind.MONEY in known_kinds or parents.lower().endswith(_PRICE_LISTS)
    if is_priced and words[-1] in _BILLING_UNITS and "due" not in words:
        return FieldKind.MONEY
    is_amount = known_kinds[-1] is FieldKind.MONEY and FieldKind.AMOUNT in known_kinds
    return FieldKind.AMOUNT if is_amount else known_kinds[-1]
