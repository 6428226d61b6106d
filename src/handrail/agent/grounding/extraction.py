"""Classifies the numbers in a text as dates, amounts of money, counts and percentages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal

from handrail.agent.grounding.field_kinds import FieldKind, classify_field
from handrail.text import numbers
from handrail.text.dates import ENGLISH_MONTHS, DateMention, find_dates
from handrail.text.numbers import NUMBER_WORDS, WORD, Numeral, find_numerals

# Year, month and day, each of which may be missing.
DateParts = tuple[int | None, int | None, int | None]

MAX_COUNT = 1000
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
SHORT_WEEKDAYS = (*(name[:3] for name in WEEKDAYS), "tues", "thur", "thurs")
_WEEKDAY_NUMBERS = {name[:3]: number for number, name in enumerate(WEEKDAYS)}
# Abbreviations must be capitalised, because `sat` and `sun` are also words.
_WEEKDAY = rf"\b((?i:{'|'.join(WEEKDAYS)})|{'|'.join(SHORT_WEEKDAYS).title()})"
_MONEY_WORDS = (
    r"total|subtotal|amount|balance|price[ds]?|costs?|fees?|charged?|refund(?:ed)?|credit(?:ed)?|"
    r"paid|pay|payment|owed?|deposit|voucher|bill|tax|shipping"
)
_MONEY_BEFORE = re.compile(
    rf"\b(?:{_MONEY_WORDS})\b(?:[ :*|=]+(?:is|was|of|you|be|will|would|comes|came|to|now|due|"
    r"still|only|about)\b){0,3}[ :*|=]+\Z",
    re.I,
)
_NO_NOUN_AFTER = re.compile(
    r"\**(?:[.,;!?)]?(?:\Z|\n)|[.,;!?)]\s| \||"
    r" (?:to|for|on|in|and|has|was|is|will|from|back|plus|per|each)\b)"
)
_PRICE = re.compile(r"[\d.,'\u00a0\u202f ]+[.,]\d\d")
_LABEL_BEFORE = re.compile(
    r"\b(?:order|invoice|ticket|case|id|no|nr|number|ref|reference|account|booking|room|flight|"
    r"ending(?: in| with)?|code|sku|version|size|call|phone|ext|commande|bestellung|pedido|ordine)"
    r"(?: is)?[ .:#*]+\Z",
    re.I,
)
_MEASURE_AFTER = re.compile(
    r"[ -]?(?:(?:business|working) days?|(?:second|minute|min|hour|hr|day|week|month|year|item|"
    r"unit|piece|night|time|point|star|mile|character)s?|kg|g|lbs?|oz|km|cm|mm|ml|[kmgt]b|"
    r"[ap]\.?m|uhr|st|nd|rd|th)\b|/(?:second|minute|hour)|[a-z]",
    re.I,
)
_DURATION_AFTER = re.compile(r"(?:[-\u2013]| to )\d| (?:business|working|minute|second)")
_RANGE_BEFORE = re.compile(r"\d(?:[-\u2013]| to )\Z")
_WEEKDAY_BEFORE = re.compile(rf"{_WEEKDAY}\.?,?[ *]+(?:the )?\Z")
_WEEKDAY_AFTER = re.compile(rf"\** \({_WEEKDAY}\)")
_LINK = re.compile(r"(?:https?://|www\.)[!-'*-{}~]+")
_VERSION_BEFORE = re.compile(r"\b(?:version|build|firmware|model|code|ref|number)[ :*`]+\Z", re.I)
_ENTITY_BEFORE = re.compile(r"\b(?:refund|payment|bill|voucher|deposit|charge) \Z", re.I)
_VERB_AFTER = re.compile(r" (?:is|was|has|will)\b")
_WEIGHT_BEFORE = re.compile(r"\b(?:weigh|heav|lighter)[^.\n]*\Z", re.I)
_WEIGHT_AFTER = re.compile(r" (?:\(\d[\d.]* ?kg|in weight|per bag)")
_PENCE_AFTER = re.compile(r"p\b")
_PRICE_CELL = re.compile(r"[ *]*-?(\d[\d.,]*[.,]\d\d)[ *]*")
_TIME = re.compile(r"(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d{1,9})?)?")
_ORDINAL = re.compile(r"(?:\bthe |(?<=day ))(\d\d?)(?:st|nd|rd|th)\b")
_DAY_BEFORE = re.compile(r"(?:\b(?:on|by|until|for|to|before|after|due|is)|day,?) \Z", re.I)
_DAY_AFTER = re.compile(
    r"[.,;!?)*\n]|\Z| (?:at|of (?:each|every|this|next|the month))\b"
    # Not `the 2nd and last attempt` or `the 2nd or 3rd floor`.
    r"| (?:and|or) (?!last|final|(?:the )?\d\d?[a-z]{2} (?!at|of))"
)
_COUNT_WORDS = {"both": 2, "twice": 2, "double": 2, "pair": 2, "triple": 3, "dozen": 12}
_COUNT_WORDS |= dict.fromkeys(("year", "yearly", "annual", "annually"), 12)
_COUNT_WORD = re.compile(rf"\b(?:{'|'.join(_COUNT_WORDS)}|half)\b", re.I)
_DIGIT = re.compile(r"\d")
_LOOKBEHIND_LENGTH = 40


@dataclass(frozen=True, slots=True)
class ExtractedDate:
    """A `DateMention` whose `span` includes an adjacent weekday."""

    span: tuple[int, int]
    text: str
    interpretations: tuple[DateParts, ...]
    is_ambiguous: bool
    # The weekday that the text names, if any. Monday is 0.
    weekday: int | None = None


@dataclass(slots=True)
class ExtractedFigures:
    """The numbers of one text, by category."""

    dates: list[ExtractedDate]
    amounts: list[Numeral] = field(default_factory=list)
    unclassified: list[Numeral] = field(default_factory=list)
    # Each value is paired with its offset in the text.
    counts: list[tuple[int, Decimal]] = field(default_factory=list)
    percents: list[tuple[int, Decimal]] = field(default_factory=list)


def may_contain_figures(text: str) -> bool:
    """Return False if a fast scan shows that `text` has no date or amount."""
    if _DIGIT.search(text):
        return True
    words = set(WORD.findall(text.lower()))
    if not words.isdisjoint(NUMBER_WORDS) and any(map(numbers.is_currency, words)):
        return True
    return "May" in text or not (words - {"may"}).isdisjoint(ENGLISH_MONTHS)


def extract_figures(text: str, is_excerpt: bool = False) -> ExtractedFigures:
    """Classify the numbers in `text`. If `is_excerpt`, any table column may hold money."""
    consumed = bytearray(len(text))
    for link in _LINK.finditer(text):
        consumed[link.start() : link.end()] = b"\1" * len(link[0])
    dates = [_build_date(text, mention, consumed[mention.span[0]]) for mention in find_dates(text)]
    extracted = ExtractedFigures(dates)
    priced_cells = set(_find_price_cells(text, is_excerpt)) if "|" in text else ()
    spans = [mention.span for mention in dates if not mention.is_ambiguous]
    for start, end in [*spans, *(time.span() for time in _TIME.finditer(text))]:
        consumed[start:end] = b"\1" * (end - start)
    for day in _ORDINAL.finditer(text):
        if not consumed[day.start(1)] and 1 <= int(day[1]) <= 31:
            has_prefix = is_preceded_by(_DAY_BEFORE, text, day.start())
            markers = [has_prefix, _DAY_AFTER.match(text, day.end())]
            if any(markers):
                parts = (None, None, int(day[1]))
                extracted.dates.append(
                    ExtractedDate(day.span(), day[0], (parts,), not all(markers))
                )
    for numeral in find_numerals(text):
        if numeral.span[1] in priced_cells:
            extracted.amounts.append(numeral)
        elif numeral.currency or not consumed[numeral.span[0]]:
            _classify_numeral(extracted, text, numeral)
    for word in _COUNT_WORD.finditer(text):
        if count := _COUNT_WORDS.get(word[0].lower()):
            extracted.counts.append((word.start(), Decimal(count)))
        else:
            extracted.percents.append((word.start(), Decimal(50)))
    extracted.counts.sort()
    extracted.percents.sort()
    return extracted


def is_preceded_by(pattern: re.Pattern[str], text: str, start: int) -> bool:
    """Return whether the end-anchored `pattern` matches `text` just before `start`."""
    return pattern.search(text, max(start - _LOOKBEHIND_LENGTH, 0), start) is not None


def _build_date(text: str, mention: DateMention, is_in_link: int) -> ExtractedDate:
    (start, end), weekday = mention.span, None
    is_version = " " not in mention.text and is_preceded_by(_VERSION_BEFORE, text, start)
    before = _WEEKDAY_BEFORE.search(text, max(start - _LOOKBEHIND_LENGTH, 0), start)
    if weekday_match := before or _WEEKDAY_AFTER.match(text, end):
        start, end = min(start, weekday_match.start()), max(end, weekday_match.end())
        weekday = _WEEKDAY_NUMBERS.get(weekday_match[1][:3].lower())
    is_ambiguous = mention.is_ambiguous or bool(is_in_link) or is_version
    return ExtractedDate(
        (start, end), text[start:end], mention.interpretations, is_ambiguous, weekday
    )


def _find_price_cells(text: str, is_excerpt: bool) -> Iterator[int]:
    """Yield the end offset of each price, such as 79.95, that fills a cell of a money column."""
    offset, is_money = 0, list[bool]()
    for line in text.split("\n"):
        cells = line.split("|")
        if len(cells) == 1:
            is_money, offset = [], offset + len(line) + 1
            continue
        is_money = is_money or [_is_money_header(cell) for cell in cells]
        for column, cell in enumerate(cells):
            may_be_money = is_excerpt or any(is_money[column : column + 1])
            if may_be_money and (price := _PRICE_CELL.fullmatch(cell)):
                yield offset + price.end(1)
            offset += len(cell) + 1


def _is_money_header(header: str) -> bool:
    name = header.strip()[:_LOOKBEHIND_LENGTH].replace(".", " ")
    is_money_name = classify_field(name) in (FieldKind.MONEY, FieldKind.AMOUNT)
    return is_money_name or any(map(numbers.is_currency_sign, name))


def _classify_numeral(extracted: ExtractedFigures, text: str, numeral: Numeral) -> None:
    (start, end), (value, step) = numeral.span, numeral.interpretations[0]
    if numeral.is_percent:
        extracted.percents.append((start, value))
    elif numeral.currency:
        is_money = not _is_false_currency(text, numeral)
        (extracted.amounts if is_money else extracted.unclassified).append(numeral)
    elif numeral.in_identifier:
        # As in `x3`.
        if text[start - 1 : start] == "x" and 2 <= value <= MAX_COUNT:
            extracted.counts.append((start, value))
    # From 100 up, as in `1080p`, the number is a screen resolution.
    elif _PENCE_AFTER.match(text, end) and step == 1 and value < 100:
        pence = (numeral.interpretations[0].scale_by(-2),)
        extracted.amounts.append(replace(numeral, text=f"{numeral.text}p", interpretations=pence))
    elif _is_unmarked_money(text, numeral):
        extracted.amounts.append(numeral)
    elif not is_preceded_by(_LABEL_BEFORE, text, start):
        if not _MEASURE_AFTER.match(text, end):
            extracted.unclassified.append(numeral)
        is_duration = _DURATION_AFTER.match(text, end) or is_preceded_by(_RANGE_BEFORE, text, start)
        if step == 1 and 2 <= value <= MAX_COUNT and not is_duration:
            extracted.counts.append((start, value))


def _is_false_currency(text: str, numeral: Numeral) -> bool:
    """Return whether the unit is a homonym of a currency, as in `weighs 5 pounds` and `PHP 8.2`."""
    start, end = numeral.span
    if numeral.currency in ("pound", "pounds"):
        return is_preceded_by(_WEIGHT_BEFORE, text, start) or bool(_WEIGHT_AFTER.match(text, end))
    return numeral.text.startswith(("PHP ", "TRY ")) and numeral.interpretations[0].value < 10


def _is_unmarked_money(text: str, numeral: Numeral) -> bool:
    """Return True for `Your total is 49.90.`, but not for `the total is 3`, a possible count."""
    (start, end), value = numeral.span, numeral.interpretations[0].value
    if numeral.is_in_words or not (_PRICE.fullmatch(numeral.text) or value >= 10):
        return False
    if not _NO_NOUN_AFTER.match(text, end) or not is_preceded_by(_MONEY_BEFORE, text, start):
        return False
    # In `refund 12345` and `refund 123 is on its way`, the number may be an identifier.
    is_subject = is_preceded_by(_ENTITY_BEFORE, text, start) and _VERB_AFTER.match(text, end)
    return not (numeral.text.isdecimal() and (value >= 1000 or is_subject))
