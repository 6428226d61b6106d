"""Finds the numbers in a text, with their sign, scale and unit, in linear time."""

# ruff: noqa: RUF001
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

_CODES = """
    AED ARS AUD BDT BGN BRL BTC CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY
    KES KRW KWD MAD MXN MYR NGN NOK NZD PEN PHP PKR PLN QAR RMB RON RUB SAR SEK SGD THB TRY TWD UAH
    USD VND ZAR RM TL
"""
# Abbreviations that are unambiguous in lower case. They may precede or follow the number.
_SHORT_CURRENCIES = "usd eur gbp chf cad aud inr jpy kr rs rp zł"
_CURRENCY_NAMES = """
    dollar dollars dólar dólares dollaro dollari dolar buck bucks euro euros pound pounds quid
    sterling pfund yen yuan rupee rupees rupiah franc francs franken peso pesos reais kronor kroner
    złoty złote złotych kč lira dirham dirhams riyal riyals naira baht евро руб рубль рубля рублей
    доллар доллара долларов грн гривень євро ريال درهم دولار يورو جنيه रुपये रुपए
    円 元 块 원 ドル ユーロ 美元 欧元 日元 달러 유로
"""
_MINOR_UNITS = "¢ cent cents pence centime centimes centavo centavos céntimo céntimos centesimi"
_SCALES = {
    3: "thousand grand tausend mil mille mila тыс 千 천",
    4: "万 萬 만",
    5: "lakh lakhs",
    6: "million millions mn mio mln millionen millón millones milhão milhões milione milioni "
    "miljoen млн",
    7: "crore crores",
    8: "億 亿 억",
    9: "billion billions bn mrd milliarde milliarden milliard milliards miliardi miljard млрд",
    12: "trillion trillions tn",
}

CURRENCY_CODES = frozenset(_CODES.split())
SHORT_CURRENCIES = frozenset(_SHORT_CURRENCIES.split())
MINOR_UNITS = frozenset(_MINOR_UNITS.split())
CURRENCY_NAMES = frozenset(_CURRENCY_NAMES.split()) | MINOR_UNITS | SHORT_CURRENCIES
SCALES = {word: power for power, words in _SCALES.items() for word in words.split()}
SCALE_LETTERS = {"k": 3, "m": 6, "mm": 6, "b": 9, "t": 12}
PERCENTS = ("%", "\uff05", "\u066a", "percent", "per cent", "pct", "percentage", "pp", "prozent")

_ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
SMALL_NUMBERS = {word: value for value, word in enumerate(_ONES.split())} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)
}
_SCALE_WORDS = ("thousand", "million", "billion", "trillion")
NUMBER_WORDS = frozenset((*SMALL_NUMBERS, "hundred", *_SCALE_WORDS))

_ASCII_SEPARATORS = str.maketrans("\u066b\uff0e\u066c\u2019\u00a0\u202f\u2009", "..'''''")
_DIGIT_RUN = re.compile(
    r"(?:(?<![\w.,)])\.)?\d+"
    r"(?:[.,\u066b\uff0e]\d+|['\u2019\u066c\u00a0\u202f\u2009]\d{3}(?!\d))*"
    r"(?:[eE][-+]?\d{1,3}(?!\w))?"
)
_DIGITS = re.compile(r"\d+")
_LIST_ITEM = re.compile(r"[^,]+")
# Western grouping (1,234,567) or Indian grouping (12,34,567).
_GROUPED = re.compile(r"(?!0)\d{1,3}(?:[.,']\d{3})+|(?!0)\d{1,2}(?:,\d\d)+,\d{3}")
# `re` does not treat Devanagari vowel signs as letters.
WORD = re.compile(r"(?:[^\W\d_]+|[\u0900-\u0963])+")
_NEXT_WORD = re.compile(r"[ -]([^\W\d_]+)")
_MAX_NUMBER_WORDS = 40

# Markdown's emphasis may come between a number and its unit.
_GAP = r"[ *`\u00a0\u202f\u2009]{0,4}"
_CURRENCY_SIGN = r"[$¢-¥֏৳฿₠-⃀﷼＄￠￡￥]"
_CJK_UNITS = "美元|欧元|日元|ドル|ユーロ|달러|유로|[円元块원千천万萬만億亿억]"
_MINUS = "-\u2212\u2013"
_UNIT_AFTER = re.compile(
    rf"(?:,[-\u2013])?(?:{_GAP}|-(?=[a-z]))"
    r"(?:(?:US|U\.S\.|Canadian|Australian|Singapore|British|Swiss|Mexican|Indian|Japanese) "
    r"|US-|de |d')?"
    rf"((?:US|[ACR])?{_CURRENCY_SIGN}|[%\uff05\u066a]|{_CJK_UNITS}|per cent\b"
    r"|[\u0900-\u0963]{1,12}|[^\W\d_]{1,12}(?![^\W\d_]))"
)
_UNIT_BEFORE = re.compile(
    rf"((?:(?<![A-Za-z])[A-Z]{{1,3}})?{_CURRENCY_SIGN}|(?<![A-Za-z])[A-Za-zł]{{2,3}})"
    rf"(?:(?<=[rR][sp])\.|(?<=kr)\.)?{_GAP}(\(?[{_MINUS}+]?)\Z"
)
_MINUS_BEFORE = re.compile(rf"(?:(?<![^\s(\[*=:~|\"'])[{_MINUS}]|\b(?i:minus|negative) )\Z")
_IDENTIFIER_BEFORE = re.compile(r"(?:[A-Za-zÀ-ÖØ-öø-ӿ][-_]?|#)\Z")
_IDENTIFIER_AFTER = re.compile(r"[A-Za-z_]{1,12}\d")
_NUMBER_NEXT = re.compile(rf"{_GAP}\d[\d.,]{{0,30}}")
_SPACE_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}(?!\d)){1,5}(,\d\d?(?!\d)|\.\d\d(?!\d))?")
_RANGE = re.compile(r"[-\u2013~]| [\u2013] | to ")
_LOOKBEHIND_LENGTH = 12


class Interpretation(NamedTuple):
    """One interpretation of a number: its `value` and its precision, `step`."""

    value: Decimal
    # The place value of the last digit: 0.01 for 49.90, and 10,000 for 7.66M.
    step: Decimal

    def scale_by(self, power: int) -> "Interpretation":
        """Return this interpretation multiplied by `10 ** power`."""
        return Interpretation(_shift_decimal(self.value, power), _shift_decimal(self.step, power))


class _RawNumber(NamedTuple):
    start: int
    end: int
    interpretations: tuple[Interpretation, ...]
    is_in_words: bool = False


@dataclass(frozen=True, slots=True)
class Numeral:
    """The `span` and `text` of a number, with its possible values and its unit."""

    # Includes the sign, the scale and the unit.
    span: tuple[int, int]
    text: str
    # Most likely first. `1,234` is 1234 or 1.234, `(12.00)` is 12 or -12, and `95.2%` is 95.2.
    interpretations: tuple[Interpretation, ...]
    is_percent: bool = False
    # As written: `$`, `EUR`, `dollars`. `50 cents` reads as 0.50.
    currency: str | None = None
    is_in_words: bool = False
    # True for the digits of `Q3`, `ORD-12` and `#12`.
    in_identifier: bool = False


def find_numerals(text: str) -> list[Numeral]:
    """Return the numbers in `text`, ordered and disjoint, including those in dates and times."""
    results: list[Numeral] = []
    for number in sorted([*_find_digit_numbers(text), *_find_word_numbers(text)]):
        min_start = results[-1].span[1] if results else 0
        if number.start >= min_start:
            numeral = _build_numeral(text, _join_spaced_groups(text, number, min_start), min_start)
            results[-1:] = _combine_adjacent(text, results[-1], numeral) if results else [numeral]
    return results


def _find_digit_numbers(text: str) -> Iterator[_RawNumber]:
    for run in _DIGIT_RUN.finditer(text):
        if candidates := parse_digits(run[0]):
            yield _RawNumber(*run.span(), candidates)
            continue
        # The run is not one number, but a list such as 1.5,2.5 or a version such as 1.2.3.
        for item in _LIST_ITEM.finditer(text, *run.span()):
            for part in [item] if parse_digits(item[0]) else _DIGITS.finditer(text, *item.span()):
                yield _RawNumber(*part.span(), parse_digits(part[0]))


def parse_digits(text: str) -> tuple[Interpretation, ...]:
    """Return each interpretation of the digits and separators in `text`, the English one first."""
    if text.isdecimal():
        return (Interpretation(Decimal(text), Decimal(1)),)
    number, _, exponent = text.translate(_ASCII_SEPARATORS).lower().partition("e")
    candidates: dict[Interpretation, None] = {}
    for decimal_mark in ".,":
        integer, _, fraction = number.partition(decimal_mark)
        group_marks = set(integer) & set(".,'")
        is_grouped = len(group_marks) == 1 and _GROUPED.fullmatch(integer)
        if (is_grouped or not group_marks) and (fraction.isdecimal() or decimal_mark not in number):
            power = int(exponent or 0) - len(fraction)
            digits = "".join(_DIGITS.findall(integer)) + fraction
            candidates[Interpretation(Decimal(f"{digits}e{power}"), Decimal(f"1e{power}"))] = None
    return tuple(candidates)


def _find_word_numbers(text: str) -> Iterator[_RawNumber]:
    previous_end = 0
    for first in WORD.finditer(text):
        if first.start() < previous_end or first[0].lower() not in NUMBER_WORDS:
            continue
        # After digits, as in `2 million`, the word is their scale.
        follows_article = text[max(first.start() - 3, 0) : first.start()].lower() in ("a ", " a ")
        if first[0].lower() in SMALL_NUMBERS or follows_article:
            number = _parse_number_words(text, first)
            previous_end = number.end
            yield number


def _parse_number_words(text: str, first: re.Match[str]) -> _RawNumber:
    total, group, step, last_power = Decimal(0), Decimal(0), Decimal(1), 15
    # `limit` is the exclusive upper bound of a small number that can continue this one.
    limit, decimal_step = 100, None
    word, end, number_end = first[0].lower(), first.end(), first.end()
    for _ in range(_MAX_NUMBER_WORDS):
        small = SMALL_NUMBERS.get(word)
        if small is not None and decimal_step is not None and small < 10:
            step = decimal_step = decimal_step / 10
            group, number_end = group + small * decimal_step, end
        elif small is not None and decimal_step is None and small < limit:
            group, step, number_end = group + small, Decimal(1), end
            limit = 10 if small >= 20 else 0
        elif word == "hundred" and group < 100 and decimal_step is None:
            group, limit, number_end = (group or 1) * Decimal(100), 100, end
        elif word in _SCALE_WORDS and SCALES[word] < last_power:
            last_power = SCALES[word]
            total += (group or 1) * Decimal(10) ** last_power
            group, step = Decimal(0), _shift_decimal(step, last_power)
            limit, decimal_step, number_end = 100, None, end
        elif word == "point" and decimal_step is None:
            decimal_step = Decimal(1)
        elif word != "and" or limit != 100:
            break
        next_word = _NEXT_WORD.match(text, end)
        if next_word is None:
            break
        word, end = next_word[1].lower(), next_word.end()
    start, value = first.start(), total + group
    if text[max(start - 7, 0) : start].lower() == "half a ":
        return _RawNumber(start - 7, number_end, (Interpretation(value / 2, step / 10),), True)
    return _RawNumber(start, number_end, (Interpretation(value, step),), True)


def _join_spaced_groups(text: str, number: _RawNumber, min_start: int) -> _RawNumber:
    """Join digit groups across plain spaces, but only in money: `5 100` may be two numbers."""
    spaced = _SPACE_GROUPED.match(text, number.start)
    if spaced is None or spaced.end() < number.end:
        return number
    joined = _RawNumber(*spaced.span(), parse_digits(spaced[0].replace(" ", "'")))
    suffix = _match_currency_after(text, joined.end)
    is_money = suffix or _match_currency_before(text, joined.start, min_start)
    return joined if is_money or (spaced[1] or "").startswith(",") else number


def _build_numeral(text: str, number: _RawNumber, min_start: int) -> Numeral:
    start, end, candidates, is_in_words = number
    currency, is_negative, is_percent, in_parentheses = None, False, False, False
    if prefix := _match_currency_before(text, start, min_start):
        start, currency, is_negative = prefix.start(), prefix[1], prefix[2][-1:] in set(_MINUS)
        in_parentheses = "(" in prefix[2]
    if minus := _MINUS_BEFORE.search(text, max(start - _LOOKBEHIND_LENGTH, min_start), start):
        start, is_negative = minus.start(), True
    has_prefix = not currency and _IDENTIFIER_BEFORE.search(text, max(start - 2, 0), start)
    in_identifier = not is_in_words and bool(has_prefix or _IDENTIFIER_AFTER.match(text, end))
    if not in_identifier:
        end, candidates = _apply_scale(text, end, candidates, is_money=currency is not None)
        unit = _UNIT_AFTER.match(text, end)
        if unit and unit[1].lower() in PERCENTS:
            end, is_percent = unit.end(), True
        elif suffix := _match_currency_after(text, end):
            if currency is None or suffix[1] in CURRENCY_CODES:
                end, currency = suffix.end(), suffix[1]
            if currency.lower() in MINOR_UNITS:
                candidates = tuple(candidate.scale_by(-2) for candidate in candidates)
    negated = tuple(Interpretation(value.copy_negate(), step) for value, step in candidates)
    if is_negative:
        candidates = negated
    elif (in_parentheses or text[start - 1 : start] == "(") and text[end : end + 1] == ")":
        candidates += negated
    return Numeral(
        (start, end), text[start:end], candidates, is_percent, currency, is_in_words, in_identifier
    )


def _apply_scale(
    text: str, end: int, candidates: tuple[Interpretation, ...], is_money: bool
) -> tuple[int, tuple[Interpretation, ...]]:
    unit = _UNIT_AFTER.match(text, end)
    if unit is None:
        return end, candidates
    word, power = unit[1], SCALES.get(unit[1].lower())
    scale_end = unit.end() + (word.lower() in ("mio", "mrd") and text.startswith(". ", unit.end()))
    is_money = is_money or _match_currency_after(text, scale_end) is not None
    if power is None and (unit.start(1) == end or word in ("K", "M")):
        power = SCALE_LETTERS.get(word.lower())
    if power is None:
        return end, candidates
    scaled = tuple(candidate.scale_by(power) for candidate in candidates)
    # 5m may be metres or minutes.
    is_ambiguous = not is_money and word in ("m", "mm", "b", "t")
    return scale_end, scaled + candidates if is_ambiguous else scaled


def _match_currency_before(text: str, start: int, min_start: int) -> re.Match[str] | None:
    unit = _UNIT_BEFORE.search(text, max(start - _LOOKBEHIND_LENGTH, min_start), start)
    return unit if unit and _is_prefix_currency(unit[1]) else None


def _match_currency_after(text: str, end: int) -> re.Match[str] | None:
    unit = _UNIT_AFTER.match(text, end)
    if unit is None or not is_currency(unit[1]):
        return None
    # In `order 7 USD 50` the currency belongs to the next number. In `7 USD 50 USD` it does not.
    next_number = _NUMBER_NEXT.match(text, unit.end())
    if next_number and _is_prefix_currency(unit[1]) and unit.start(1) > end:
        next_unit = _UNIT_AFTER.match(text, next_number.end())
        return unit if next_unit and next_unit[1] == unit[1] else None
    return unit


def _combine_adjacent(text: str, first: Numeral, second: Numeral) -> list[Numeral]:
    """Merge `first` and `second` if they are one amount, or share the unit if they are a range."""
    separator = text[first.span[1] : second.span[0]]
    if part := _parse_minor_part(first, separator, second):
        span, value = (first.span[0], second.span[1]), first.interpretations[0].value + part.value
        total, currency = Interpretation(value, part.step), first.currency or second.currency
        return [Numeral(span, text[slice(*span)], (total,), False, currency, first.is_in_words)]
    if first.in_identifier and separator == "-":
        return [first, replace(second, in_identifier=second.currency is None)]
    if _RANGE.fullmatch(separator) and not first.in_identifier:
        is_ascending = first.interpretations[0].value < second.interpretations[0].value
        if first.currency and _is_unitless(second) and is_ascending and separator != " to ":
            return [first, replace(second, currency=first.currency)]
        if _is_unitless(first) and is_ascending and second.text[0].isdecimal():
            return [replace(first, currency=second.currency, is_percent=second.is_percent), second]
    return [first, second]


def _parse_minor_part(first: Numeral, separator: str, second: Numeral) -> Interpretation | None:
    """Return the value of `second` if it ends `49 dollars and 90 cents`, `49€90` or `1万2000円`."""
    (value, step), part = first.interpretations[0], second.interpretations[0]
    if len(first.text) > 60 or value < 0 or part.value < 0:
        return None
    if first.currency and step == 1:
        if separator in (" ", " and ") and (second.currency or "").lower() in MINOR_UNITS:
            return part if part.value < 1 else None
        follows_euro_sign = not separator and first.text[-1] == "€"
        if follows_euro_sign and len(second.text) == 2 and _is_unitless(second):
            return part.scale_by(-2)
    is_myriad = not separator and first.text[-1] in SCALES
    return part if is_myriad and part.value < step else None


def _is_unitless(numeral: Numeral) -> bool:
    return not (numeral.currency or numeral.is_percent or numeral.in_identifier)


def is_currency_sign(word: str) -> bool:
    """Return whether `word` ends with a currency symbol, as `€` and `US$` do."""
    return unicodedata.category(word[-1]) == "Sc"


def is_currency(word: str) -> bool:
    """Return whether `word` is a currency code, name or symbol."""
    return word in CURRENCY_CODES or word.lower() in CURRENCY_NAMES or is_currency_sign(word)


def _is_prefix_currency(word: str) -> bool:
    return word in CURRENCY_CODES or word.lower() in SHORT_CURRENCIES or is_currency_sign(word)


def _shift_decimal(value: Decimal, power: int) -> Decimal:
    """Return `value * 10 ** power` exactly. `Decimal.scaleb` would round a long number."""
    sign, digits, exponent = value.as_tuple()
    return Decimal((sign, digits, int(exponent) + power))
