"""Finds the dates and amounts in a model's text that have no source."""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

from handrail.agent.grounding import extraction
from handrail.agent.grounding.arithmetic import DerivationSearch
from handrail.agent.grounding.extraction import DateParts, ExtractedDate, ExtractedFigures
from handrail.agent.grounding.index import format_term, has_wrong_currency, is_in_range
from handrail.agent.grounding.sources import SourceIndex
from handrail.text.numbers import Numeral

# One failure withholds the text. A few are enough for the correction prompt.
MAX_REPORTED = 5
# The maximum number of derivation searches for one text.
MAX_SEARCHES = 200
_APPROXIMATION = re.compile(
    r"(?:\b(?:about|around|roughly|approximately|approx\.?|nearly|almost|just over|just under|"
    r"environ|etwa|rund|ca\.|circa|unos|cerca de)|[~≈])[ *]*\Z",
    re.I,
)
_AMOUNT_TERM = re.compile(r"[$=](\S+)")

Figure = ExtractedDate | Numeral
T = TypeVar("T")


class GroundingCheck:
    """Checks one turn. `load_sources` is called at most once, for the first figure."""

    def __init__(self, load_sources: Callable[[], SourceIndex]) -> None:
        self._load_sources = load_sources
        # The amounts verified in this turn, as an ordered set with the newest last.
        self._verified: dict[Decimal, None] = {}
        self._search_count = 0

    def find_unsourced_figures(self, text: str) -> list[str]:
        """Return the dates and amounts in the complete `text` that have no source."""
        if not extraction.may_contain_figures(text):
            return []
        extracted = extraction.extract_figures(text)
        failed = self.find_failures(text, extracted, 0, len(text))
        if len(failed) < MAX_REPORTED:
            # A total may come before its parts.
            failed = [f for f in failed if not self._verify_figure(f, text, extracted, len(text))]
        return [figure.text for figure in failed]

    def find_failures(
        self, text: str, extracted: ExtractedFigures, start: int, end: int
    ) -> list[Figure]:
        """Return the figures `extracted` from `text[start:end]` that are unsupported."""
        figures: list[Figure] = [d for d in extracted.dates if not d.is_ambiguous]
        failed = []
        for figure in sorted([*figures, *extracted.amounts], key=lambda figure: figure.span):
            figure_start, figure_end = figure.span
            overlaps = figure_start < end and figure_end > start
            if overlaps and not self._verify_figure(figure, text, extracted, figure_start):
                failed.append(figure)
                if len(failed) == MAX_REPORTED:
                    break
        return failed

    @cached_property
    def _sources(self) -> SourceIndex:
        return self._load_sources()

    @cached_property
    def _index(self) -> str:
        return f"{self._sources.prompt_index}\n{self._sources.load_recent_index()}"

    @cached_property
    def _derivations(self) -> DerivationSearch:
        return DerivationSearch(self._sources.load_recent_index(), self._sources.prompt_index)

    def _verify_figure(
        self, figure: Figure, text: str, extracted: ExtractedFigures, context_end: int
    ) -> bool:
        if isinstance(figure, ExtractedDate):
            find = partial(_find_date_term, weekday=figure.weekday)
            matches = (find(self._index, date_parts) for date_parts in figure.interpretations)
            return any(matches) or self._is_in_full_index(find, figure.interpretations)
        values = [value.copy_abs() for value, _ in figure.interpretations if is_in_range(value)]
        if has_wrong_currency(self._index, values, figure.currency):
            return False
        known = (v for v in values if v in self._verified or _find_amount_term(self._index, v))
        verified = next(known, None)
        may_be_count = verified is None and figure.text.isdecimal()
        if may_be_count and any(format_term("x", value) in self._index for value in values):
            # `Total: 12` may count things.
            return True
        if verified is None and values:
            # Of 1.234 and 1234, derive only the value that has at most two decimals.
            preferred_value = min(values, key=lambda value: int(value.as_tuple().exponent) < -2)
            if (
                self._is_derived(preferred_value, extracted, context_end)
                or self._is_rounded(preferred_value, figure, text)
                or self._is_in_full_index(_find_amount_term, values)
            ):
                verified = preferred_value
        if verified is not None:
            self._verified.pop(verified, None)
            self._verified[verified] = None
        return verified is not None

    def _is_derived(self, value: Decimal, extracted: ExtractedFigures, context_end: int) -> bool:
        self._search_count += 1
        if self._search_count > MAX_SEARCHES:
            return False
        reply_amounts = list(islice(reversed(self._verified), 8))
        counts = _select_preceding(extracted.counts, context_end)
        percents = _select_preceding(extracted.percents, context_end)
        return self._derivations.is_derivable(value, reply_amounts, counts, percents)

    def _is_rounded(self, value: Decimal, figure: Numeral, text: str) -> bool:
        """Return whether `figure` is marked as rounded (`about $50`, `$1.2M`), by at most 5%."""
        step = figure.interpretations[0].step
        if step <= 1:
            if not extraction.is_preceded_by(_APPROXIMATION, text, figure.span[0]):
                return False
            step = Decimal(10) ** int(value.normalize().as_tuple().exponent)
        if self._search_count > MAX_SEARCHES:
            return False
        tolerance = min(step / 2, value / 20)
        return any(abs(Decimal(d) - value) <= tolerance for d in _AMOUNT_TERM.findall(self._index))

    def _is_in_full_index(self, find: Callable[[str, T], str | None], values: Sequence[T]) -> bool:
        for value in values:
            if term := find(self._sources.load_full_index(), value):
                self._sources.add_lines([term])
                return True
        return False


def _select_preceding(numbers: list[tuple[int, Decimal]], context_end: int) -> list[Decimal]:
    end = bisect(numbers, context_end, key=lambda pair: pair[0])
    return [value for _, value in reversed(numbers[max(end - 3, 0) : end])]


def _find_amount_term(index: str, value: Decimal) -> str | None:
    quoted = format_term("=", value)
    return quoted if quoted in index or format_term("$", value) in index else None


def _find_date_term(index: str, date_parts: DateParts, weekday: int | None) -> str | None:
    """Return a term in `index` that matches `date_parts` and `weekday`, or None."""
    year, month, day = date_parts
    pattern = (f"@{day}/" if day else "/") + (f"{month}/" if month else "")
    terms = []
    position = index.find(pattern)
    while position >= 0:
        end = index.index(" ", position)
        terms.append(index[index.rfind("@", 0, position + 1) : end + 1])
        position = index.find(pattern, end)
    # An omitted part matches any value, unless another source specifies that part.
    with_years = [source for source in dict.fromkeys(terms) if not source.endswith("/ ")]
    for source in with_years:
        source_year = int(source.rpartition("/")[2])
        if year in (None, source_year) and _matches_weekday(weekday, source_year, month, day):
            return source
    if with_years:
        return None
    return next(iter(terms), f"@{day}// " if day and f"@{day}// " in index else None)


def _matches_weekday(weekday: int | None, year: int, month: int | None, day: int | None) -> bool:
    try:
        return weekday is None or date(year, month or 0, day or 0).weekday() == weekday
    except (ValueError, OverflowError):
        return True
