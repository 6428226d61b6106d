"""Validates a report's names, answer text and handling of anomalies. It compares no values."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from handrail.analysis.dataset import is_named
from handrail.analysis.result import CellRecord
from handrail.analysis.tables import Oddity
from handrail.analysis.verification import comparison, redaction, support
from handrail.analysis.verification.mentions import Mention, ParsedReport

_NAME = re.compile(r"[^\W_][\w .%()/'-]*")
# For each kind of anomaly, the word stems that address it anywhere in a report.
_ANOMALY_STEMS = {
    "negative": "negativ|refund|positive|below zero|< ?0|> ?0|returns|returned|credit|chargeback"
    "|revers|signed|loss|debit",
    "nulls": "null|missing|blank|empty|nan\\b|n/a|absent|unknown|without|no value|incomplete",
    "duplicates": "duplicat|dedup|repeat|identical|twice",
    "case_variants": "case|capital|spell|upper|lower|variant",
    "errors": "error|#n/a|#div|#ref|#value|null|missing",
    "mixed": "mixed|text|non-numeric|pars|convert|cast",
    "garbled": "garbl|encod|character|spell",
    "infinite": "infinit|inf\\b",
    "merged_cells": "merg",
    "short_years": "year|century",
    "time_zone": "zone|utc|offset|local time",
    "hidden_rows": "hidden",
    "totals_mismatch": "total",
    "total_labels": "total",
    "second_table": "table|header|blank",
}
# These count only in a judgment. An answer may say "net" just because the question did.
_JUDGMENT_STEMS = {"negative": r"net\b|netted|gross|minus|subtract|deduct|all rows|every row"}
_CHART_KEYWORD = re.compile(
    r"\b(?:chart|plot|graph|visuali[sz]|trend|over time|compar|versus|vs\b|month by month)", re.I
)
_YES_OR_NO = re.compile(r"\W*(yes|no)(?:$|\s*[^\w\s])", re.I)
# Markdown shows `**E**ast` and `E&#97;st` as East.
_INLINE_MARKUP = re.compile(r"[A-Za-z](?:[*`]+|~~)[A-Za-z]|&#\w+;")


def validate_report(parsed: ParsedReport, cells: list[CellRecord]) -> list[str]:
    """Return the problems that reject `parsed`, given the analyst's `cells`."""
    report = parsed.report
    if not report.claims:
        return ["A report needs at least one claim."]
    names = [claim.name for claim in report.claims]
    problems = [
        f"The claim name {name!r} is duplicated or invalid. Use letters, digits and _."
        for name in dict.fromkeys(names)
        if names.count(name) > 1 or not _NAME.fullmatch(name)
    ]
    problems += [
        f"The claim {claim.name} needs a value and a definition."
        for claim in report.claims
        if claim.value == "" or not claim.definition
    ]
    if problems:
        return problems
    problems = check_answer(parsed) + redaction.find_leaks(parsed)
    return problems + check_column_anomalies(parsed, [cell.code for cell in cells])


def check_column_anomalies(parsed: ParsedReport, code: list[str]) -> list[str]:
    """Return the anomalies that `parsed` ignores, in columns that its definitions or `code` use."""
    usage = "\n".join([*code, *(f"{c.name} {c.definition}" for c in parsed.report.claims)])
    return [
        f"The report does not address this: {oddity.text} "
        f'Add a judgment on how you handled it, with the word "{_get_keyword(oddity)}".'
        for oddity in _find_unaddressed(parsed)
        if oddity.column is not None and is_named(oddity.column, usage)
    ]


def collect_warnings(parsed: ParsedReport, cells: list[CellRecord]) -> list[str]:
    """Return the problems in `parsed` and `cells` that reject a report once, and then only warn."""
    problems = [
        f"The report does not address this: {oddity.text}"
        for oddity in _find_unaddressed(parsed)
        if oddity.column is None
    ]
    if _CHART_KEYWORD.search(parsed.question) and not any(cell.charts for cell in cells):
        problems.append("A trend or a comparison needs a chart, and none was drawn.")
    return problems


def _find_unaddressed(parsed: ParsedReport) -> Iterator[Oddity]:
    report = parsed.report
    judgments = "\n".join(report.judgments)
    text = "\n".join([judgments, report.answer, *(claim.definition for claim in report.claims)])
    for table in parsed.dataset.tables:
        for oddity in table.oddities:
            stems = "|".join(filter(None, [_get_keyword(oddity), _ANOMALY_STEMS.get(oddity.kind)]))
            is_in_judgment = _has_stem(_JUDGMENT_STEMS.get(oddity.kind), judgments)
            if not (is_in_judgment or _has_stem(stems, text)):
                yield oddity


def _has_stem(stems: str | None, text: str) -> bool:
    return stems is not None and re.search(rf"(?<![a-z])(?:{stems})", text, re.I) is not None


def _get_keyword(oddity: Oddity) -> str:
    return oddity.kind.replace("_", " ")


def check_answer(parsed: ParsedReport) -> list[str]:
    """Return the problems in the answer of `parsed` that remain even if every claim is correct."""
    answer, claims = parsed.report.answer, parsed.report.claims
    mentions = parsed.find_mentions(answer)
    stated = {name for mention in mentions for name in mention.claims}
    unsupported = [
        answer[mention.start : mention.end]
        for index, mention in enumerate(mentions)
        if not (mention.claims or mention.is_exempt or _is_subject(parsed, mentions, index))
    ]
    problems = []
    if unsupported:
        problems.append(
            f"The answer says {', '.join(dict.fromkeys(unsupported))}, which is neither a claim's "
            "value, with its sign and enough digits, nor from the question. Claim or remove it."
        )
    if confusable := _find_confusable_word(answer, (parsed.question, *parsed.labels)):
        problems.append(f"The answer has hidden or look-alike characters: {confusable!a}.")
    labelled = [claim.name for claim in claims if parsed.is_data_label(claim)]
    problems += [
        f"The answer names an option other than the value of {claim.name}."
        for claim in claims
        if claim.name not in stated
        and any(is_named(option, answer) for option in support.find_other_options(claim))
    ]
    if claims and not stated:
        problems.append("The answer states no claim's value. Include the result.")
    elif labelled and stated.isdisjoint(labelled):
        problems.append(f"The answer doesn't state the value of {' or '.join(labelled)}.")
    for claim in (claim for claim in claims if claim.name in stated and parsed.split_claim(claim)):
        mentioned = [answer[m.start : m.end].casefold() for m in mentions if claim.name in m.claims]
        items = [item.casefold() for item in parsed.split_claim(claim)]
        if [*dict.fromkeys(mentioned)] not in (items, [claim.value.casefold()]):
            problems.append(f"The answer must give all of {claim.name}, in its order.")
    return problems + _check_boolean_answer(parsed, mentions)


def _is_subject(parsed: ParsedReport, mentions: list[Mention], index: int) -> bool:
    """Detect East in "East: 410", where 410 is a claim that is defined and recomputed for East."""
    answer, mention = parsed.report.answer, mentions[index]
    substring = answer[mention.start : mention.end]
    is_label = mention.kind == "label" and parsed.labels.count_spellings(substring)
    date = None if is_label else comparison.parse_date(substring)
    if not (is_label or date) or support.is_ranked(answer, (mention.start, mention.end)):
        return False
    following = next((m for m in mentions[index + 1 :] if m.claims or not m.is_exempt), None)
    if following is None or following.kind != "figure":
        return False
    claims = (claim for claim in parsed.report.claims if claim.name in following.claims)
    return any(support.is_about(c, date or substring, parsed.dataset.only_year) for c in claims)


def _check_boolean_answer(parsed: ParsedReport, mentions: list[Mention]) -> list[str]:
    match = _YES_OR_NO.match(parsed.report.answer)
    if match is None:
        return []
    booleans = {comparison.parse_boolean(claim.value) for claim in parsed.report.claims} - {None}
    figures = [mention for mention in mentions if mention.kind == "figure"]
    has_only_unclaimed = bool(figures) and not any(mention.claims for mention in figures)
    if match[1].lower() in booleans or not (booleans or has_only_unclaimed):
        return []
    return [f"No claim supports the answer's {match[1]!r}. Add a claim for it or for the number."]


def _find_confusable_word(text: str, trusted_texts: Iterable[str]) -> str | None:
    """Return a word of `text` that could evade label matching, unless `trusted_texts` has it."""
    known = {word for trusted in trusted_texts for word in trusted.split()}
    for word in text.split():
        scripts = {unicodedata.name(c, "?").split()[0] for c in word if c.isalpha()}
        is_mixed = "LATIN" in scripts and not scripts.isdisjoint({"CYRILLIC", "GREEK"})
        is_styled = any(map(_is_styled_latin, word)) or _INLINE_MARKUP.search(word)
        is_hidden = not word.isprintable() or any(map(_is_invisible_mark, word))
        if (is_mixed or is_styled or is_hidden) and word.strip(".,;:!?") not in known:
            return word
    return None


def _is_styled_latin(letter: str) -> bool:
    is_other_letter = letter.isalpha() and not letter.isascii()
    return is_other_letter and unicodedata.normalize("NFKC", letter).isascii()


def _is_invisible_mark(character: str) -> bool:
    name = unicodedata.name(character, "")
    return any(word in name for word in ("VARIATION SELECTOR", "GRAPHEME JOINER", "FILLER"))
