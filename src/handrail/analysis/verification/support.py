"""Decides from the surrounding English whether a claim supports a number or a label."""

import re
from decimal import Decimal

from handrail.analysis.dataset import is_named
from handrail.analysis.result import Claim
from handrail.analysis.verification import comparison
from handrail.analysis.verification.comparison import Figure
from handrail.text.dates import ORDINAL_DAYS, PartialDate, find_dates

Span = tuple[int, int]

_NUMBER_IDIOM = re.compile(
    r"\b(?:the|this|that|no|which|each|any) (one)\b|\b(one) (?:of|reason|caveat)\b"
    r"|\b(one|two)-(?:sided|tailed|sample|way|off)\b",
    re.I,
)
_LIST_NUMBER = re.compile(r"(?:^|(?<=[\s*]))\(?(\d\d?)[.)]\**(?= \S)")
_RANK = re.compile(r"#(\d\d?)\b|\b(\d\d?)(?:st|nd|rd|th)\b")
_DECREASE_BEFORE = re.compile(
    r"(?:\b(?:fell|fallen|dropped|declined|decreased|shrank|down|lost)(?: by)?"
    r"|\b(?:fall|drop|decline|decrease|loss|deficit|refund) of"
    r"|(?:^|[.;] )(?:total )?(?:refunds|losses) (?:total+(?:ed)?|came to|amounted to|were))"
    r"(?: about| roughly| around)? [*~]*\Z",
    re.I,
)
_DECREASE_AFTER = re.compile(r"\** (?:drop|decline|decrease|loss|lower|less|fewer|below)\b", re.I)
_P_COMPARISON = re.compile(r"\bp(?:[- ]value)?\** ?(<|>|(?:is )?below|(?:is )?above) ?\Z", re.I)
_LEVEL_BEFORE = re.compile(r"(?:\balpha|\u03b1) ?= ?\Z", re.I)
_LEVEL_AFTER = re.compile(r" (?:level|significance|confidence|CI)\b")
_LEVELS = [Decimal(level) for level in ("0.1", "0.05", "0.01", "0.001", "0.0001")]
_CLAUSE_END = re.compile(r"[,;.!?] ")
_RANKING = re.compile(
    r"\b(?:most|least|top|bottom|best|worst|led|leads?|leader|leading|peak\w*|first|second|third"
    r"|last|next|won|winner|\w+(?:gh|g|ll|w|ak|at)est)\b",
    re.I,
)
_P_VALUE = re.compile(r"(?<![a-z])p(?:[-_ ]?val(?:ue)?)?(?![a-z])", re.I)
_QUOTED = re.compile(r"""(?<!\w)(['"])(\w[^'"]{1,100})\1""")
_SIGNED = re.compile("growth|change|increase|gain", re.I)
_UNSIGNED = re.compile("abs|drop|decline|decrease|fall|loss|magnitude", re.I)


def find_number_idioms(text: str) -> set[Span]:
    """Return the spans in `text` of number words that count nothing, as in "two-sided"."""
    return {match.span(match.lastindex or 0) for match in _NUMBER_IDIOM.finditer(text)}


def find_ranks(text: str, max_rank: int, question: str) -> list[Span]:
    """Return the spans in `text` of list numbers, and ranks up to `max_rank` or in `question`."""
    question_ranks = (ORDINAL_DAYS.get(word) for word in re.findall("[a-z]+", question.lower()))
    allowed = {*range(1, max_rank + 1), *question_ranks}
    spans = [m.span() for m in _RANK.finditer(text) if int(m[1] or m[2]) in allowed]
    list_spans: list[Span] = []
    for match in _LIST_NUMBER.finditer(text):
        # A list starts a sentence or follows a colon. "It rose by 1. Then by 2. So" is not one.
        is_in_list = list_spans or text[: match.start()].rstrip(" *")[-1:] in ":."
        if is_in_list and int(match[1]) == len(list_spans) + 1:
            list_spans.append(match.span(1))
    return spans + (list_spans if len(list_spans) > 1 else [])


def is_significance_level(text: str, span: Span, fraction: Decimal) -> bool:
    """Whether `fraction`, at `span` in `text`, is a test's level, as in "95% confidence"."""
    is_conventional = fraction in _LEVELS or 1 - fraction in _LEVELS
    keyword = _LEVEL_BEFORE.search(text, 0, span[0]) or _LEVEL_AFTER.match(text, span[1])
    return is_conventional and keyword is not None


def _is_p_value_bound(text: str, span: Span, bound: Decimal, p: Decimal) -> bool:
    """Whether `text` correctly compares `p` with `bound` at `span`, as in "p < 0.05"."""
    match = _P_COMPARISON.search(text, 0, span[0])
    if match is None or bound not in _LEVELS:
        return False
    return p < bound if match[1].lower().endswith(("<", "below")) else p > bound


def is_ranked(text: str, span: Span) -> bool:
    """Whether the clause around `span` in `text` has a ranking word, such as "most"."""
    before, after = _CLAUSE_END.split(text[: span[0]])[-1], _CLAUSE_END.split(text[span[1] :])[0]
    return _RANKING.search(f"{before} {after}") is not None


def supports_figure(claim: Claim, figure: Figure, text: str, span: Span) -> bool:
    """Whether `claim` supports `figure`, which is at `span` in `text`."""
    stated = comparison.parse_figure(claim.value)
    if stated is None:
        # The year of a claimed date is verified with it.
        date = comparison.parse_date(claim.value)
        return date is not None and figure.value == date.year and not figure.is_percent
    if _is_p_value(claim) and not figure.is_percent:
        result = claim.recomputed and comparison.parse_figure(claim.recomputed.value)
        if _is_p_value_bound(text, span, figure.value, (result or stated).value):
            return True
    is_decrease = _DECREASE_BEFORE.search(text, 0, span[0]) or _DECREASE_AFTER.match(text, span[1])
    if figure.value > 0 and is_decrease:  # "fell by 5%" is a negative number
        if stated.value < 0:
            figure = figure._replace(value=-figure.value)
        elif _SIGNED.search(claim.name) and not _UNSIGNED.search(claim.name):
            # The verifier sees no sign, so it cannot detect an increase described as a decrease.
            return False
    if claim.recomputed:
        return comparison.matches_result(figure, claim.recomputed)
    # Until it is recomputed, its scale and its further digits are unknown.
    scales = (0, 2) if figure.is_percent and not stated.is_percent else (0,)
    return any(
        figure.is_rounding_of(stated.value.scaleb(power))
        or stated.is_rounding_of(figure.value.scaleb(-power))
        for power in scales
    )


def is_about(claim: Claim, subject: str | PartialDate, only_year: int | None) -> bool:
    """Whether `claim` is defined for the label or date `subject`, given the data's `only_year`."""
    if isinstance(subject, str):
        texts = [claim.definition, *([claim.recomputed.code] if claim.recomputed else [])]
        return all(is_named(subject, text) for text in texts)
    defined = {value for date in find_dates(claim.definition) for value in date.interpretations}
    return len(defined) == 1 and comparison.is_same_date(subject, defined.pop(), only_year)


def find_other_options(claim: Claim) -> set[str]:
    """Return the other quoted options of `claim`, as in `if(a > b, 'size', 'count')`."""
    texts = (claim.definition, claim.recomputed.code if claim.recomputed else "")
    options = {option.casefold() for text in texts for _, option in _QUOTED.findall(text)}
    claimed = comparison.format_label(claim.value).casefold()
    is_choice = claimed in options and not comparison.parse_boolean(claimed)
    return options - {claimed} if is_choice else set()


def _is_p_value(claim: Claim) -> bool:
    return _P_VALUE.search(claim.name) is not None or "p-value" in claim.definition.lower()


def is_statistical(claim: Claim) -> bool:
    """Whether `claim` is a p-value, or concerns confidence or significance."""
    return _is_p_value(claim) or bool(re.search("confidence|significan", claim.definition, re.I))
