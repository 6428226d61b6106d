"""The index of a source: its dates and numbers, as lines of terms.

A line contains related terms, such as one JSON object's amounts. Each term ends with a space, so a
lookup is a substring search:

    $49.9   an amount, which sums may use       x3    a count
    =49.9   a number that may only be quoted    %10   a percentage
    @3/12/2027   a day, month and year, any of which may be missing
    ¤USD    a currency that the line's amounts may be in
"""

import re
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Decimal

from handrail.agent.grounding.extraction import DateParts, extract_figures, may_contain_figures
from handrail.text.numbers import CURRENCY_CODES

_CENT = Decimal("0.01")
_MAX_DIGITS = 18
_CURRENCY_PREFIX = "¤"
# The ISO 4217 codes that each sign or name can denote. Any other notation is not checked.
_CODES_BY_SPELLING = {
    spelling: frozenset(codes.split())
    for spellings, codes in {
        "$ dollar dollars": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP BRL",
        "us$": "USD",
        "€ euro euros": "EUR",
        "£ pound pounds": "GBP EGP",
        "¥": "JPY CNY",
        "₹": "INR",
    }.items()
    for spelling in spellings.split()
} | {
    code.lower(): frozenset([code])
    for code in CURRENCY_CODES
    # RMB, RM and TL are not ISO codes.
    if len(code) == 3 and code != "RMB"
}
_CURRENCY_TOKEN = re.compile(r"[$€£¥₹]|[A-Z]?[a-z]+|[A-Z]+")


def is_in_range(value: Decimal) -> bool:
    """Return whether `value` is finite and of a magnitude that the index accepts."""
    return value.is_finite() and (not value or abs(value.adjusted()) < _MAX_DIGITS)


def round_to_cents(value: Decimal) -> Decimal:
    """Return `value` rounded half up to two decimals."""
    return value.quantize(_CENT, ROUND_HALF_UP)


def format_term(prefix: str, value: Decimal) -> str:
    """Return `prefix` and unsigned `value` (-5 is reported as $5), or "" if out of range."""
    if not is_in_range(value):
        return ""
    digits = format(value.copy_abs(), "f") if value else "0"
    return f"{prefix}{digits.rstrip('0').rstrip('.') if '.' in digits else digits} "


def format_date_term(date_parts: DateParts) -> str:
    """Return the term for `date_parts`."""
    year, month, day = (part or "" for part in date_parts)
    return f"@{day}/{month}/{year} "


def index_text(text: str, include_unclassified: bool = True) -> list[str]:
    """Return the index lines of `text`. `include_unclassified` adds numbers that have no unit."""
    if not may_contain_figures(text):
        return []
    extracted = extract_figures(text)
    # Deduplicated, because a lookup visits every term for its day.
    dates = dict.fromkeys(parts for date in extracted.dates for parts in date.interpretations)
    terms = list(map(format_date_term, dates))
    for numeral in extracted.amounts:
        # Of the two interpretations of $1,234 or 1.234 €, the integer is more likely.
        preferred, *others = sorted(numeral.interpretations, key=lambda i: i.step < _CENT)
        terms.append(format_term("$", preferred.value))
        terms += [format_term("=", other.value) for other in others]
    for numeral in extracted.unclassified if include_unclassified else ():
        for value, step in numeral.interpretations:
            terms.append(format_term("$" if step == _CENT else "=", value))
    terms += [format_term("x", count) for _, count in extracted.counts]
    terms += [format_term("%", percent) for _, percent in extracted.percents]
    return ["".join(terms)]


def truncate_index(index: str, max_length: int) -> str:
    """Return the last whole terms of `index` that fit in `max_length` characters."""
    return index if len(index) <= max_length else index[-max_length:].partition(" ")[2].lstrip("\n")


def is_currency_code(value: object) -> bool:
    """Return whether `value` is a known ISO 4217 code, ignoring case."""
    return isinstance(value, str) and value.upper() in _CODES_BY_SPELLING.get(value.lower(), ())


def build_currency_terms(texts: Iterable[str]) -> list[str]:
    """Return a term for each currency that `texts` name by code, symbol or word."""
    tokens = {token.lower() for text in texts for token in _CURRENCY_TOKEN.findall(text)}
    codes = {code for token in tokens for code in _CODES_BY_SPELLING.get(token, ())}
    return [f"{_CURRENCY_PREFIX}{code} " for code in sorted(codes)]


def has_wrong_currency(index: str, values: Iterable[Decimal], currency: str | None) -> bool:
    """Return whether `index` has one of `values`, but only on lines that exclude `currency`."""
    codes = _CODES_BY_SPELLING.get((currency or "").lower())
    if codes is None or _CURRENCY_PREFIX not in index:
        return False
    amounts = [format_term(prefix, value) for value in values for prefix in "$="]
    lines = [line for line in index.splitlines() if any(amount in line for amount in amounts)]
    return bool(lines) and all(
        _CURRENCY_PREFIX in line and not any(f"{_CURRENCY_PREFIX}{code} " in line for code in codes)
        for line in lines
    )
