"""Hides claimed values from the verifier, and recomputed values from the analyst."""

import re
from dataclasses import dataclass
from decimal import Decimal

from handrail.analysis.result import Claim
from handrail.analysis.verification import comparison
from handrail.analysis.verification.comparison import Figure
from handrail.analysis.verification.mentions import Mention, ParsedReport
from handrail.exact_json import is_number
from handrail.text.numbers import find_numerals

# A definition needs these for its own arithmetic, as in "above 0" and "times 100".
_ARITHMETIC = (0, 1, 100)
_RELATIVE_TOLERANCE = Decimal("0.001")
_IDENTIFYING_DIGITS = 5
_CHOICE_WORD = re.compile(
    r"\b(?:or|else|otherwise|whichever|whether|between|larger|greater|versus|vs)\b|/", re.I
)


@dataclass(frozen=True)
class RedactedClaim:
    """A claim as the verifier sees it."""

    # The claim's name, unless that holds another claim's value, as north_revenue does.
    alias: str
    definition: str
    value_format: str


@dataclass(frozen=True)
class RedactedReport:
    """The masked answer, and the redacted claims by their original names."""

    answer: str
    claims: dict[str, RedactedClaim]


def find_leaks(parsed: ParsedReport) -> list[str]:
    """Return a problem for each name or definition in `parsed` that reveals an unmaskable value."""
    problems = []
    for claim in parsed.report.claims:
        text = f"{claim.name.replace('_', ' ')}; {claim.definition}"
        leaked = [
            other.name
            for other in parsed.report.claims
            if _has_number(text, other, other is claim, parsed.question)
        ]
        is_label = comparison.parse_month_number(claim) or not comparison.parse_figure(claim.value)
        if is_label and _has_own_label(text, claim, parsed):
            leaked.append(claim.name)
        if leaked:
            problems.append(
                f"The name or definition of {claim.name} reveals the value of {leaked[0]}. "
                "Describe the computation without its result."
            )
    return problems


def redact_report(parsed: ParsedReport) -> RedactedReport:
    """Return `parsed` with each claimed value replaced by a `{name}` placeholder."""
    claims = parsed.report.claims
    secret_names = {
        claim.name
        for claim in claims
        if parsed.is_data_label(claim) and not _mentions_claim(claim.definition, claim, parsed)
    }

    def find_secrets(text: str) -> list[Mention]:
        labels = (m for m in parsed.find_mentions(text) if m.kind != "figure" and not m.is_exempt)
        return [mention for mention in labels if secret_names & {*mention.claims}]

    aliases: dict[str, str] = {}
    for claim in claims:
        alias, spaced = claim.name, claim.name.replace("_", " ")
        for mention in reversed(find_secrets(spaced)):
            alias = alias[: mention.start] + mention.claims[0] + alias[mention.end :]
        while alias != claim.name and alias in {*aliases.values(), *(c.name for c in claims)}:
            alias += "_"
        aliases[claim.name] = alias
    answer = parsed.report.answer
    claimed = [mention for mention in parsed.find_mentions(answer) if mention.claims]
    redacted = RedactedReport(_mask_mentions(answer, claimed, aliases), {})
    for claim in claims:
        definition = _mask_mentions(claim.definition, find_secrets(claim.definition), aliases)
        value_format = _describe_format(claim, parsed)
        redacted.claims[claim.name] = RedactedClaim(aliases[claim.name], definition, value_format)
    return redacted


def redact_results(text: str, claims: list[Claim]) -> str:
    """Return the verifier's `text` with the recomputed values of `claims` withheld."""
    results = [claim.recomputed.value for claim in claims if claim.recomputed]
    numbers = [Decimal(result) for result in results if is_number(result)]
    for numeral in reversed(find_numerals(text)):
        if any(_is_near(Figure.from_numeral(numeral), number) for number in numbers):
            text = f"{text[: numeral.span[0]]}[withheld]{text[numeral.span[1] :]}"
    labels = [r for r in results if isinstance(r, str) and not comparison.parse_boolean(r)]
    items = [item for label in labels for item in comparison.split_labels(label)]
    for label in filter(None, labels + items):
        text = re.sub(rf"(?<!\w){re.escape(label)}(?!\w)", "[withheld]", text, flags=re.I)
    return text


def _mask_mentions(text: str, mentions: list[Mention], aliases: dict[str, str]) -> str:
    for mention in reversed(mentions):
        names = " or ".join(aliases[name] for name in mention.claims)
        unit = "%" if mention.is_percent else ""
        text = f"{text[: mention.start]}{{{names}}}{unit}{text[mention.end :]}"
    return text


def _describe_format(claim: Claim, parsed: ParsedReport) -> str:
    if parsed.split_claim(claim):
        return "labels joined by commas"
    if figure := comparison.parse_figure(claim.value):
        return "a percentage: multiply a fraction by 100" if figure.is_percent else "a number"
    return "true or false" if comparison.parse_boolean(claim.value) else "a label"


def _has_number(text: str, claim: Claim, is_own: bool, question: str) -> bool:
    stated = comparison.parse_figure(claim.value)
    if stated is None:
        return False
    digits = "".join(map(str, stated.value.normalize().as_tuple().digits))
    text_digits = re.sub(r"\D", "", text)
    if len(digits) >= _IDENTIFYING_DIGITS and digits[:_IDENTIFYING_DIGITS] in text_digits:
        return True
    # As in "the top 3" and "in 2025".
    parameters = {n.text for n in find_numerals(question) if len(n.text) < 5 and n.text.isdecimal()}
    for numeral in find_numerals(text):
        figure = Figure.from_numeral(numeral)
        # Another claim may be 3 by coincidence.
        is_small_unrelated_number = not is_own and figure.digits < 3 and abs(figure.value) < 1000
        is_exempt = numeral.in_identifier or numeral.text in parameters or is_small_unrelated_number
        if not is_exempt and _is_near(figure, stated.value):
            return True
    return False


def _is_near(figure: Figure, number: Decimal) -> bool:
    if figure.value in _ARITHMETIC:
        return False
    figure, number = figure._replace(value=abs(figure.value)), abs(number)
    scales = (number, number * 100, number / 100) if figure.digits > 2 else (number,)
    return any(
        figure.is_rounding_of(scaled) or abs(figure.value - scaled) <= scaled * _RELATIVE_TOLERANCE
        for scaled in (*scales, *([number * 100] if figure.is_percent else []))
    )


def _mentions_claim(text: str, claim: Claim, parsed: ParsedReport) -> bool:
    return any(claim.name in m.claims and m.kind != "figure" for m in parsed.find_mentions(text))


def _has_own_label(text: str, claim: Claim, parsed: ParsedReport) -> bool:
    """Whether `text` reveals the label of `claim`, other than as one option of a choice."""
    letters = [letter for letter in comparison.format_label(claim.value) if letter.isalpha()]
    if len(letters) > 2 and re.search(r"\b" + r"\W{1,3}".join(letters) + r"\b", text, re.I):
        return True
    if comparison.parse_boolean(claim.value) or not _mentions_claim(text, claim, parsed):
        return False
    others = [
        mention
        for mention in parsed.find_mentions(claim.definition)
        if mention.kind in ("label", "date") and claim.name not in mention.claims
    ]
    has_options = bool(others) or not parsed.is_data_value(claim)
    return not (has_options and _CHOICE_WORD.search(claim.definition))
