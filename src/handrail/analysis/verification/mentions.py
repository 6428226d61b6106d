"""Finds the numbers, dates and labels in a report's text, and the claims that support each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

from handrail.analysis.dataset import Dataset, build_word_pattern
from handrail.analysis.result import Claim, Report
from handrail.analysis.verification import comparison, support
from handrail.analysis.verification.comparison import Figure
from handrail.exact_json import is_number
from handrail.text.dates import PartialDate, find_dates
from handrail.text.numbers import find_numerals

# A label that is also a common word matches only in the data's own case.
_COMMON_WORDS = (
    "all and any are for gross had has most net new none not other the top total was yes"
)
_FIGURES_WITHOUT_DIGITS = re.compile(
    r"\b(?:twice|thrice|doubled|tripled|quadrupled|halved|dozens?|(?:m|b|tr)illions"
    r"|(?:(?<!first )(?<!second )half|a (?:third|quarter|fifth|tenth))(?= of\b| the\b| as\b))\b",
    re.I,
)
_HALF = Figure(Decimal(50), Decimal(1), is_percent=True)
# In lower case these name the source, even where a label has the same spelling.
_SOURCE_REFERENCE = re.compile(r"data\b|[a-z_]+ (?:table|column|data(?:set)?)\b")
_SEPARATORS = re.compile("[ _-]")
_SUFFIXES = "(?:s|ern)?"


@dataclass(frozen=True)
class Mention:
    """A number, date, label or name at `start:end` in a text."""

    start: int
    end: int
    kind: Literal["figure", "date", "label", "name"]
    # The claims whose value this is.
    claims: tuple[str, ...] = ()
    # It needs no claim: for example, it is from the question, or is a name or a rank.
    is_exempt: bool = False
    is_percent: bool = False


class ParsedReport:
    """Matches the text of `report` against its claims, `question` and `dataset`."""

    def __init__(self, report: Report, question: str, dataset: Dataset) -> None:
        self.report, self.dataset = report, dataset
        self.question = comparison.normalize_text(question)
        texts = [report.answer]
        for claim in report.claims:
            texts += [claim.name, comparison.format_label(claim.value), claim.definition]
        self.labels = dataset.find_labels("\n".join(texts))
        self._question_dates = [d for m in find_dates(self.question) for d in m.interpretations]
        for quarter in re.findall(r"\bQ([1-4])\b", self.question):
            months = (int(quarter) * 3 - offset for offset in range(3))
            self._question_dates += [PartialDate(None, month, None) for month in months]
        self._question_figures = {
            (numeral.interpretations[0].value, numeral.is_percent)
            for numeral in find_numerals(self.question)
            if not numeral.in_identifier
        }

    def find_mentions(self, text: str) -> list[Mention]:
        """Return the mentions in `text` in order, except any that is nested in a longer one."""
        candidates = [
            *self._find_figures(text),
            *self._find_dates(text),
            *self._find_labels(text),
            *self._find_names(text),
        ]
        candidates.sort(key=lambda m: (m.start, -m.end, not m.claims, not m.is_exempt))
        mentions: list[Mention] = []
        for mention in candidates:
            if not mentions or mention.end > mentions[-1].end:
                mentions.append(mention)
        return mentions

    def split_claim(self, claim: Claim) -> list[str]:
        """Return the labels that `claim` lists, as for a tie, or [] for any other value."""
        if not isinstance(claim.value, str) or self.labels.count_spellings(claim.value):
            return []
        items = comparison.split_labels(claim.value)
        is_list = len(items) > 1 and all(map(self.labels.count_spellings, items))
        return items if is_list and not comparison.parse_figure(claim.value) else []

    def is_data_value(self, claim: Claim) -> bool:
        """Whether the value of `claim` is one or more values of text columns, or a date."""
        is_date = comparison.parse_date(claim.value) or comparison.parse_month_number(claim)
        return bool(is_date or self.labels.count_spellings(claim.value) or self.split_claim(claim))

    def is_data_label(self, claim: Claim) -> bool:
        """Whether the value of `claim` is a label or a name in the data, or a date."""
        if comparison.parse_boolean(claim.value) or is_number(claim.value):
            return comparison.parse_month_number(claim) is not None
        # In a wide table the labels are the columns' names.
        words = (*comparison.list_calendar_words(), *self.dataset.list_names())
        return self.is_data_value(claim) or claim.value.casefold() in map(str.casefold, words)

    def matches_recomputation(self, claim: Claim) -> bool:
        """Whether the value of `claim` equals its recomputation."""
        if claim.recomputed is None:
            return False
        if items := self.split_claim(claim):
            actual = comparison.split_labels(comparison.format_label(claim.recomputed.value))
            return len(items) == len(actual) and all(
                comparison.is_same_label(item, other, self.labels.count_spellings(item) > 1)
                for item, other in zip(items, actual, strict=True)
            )
        year = self.dataset.only_year if comparison.parse_date(claim.value) else None
        exact_case = self.labels.count_spellings(claim.value) > 1
        return comparison.matches_recomputation(claim.value, claim.recomputed, year, exact_case)

    def _find_figures(self, text: str) -> Iterator[Mention]:
        idioms = support.find_number_idioms(text)
        ranks = support.find_ranks(text, len(self.report.claims), self.question)
        yield from (Mention(*span, "figure", is_exempt=True) for span in ranks)
        for numeral in find_numerals(text):
            start, end = numeral.span
            if numeral.span in idioms or any(a <= start and end <= b for a, b in ranks):
                continue
            if numeral.in_identifier:
                while start and (text[start - 1].isalnum() or text[start - 1] in "-_#"):
                    start -= 1
                while text[end : end + 1].isalnum():
                    end += 1
                yield self._build_label_mention(text, start, end)
            else:
                yield self._build_figure_mention(text, numeral.span, Figure.from_numeral(numeral))
        for word in _FIGURES_WITHOUT_DIGITS.finditer(text):
            half = self._build_figure_mention(text, word.span(), _HALF)
            if word[0].lower() == "half" and half.claims:
                yield replace(half, is_percent=False)
            else:
                yield self._build_label_mention(text, *word.span())
        for index, character in enumerate(text):
            # Such as ½, ² and ⑨. A Chinese numeral is also a letter, and a part of many words.
            if character.isnumeric() and not (character.isdecimal() or character.isalpha()):
                yield self._build_label_mention(text, index, index + 1)

    def _build_figure_mention(self, text: str, span: support.Span, figure: Figure) -> Mention:
        claims, substring = self.report.claims, text[slice(*span)]
        names = tuple(c.name for c in claims if support.supports_figure(c, figure, text, span))
        fraction = figure.value.scaleb(-2 if figure.is_percent else 0)
        is_level = support.is_significance_level(text, span, fraction)
        is_exempt = (
            (figure.value, figure.is_percent) in self._question_figures
            or (len(substring) == 4 and substring == str(self.dataset.only_year))
            or (is_level and any(map(support.is_statistical, claims)))
        )
        return Mention(*span, "figure", names, is_exempt, figure.is_percent)

    def _find_dates(self, text: str) -> Iterator[Mention]:
        for date in find_dates(text):
            interpretations = date.interpretations
            claims = tuple(c.name for c in self.report.claims if self._is_date(c, interpretations))
            is_in_question = any(
                comparison.is_same_date(interpretations[0], other, self.dataset.only_year)
                for other in self._question_dates
            )
            # 3/5 may not be a date, in which case its numbers are checked separately.
            if claims or is_in_question or not date.is_ambiguous or date.text.isalpha():
                yield Mention(*date.span, "date", claims, is_in_question)

    def _is_date(self, claim: Claim, interpretations: tuple[PartialDate, ...]) -> bool:
        known = comparison.parse_date(claim.value) or comparison.parse_month_number(claim)
        if known is None:
            return False
        if claim.recomputed and (result := comparison.parse_result_date(claim.recomputed.value)):
            known = known._replace(year=known.year or result.year)
        return all(
            comparison.is_same_date(date, known, self.dataset.only_year) for date in interpretations
        )

    def _find_labels(self, text: str) -> Iterator[Mention]:
        claimed = {_format_claim(claim) for claim in self.report.claims if _is_label(claim)}
        has_dates, folded = any(self.dataset.iter_columns("date")), text.casefold()
        calendar_words = comparison.list_calendar_words() if has_dates else []
        for label in {*self.labels, *claimed, *calendar_words}:
            is_common = len(label) < 3 or label.lower() in _COMMON_WORDS.split()
            is_short_month = len(label) == 3 and comparison.parse_date(label)
            ignores_case = label in claimed or not (is_common or is_short_month)
            may_occur = _SEPARATORS.split(label.casefold())[0] in folded
            if may_occur and (any(map(str.isalnum, label)) or label in claimed):
                pattern = build_word_pattern(label, _SUFFIXES if len(label) > 3 else "")
                for match in re.finditer(pattern, text, re.I if ignores_case else 0):
                    if match[0] == label or not _SOURCE_REFERENCE.match(text, match.start()):
                        yield self._build_label_mention(text, *match.span(), label)

    def _build_label_mention(self, text: str, start: int, end: int, label: str = "") -> Mention:
        substring = text[start:end]
        label = label or substring
        has_case_variants = self.labels.count_spellings(label) > 1
        month = comparison.parse_date(label)
        claims = tuple(
            claim.name
            for claim in self.report.claims
            for claimed in (_format_claim(claim), *self.split_claim(claim))
            if claimed.casefold() == label.casefold()
            if not has_case_variants or substring.startswith(claimed)
        ) or tuple(c.name for c in self.report.claims if month and self._is_date(c, (month,)))
        flags = re.I if len(label) > 2 else 0
        is_in_question = re.search(build_word_pattern(label, _SUFFIXES), self.question, flags)
        # The 9 of "9.5M" in the question is not a label.
        is_exempt = bool(is_in_question) and not comparison.parse_figure(label)
        return Mention(start, end, "label", claims, is_exempt)

    def _find_names(self, text: str) -> Iterator[Mention]:
        for name in self.dataset.list_names():
            # A column called 2024 or March could be mistaken for a result, so it needs a claim.
            is_value = comparison.parse_figure(name) or comparison.parse_date(name)
            if not is_value and not self.labels.count_spellings(name):
                for match in re.finditer(build_word_pattern(name.replace("_", " ")), text, re.I):
                    yield Mention(*match.span(), "name", is_exempt=True)


def _format_claim(claim: Claim) -> str:
    label = comparison.format_label(claim.value)
    return {"true": "yes", "false": "no"}.get(label.lower(), label)


def _is_label(claim: Claim) -> bool:
    is_recomputed_text = claim.recomputed and isinstance(claim.recomputed.value, str)
    return bool(is_recomputed_text) or comparison.parse_figure(claim.value) is None
