"""Finds the dates in a text, with every interpretation of each, in linear time."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from itertools import islice
from typing import NamedTuple

from handrail.text.numbers import WORD

# Commas separate months, and spaces separate the spellings of one month.
_ENGLISH_MONTH_NAMES = (
    "january jan, february feb, march mar, april apr, may, june jun, july jul, august aug, "
    "september sep sept, october oct, november nov, december dec"
)
_MONTH_NAMES_BY_LANGUAGE = {
    "Arabic": "يناير, فبراير, مارس, أبريل ابريل, مايو, يونيو, يوليو, أغسطس اغسطس, سبتمبر, "
    "أكتوبر اكتوبر, نوفمبر, ديسمبر",
    "Danish, Norwegian and Swedish": "januar januari, februar februari, marts mars, april, "
    "maj mai, juni, juli, august augusti, september, oktober, november, december desember des",
    "Dutch": "januari, februari, maart mrt, april, mei, juni, juli, augustus, september, "
    "oktober okt, november, december",
    "French": "janvier janv, février fevrier févr fév, mars, avril avr, mai, juin, juillet juil, "
    "août aout, septembre, octobre, novembre, décembre decembre déc",
    "German": "januar jänner, februar, märz maerz mär mrz, april, mai, juni, juli, august, "
    "september, oktober okt, november, dezember dez",
    "Hindi": "जनवरी, फरवरी फ़रवरी, मार्च, अप्रैल, मई, जून, जुलाई, अगस्त, सितंबर सितम्बर, "
    "अक्टूबर अक्तूबर, नवंबर नवम्बर, दिसंबर दिसम्बर",
    "Indonesian": "januari, februari, maret, april, mei, juni, juli, agustus, september, "
    "oktober, november, desember",
    "Italian": "gennaio gen, febbraio, marzo, aprile, maggio mag, giugno giu, luglio lug, "
    "agosto ago, settembre set, ottobre ott, novembre, dicembre dic",
    "Polish": "stycznia styczeń, lutego luty, marca marzec, kwietnia kwiecień, maja maj, "
    "czerwca czerwiec, lipca lipiec, sierpnia sierpień, września wrzesień, "
    "października październik, listopada listopad, grudnia grudzień",
    "Portuguese": "janeiro, fevereiro fev, março, abril abr, maio, junho, julho, agosto, "
    "setembro, outubro out, novembro, dezembro",
    "Russian": "января январь, февраля февраль, марта март, апреля апрель, мая май, июня июнь, "
    "июля июль, августа август, сентября сентябрь, октября октябрь, ноября ноябрь, "
    "декабря декабрь",
    "Spanish": "enero ene, febrero, marzo, abril abr, mayo, junio, julio, agosto ago, "
    "septiembre setiembre, octubre, noviembre, diciembre dic",
    "Turkish": "ocak, şubat, mart, nisan, mayıs, haziran, temmuz, ağustos, eylül, ekim, "  # noqa: RUF001
    "kasım, aralık",  # noqa: RUF001
    "Ukrainian": "січня, лютого, березня, квітня, травня, червня, липня, серпня, вересня, "
    "жовтня, листопада, грудня",
}


def _parse_month_names(names: str) -> dict[str, int]:
    months = enumerate(names.split(","), 1)
    return {form: number for number, forms in months for form in forms.split()}


ENGLISH_MONTHS = _parse_month_names(_ENGLISH_MONTH_NAMES)
MONTHS = ENGLISH_MONTHS | {
    form: number
    for names in _MONTH_NAMES_BY_LANGUAGE.values()
    for form, number in _parse_month_names(names).items()
}
# As in `3 out of 5`, `order 3 may be late`, `2nd Gen` and `2 Mars bars`.
_HOMONYMS = ("out", "set", "ago", "gen", "mag", "des", "mayo")
_AMBIGUOUS_MONTH_NAMES = frozenset(
    ("may", "Mars", *_HOMONYMS, *map(str.title, _HOMONYMS), *map(str.upper, _HOMONYMS))
)
# German and the Nordic languages put a period after the day, and share these with English.
_MONTHS_AFTER_DOTTED_DAY = frozenset(("april", "august", "september", "november", "december"))

_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
    thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
ORDINAL_DAYS = {word: day for day, word in enumerate(_ORDINALS.split(), 1)}
ORDINAL_DAYS |= {f"twenty-{word}": 20 + day for word, day in ORDINAL_DAYS.items() if day < 10}
ORDINAL_DAYS |= {"thirtieth": 30, "thirty-first": 31}

_SPACE = r"[ *`\u00a0\u202f]{1,6}"
_DAY = rf"(\d\d?(?:st|nd|rd|th|er|\.?[º°]|-го|e)?|{'|'.join(ORDINAL_DAYS).replace('-', '[- ]')})"  # noqa: RUF001
_DAY_END = r"(?![^\W_]|[.,:]\d| ?[%€]| ?[ap]\.?m\b)"
_DASH = r" ?[-\u2013\u2014] ?"
_DAY_BEFORE = re.compile(
    rf"(?<![\w$€£#])(?<!\d[.,:/]){_DAY}(\.?{_SPACE}(?:(?:of|de){_SPACE})?|[-./]?)\Z", re.I
)
_DAY_AFTER = re.compile(rf"\.?(?:{_SPACE}(?:the{_SPACE})?|-)?{_DAY}{_DAY_END}", re.I)
_RANGE_BEFORE = re.compile(
    rf"(?<![\w$€£#.,:/-]){_DAY}\.?(?:{_DASH}| (?:to|and|or|bis|und|al|y|au|et|e|a|en|tot) "
    r"(?:the |zum |dem |el |le |il )?)\Z",
    re.I,
)
# Text that can follow a date, but not a count, which is followed by its noun.
_NO_NOUN = r"(?:[^\w ]|\Z| (?:[|(]|(?:at|and|or|between|by|depending|if|is|for|with)\b))"
_DATE_END = re.compile(_NO_NOUN)
_NEXT_DAY = re.compile(
    rf"(?:[-\u2013]|(?:,? (?:to|and|or|through) (?:the )?|{_DASH})(?=\d\d?(?:[a-z]|{_NO_NOUN}))"
    rf"|, (?=\d\d?(?:st|nd|rd|th)?(?:,|,? and|,? or) \d)){_DAY}{_DAY_END}",
    re.I,
)
_LINE_START = re.compile(r"(?m)^[ *#>]*\Z")
_ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
# As in `1/2 price` and `2/3 parcels`.
_RATIO_AFTER = re.compile(r"[ -](?:of|off|price|way|cup|inch|hour|size|[a-z]{2,12}[^\Wisu]s)\b")
_YEAR_AFTER = re.compile(
    rf"(?:\*{{0,2}}\.?,?{_SPACE}(?:(?:of|del?){_SPACE})?|[-/,.]?)(\d{{4}})(?![\d%]|[.,]\d)"
)
_SHORT_YEAR_AFTER = re.compile(r"(?:-|,? ['\u2019])(\d\d)(?![\w:])")
_DATE_KEYWORD = re.compile(
    r"\b(?:on|by|until|till|before|after|since|due|dated?|eta|for|arrives?|arriving|"
    r"deliver(?:y|ed)|shipped|expected|mon|tue|wed|thu|fri|sat|sun|"
    r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|am|zum|vom|bis|le|el|il|dia|em|op)"
    r"[,:]?[ *]{1,3}\Z",
    re.I,
)
_MONTH_KEYWORD = re.compile(
    r"\b(?:in|by|until|during|next|early|late|mid|(?:end|start) of)[ -]\**\Z", re.I
)
_NUMERIC = re.compile(
    r"(?<![\dA-Za-z$€£#_])(?<!\d[.,/](?!\d{4}-))(?<![A-Za-z\d]-(?!\d\d?/))"
    r"(\d{1,4})([-/.\u2010\u2011\u2013])(\d{1,4})(?:\2(\d{1,4}))?(?!\d|\2\d(?<!-\d)|[A-SU-Za-z%])"
)
_EAST_ASIAN = re.compile(r"(?<!\d)(?:(\d{4}) ?[年년] ?)?(\d\d?) ?[月월](?: ?(\d\d?) ?[日号號일])?")
_EAST_ASIAN_RANGE_END = re.compile(r" ?[-~\u2013\u301c\uff5e至到] ?(\d\d?) ?[日号號일]")
_MAX_LISTED_DAYS = 8
_SHORT_FULL_NAMES = ("May", "June", "July")
_LOOKBEHIND_LENGTH = 32
_YEARS = range(1900, 2200)


class PartialDate(NamedTuple):
    """A `year`, `month` and `day`, where an omitted year or day is None."""

    year: int | None
    month: int
    day: int | None


@dataclass(frozen=True, slots=True)
class DateMention:
    """The `span` and `text` of a date, with its possible interpretations."""

    span: tuple[int, int]
    text: str
    # `03/04/2027` has two. An invalid day, such as `February 30`, is kept as written.
    interpretations: tuple[PartialDate, ...]
    # True if the text may not be a date: `3/5`, `3 may`, or a lone month name such as `April`.
    is_ambiguous: bool = False


def find_dates(text: str) -> list[DateMention]:
    """Return the dates in `text`, ordered and disjoint. A range (`3-5 March`) gives both ends."""
    mentions: list[DateMention] = []
    finders = (_find_named_dates, _find_numeric_dates, _find_east_asian_dates)
    candidates = [mention for find_mentions in finders for mention in find_mentions(text)]
    for mention in sorted(candidates, key=lambda m: (m.span[0], -m.span[1])):
        if not mentions or mention.span[0] >= mentions[-1].span[1]:
            mentions.append(mention)
        elif mentions[-1].is_ambiguous and not mention.is_ambiguous:
            mentions[-1] = mention
    return mentions


def _build_mention(
    text: str, start: int, end: int, dates: Iterable[PartialDate], is_ambiguous: bool = False
) -> DateMention:
    return DateMention((start, end), text[start:end], tuple(dict.fromkeys(dates)), is_ambiguous)


def _search_prefix(
    pattern: re.Pattern[str], text: str, end: int, min_start: int = 0
) -> re.Match[str] | None:
    return pattern.search(text, max(end - _LOOKBEHIND_LENGTH, min_start), end)


def _find_named_dates(text: str) -> Iterator[DateMention]:
    min_start = 0
    for word in WORD.finditer(text):
        if word.start() >= min_start and word[0].lower() in MONTHS:
            for mention in _parse_around_month(text, word, min_start):
                min_start = mention.span[1]
                yield mention


def _parse_around_month(text: str, word: re.Match[str], min_start: int) -> list[DateMention]:
    """Return the dates that contain the month name `word`."""
    name, (start, end) = word[0], word.span()
    month, is_english = MONTHS[name.lower()], name.lower() in ENGLISH_MONTHS
    before = _filter_valid_day(_search_prefix(_DAY_BEFORE, text, start, min_start))
    after = _filter_valid_day(_DAY_AFTER.match(text, end)) if is_english else None
    if before and after:
        # `3 March 12 parcels` and `03-Mar-27`, but `order 12 March 3, 2027` and `2. March 3`.
        is_month_first = _YEAR_AFTER.match(text, after.end()) or not after[1].isdecimal()
        before, after = (None, after) if is_month_first or "." in before[2] else (before, None)
    days: list[tuple[int, int, int | None]] = [(start, end, None)]
    if before:
        days = [(before.start(), end, _parse_day(before[1]))]
        range_match = _search_prefix(_RANGE_BEFORE, text, before.start(), min_start)
        range_start = _filter_valid_day(range_match)
        if range_start and _parse_day(range_start[1]) < _parse_day(before[1]):
            days.insert(0, (*range_start.span(1), _parse_day(range_start[1])))
    elif after:
        days = [(start, after.end(), _parse_day(after[1]))]
        days += islice(_find_following_days(text, after), _MAX_LISTED_DAYS)
    year, end = _parse_year(text, days[-1][1], allow_two_digits=bool(before or after))
    days[-1] = (days[-1][0], end, days[-1][2])
    if day := before or after:
        has_keyword = _search_prefix(_DATE_KEYWORD, text, days[0][0]) is not None
        is_ambiguous = not year and _is_ambiguous_day(text, word, day, has_keyword)
    elif year or (is_english and name.istitle() and (len(name) > 4 or name in _SHORT_FULL_NAMES)):
        has_context = year or _search_prefix(_MONTH_KEYWORD, text, start)
        is_ambiguous = name in _AMBIGUOUS_MONTH_NAMES or not has_context
    else:
        return []
    return [
        _build_mention(text, left, right, [PartialDate(year, month, day_number)], is_ambiguous)
        for left, right, day_number in days
    ]


def _find_following_days(text: str, previous: re.Match[str]) -> Iterator[tuple[int, int, int]]:
    """Yield the start, end and value of the later days in `March 3-5` or `March 3, 9 and 12`."""
    while day := _filter_valid_day(_NEXT_DAY.match(text, previous.end())):
        if _parse_day(day[1]) <= _parse_day(previous[1]) or _has_own_month(text, day.end()):
            return
        yield *day.span(1), _parse_day(day[1])
        previous = day


def _is_ambiguous_day(
    text: str, word: re.Match[str], day: re.Match[str], has_keyword: bool
) -> bool:
    name, is_day_first = word[0], day.start() < word.start()
    separator = day[2].strip(" *") if is_day_first else ""
    if name in _AMBIGUOUS_MONTH_NAMES:
        is_foreign = name != "may" and day[1].endswith(_ORDINAL_SUFFIXES)
        if is_foreign or not day[1][0].isdecimal():
            return True
        is_marked = has_keyword or separator or (is_day_first and not day[1].isdecimal())
        has_date_end = _DATE_END.match(text, max(word.end(), day.end()))
        return separator not in ("of", "de") and not (is_marked and has_date_end)
    if has_keyword or name.lower() not in ENGLISH_MONTHS:
        return False
    if is_day_first and day[2].startswith(". "):
        # The period may end a list number or a sentence, as in `1. May I help?`
        is_english_only = len(name) > 3 and name.lower() not in _MONTHS_AFTER_DOTTED_DAY
        starts_line = _search_prefix(_LINE_START, text, day.start()) is not None
        return name == "May" or is_english_only or starts_line
    # A code, such as MAY25.
    return name.isupper() and day.start(1) == word.end()


def _has_own_month(text: str, end: int) -> bool:
    following = WORD.match(text, end + 1)
    return following is not None and following[0].lower() in MONTHS


def _parse_day(text: str) -> int:
    digits = "".join(filter(str.isdecimal, text))
    return int(digits) if digits else ORDINAL_DAYS.get(text.lower().replace(" ", "-"), 0)


def _filter_valid_day(match: re.Match[str] | None) -> re.Match[str] | None:
    return match if match and 1 <= _parse_day(match[1]) <= 31 else None


def _parse_year(text: str, end: int, allow_two_digits: bool) -> tuple[int | None, int]:
    if (year := _YEAR_AFTER.match(text, end)) and int(year[1]) in _YEARS:
        return int(year[1]), year.end()
    if allow_two_digits and (year := _SHORT_YEAR_AFTER.match(text, end)):
        return _expand_year(year[1]), year.end()
    return None, end


def _expand_year(year: str) -> int:
    return int(year) if len(year) == 4 else int(year) + (2000 if int(year) < 70 else 1900)


def _find_numeric_dates(text: str) -> Iterator[DateMention]:
    for match in _NUMERIC.finditer(text):
        first, separator, second, third = match.groups()
        a, b, is_ambiguous = int(first), int(second), False
        if len(first) == 4 and (third or (len(second) == 2 and separator != ".")):
            dates = [PartialDate(a, b, int(third) if third else None)]
            is_ambiguous = not third
        elif len(first) > 2 or (third and (len(third) not in (2, 4) or len(second) > 2)):
            continue
        elif third:
            year = _expand_year(third)
            dates = [PartialDate(year, a, b), PartialDate(year, b, a)]
            # A version such as 1.2.10, or a sort code such as 12-10-20.
            is_short = len(third) == 2 and separator != "/"
            is_ambiguous = is_short and not _search_prefix(_DATE_KEYWORD, text, match.start())
        elif separator == "/" and len(second) == 4:
            dates = [PartialDate(b, a, None)]
        elif separator == "/" or (separator == "." and text.startswith(".", match.end())):
            dates = [PartialDate(None, b, a)]
            dates[:0] = [PartialDate(None, a, b)] if separator == "/" else []
            keyword = _search_prefix(_DATE_KEYWORD, text, match.start())
            # `for 12.10.` ends a sentence with a price, and only German dates end with a point.
            has_keyword = keyword and (
                separator == "/" or keyword[0].lower().startswith(("am", "zum", "vom"))
            )
            is_ratio = match[0] == "24/7" or _RATIO_AFTER.match(text, match.end())
            is_ambiguous = not has_keyword or bool(is_ratio)
        else:
            continue
        if in_range := list(filter(_is_in_range, dates)):
            valid = list(filter(_is_calendar_date, in_range))
            yield _build_mention(text, *match.span(), valid or in_range, is_ambiguous)


def _find_east_asian_dates(text: str) -> Iterator[DateMention]:
    for match in _EAST_ASIAN.finditer(text):
        year, day = (int(part) if part else None for part in match.group(1, 3))
        if _is_in_range(first := PartialDate(year, int(match[2]), day)):
            yield _build_mention(text, *match.span(), [first])
            range_end = _EAST_ASIAN_RANGE_END.match(text, match.end())
            if day and range_end and day < int(range_end[1]) <= 31:
                last = first._replace(day=int(range_end[1]))
                yield _build_mention(text, range_end.start(1), range_end.end(), [last])


def _is_in_range(parts: PartialDate) -> bool:
    year, month, day = parts
    return (year is None or year in _YEARS) and 1 <= month <= 12 and (day is None or 1 <= day <= 31)


def _is_calendar_date(parts: PartialDate) -> bool:
    try:
        date(parts.year or 2000, parts.month, parts.day or 1)
    except ValueError:
        return False
    return True
