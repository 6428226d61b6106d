"""The gate's sentences to a user about the writes that are not done as requested.

They are built from typed fields only. `CallRecord.reason` is never used, because it is written for
the model and may quote a service.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from handrail.exact_json import format_value, is_number
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.policy.names import ESCALATE
from handrail.policy.policy import Policy

MAX_DESCRIBED_WRITES = 10
MAX_DETAILS = 3
_MAX_NUMBER_LENGTH = 20
_MAX_USER_WORD_LENGTH = 64
# Too short to hold a statement. Of a longer identifier, only the suffix is shown.
_MAX_IDENTIFIER_LENGTH = 8
_SUFFIX_LENGTH = 4

_PREDICATES = {
    Status.DONE: "was carried out",
    Status.DENIED: "could not be accepted, {outcome_clause}",
    Status.PENDING: "is waiting for {consents} and has not been carried out yet",
    Status.APPROVED: "has been accepted but has not been carried out yet",
    Status.RUNNING: "is in progress, and its outcome is not known yet",
    Status.REJECTED: "was rejected, {outcome_clause}",
    Status.EXPIRED: "expired while it was waiting, {outcome_clause}",
    Status.FAILED: "failed, {outcome_clause}",
    Status.UNKNOWN: "may or may not have been carried out, so please do not repeat it until it "
    "has been checked",
}
_REVISED_PREDICATE = "was carried out as revised during review"
_UNKNOWN_CONSEQUENCE = (
    "but an earlier, identical or related request may have been carried out, so please do not "
    "repeat it until that has been checked"
)
_CONSENTS = {"confirmation": "your confirmation", "approval": "approval"}
_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}

_NAME_SEPARATOR = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])")
_IDENTIFIER = re.compile(r"(?=\D*\d)[A-Za-z0-9_-]+", re.ASCII)
_USER_WORD = re.compile(r"\w(?:[\w@.+-]|(?<=\d),(?=\d{3}))*(?<=\w)", re.ASCII)
_DECIMAL = re.compile(r"\d[\d,]*(\.\d+)?", re.ASCII)

# A parameter's name, its value, and whether the policy lists that value in an `enum`.
_Argument = tuple[str, Any, bool]


def append_gate_text(text: str, gate_text: str) -> str:
    """Return `text` with `gate_text` as its last paragraph. Either may be empty."""
    return "\n\n".join(filter(None, (text, gate_text)))


def is_done_as_requested(record: CallRecord) -> bool:
    """Return whether `record` is `done` and was not revised while it was held."""
    return record.status is Status.DONE and not record.has_changed_while_held


def build_gate_text(
    records: Sequence[CallRecord],
    policy: Policy,
    user_texts: Iterable[str],
    repeated_statuses: Mapping[str, Status] | None = None,
) -> str:
    """Describe the writes among `records` in one line, or return "" if all are done as requested.

    Done writes are described too, and first, so that a denied attempt is not mistaken for the
    outcome of a successful one. `user_texts` are the user's own messages. `repeated_statuses`
    has, by call id, the status of each call that one of `records` repeats. `policy` declares them.
    """
    writes = [record for record in records if _is_reportable(record)]
    if all(map(is_done_as_requested, writes)):
        return ""
    writes.sort(key=lambda record: record.created_at)
    declared = [record for record in writes if record.is_declared]
    subjects = _build_subjects(declared, policy, _extract_user_values(user_texts))
    statuses = repeated_statuses or {}
    sentences = [
        *_describe_writes([r for r in declared if is_done_as_requested(r)], subjects, statuses),
        *_describe_writes([r for r in declared if not is_done_as_requested(r)], subjects, statuses),
    ]
    if undeclared_count := len(writes) - len(declared):
        sentences.append(_describe_undeclared(undeclared_count))
    return " ".join(sentences)


def _describe_writes(
    records: Sequence[CallRecord], subjects: dict[str, str], statuses: Mapping[str, Status]
) -> Iterator[str]:
    """Yield a sentence for each of the first `MAX_DESCRIBED_WRITES`, and counts for the rest."""
    predicates = [_format_predicate(record, statuses) for record in records]
    for record, predicate in zip(records[:MAX_DESCRIBED_WRITES], predicates, strict=False):
        is_held_repeat = record.status is Status.PENDING and record.repeat.is_repeat
        repeat_note = ", which repeats an earlier one," if is_held_repeat else ""
        yield f"{subjects[record.id]}{repeat_note} {predicate}."
    for predicate, count in Counter(predicates[MAX_DESCRIBED_WRITES:]).items():
        subject = "One more request" if count == 1 else f"Each of {count} more requests"
        yield f"{subject} {predicate}."


def _is_reportable(record: CallRecord) -> bool:
    """A successful escalation is reported by the reply's status."""
    if record.action == ESCALATE:
        return record.status is not Status.DONE
    return record.effect == "write"


def _describe_undeclared(count: int) -> str:
    """The name and the arguments of an undeclared action are the model's text, so omit both."""
    if count == 1:
        return "The assistant tried an action that is not available, so it was not carried out."
    return f"The assistant tried {count} actions that are not available, so none was carried out."


def _format_predicate(record: CallRecord, statuses: Mapping[str, Status]) -> str:
    if _is_done_as_revised(record):
        return _REVISED_PREDICATE
    consents = " and for ".join(_CONSENTS[name] for name in record.missing_consents)
    return _PREDICATES[record.status].format(
        consents=consents or "approval", outcome_clause=_format_outcome_clause(record, statuses)
    )


def _format_outcome_clause(record: CallRecord, statuses: Mapping[str, Status]) -> str:
    """For a write with no effect of its own. A write that it repeats may have had that effect."""
    earlier = {statuses.get(call_id) for call_id in record.repeat.repeated_ids}
    if Status.DONE in earlier:
        return "but an earlier, identical request was carried out"
    is_blocked = record.code is ReasonCode.BLOCKED_BY_UNKNOWN_WRITE
    if is_blocked or earlier & {Status.UNKNOWN, Status.RUNNING}:
        return _UNKNOWN_CONSEQUENCE
    return "so it was not carried out"


def _is_done_as_revised(record: CallRecord) -> bool:
    return record.status is Status.DONE and record.has_changed_while_held


def _build_subjects(
    records: Sequence[CallRecord], policy: Policy, user_values: set[str | Decimal]
) -> dict[str, str]:
    """Map each call id to a noun phrase that no other call in `records` has."""
    groups: defaultdict[str, list[CallRecord]] = defaultdict(list)
    for record in records:
        groups[_format_name(record.action)].append(record)
    subjects = {}
    for name, group in groups.items():
        arguments = [list(_iterate_arguments(record, policy)) for record in group]
        counts = Counter(argument for scalars in arguments for argument in scalars)
        varying_names = {argument[0] for argument, count in counts.items() if count < len(group)}
        details = [
            _format_details(scalars, varying_names, user_values, _is_done_as_revised(record))
            for record, scalars in zip(group, arguments, strict=True)
        ]
        is_ambiguous = len(set(details)) < len(details)
        for index, record in enumerate(group):
            ordinal = f"{_format_ordinal(index + 1)} " if is_ambiguous else ""
            subjects[record.id] = f'The {ordinal}"{name}" request{details[index]}'
    return subjects


def _format_ordinal(number: int) -> str:
    suffix = "th" if 11 <= number % 100 <= 13 else _ORDINAL_SUFFIXES.get(number % 10, "th")
    return f"{number}{suffix}"


def _format_details(
    arguments: Sequence[_Argument],
    varying_names: set[str],
    user_values: set[str | Decimal],
    is_revised: bool,
) -> str:
    """Format up to `MAX_DETAILS` of `arguments`. Those in `varying_names` have priority.

    With `is_revised` there is no limit, because any argument may be the one that changed.
    """
    details = {}
    for name, value, is_enumerated in arguments:
        varies = is_revised or name in varying_names
        text = format_value(value) if is_enumerated else _redact_value(value, varies, user_values)
        if text:
            details[name] = f"{_format_name(name)} {text}"
    selected = sorted(details, key=lambda name: name not in varying_names)[:MAX_DETAILS]
    texts = [text for name, text in details.items() if is_revised or name in selected]
    return f" ({', '.join(texts)})" if texts else ""


def _iterate_arguments(record: CallRecord, policy: Policy) -> Iterator[_Argument]:
    """Yield each declared, non-sensitive argument that is a string or a number."""
    action, arguments = policy.actions.get(record.action), record.intended_args
    if action is None or not isinstance(arguments, dict):
        return
    masked_arguments, _ = action.parameters.mask_arguments(arguments)
    for name, schema in action.parameters.schema["properties"].items():
        value = arguments.get(name)
        is_scalar = isinstance(value, str) or is_number(value)
        if not is_scalar or format_value(value) in record.masking.own_values:
            continue
        if isinstance(masked_arguments, dict) and masked_arguments.get(name) == value:
            yield name, value, isinstance(schema, dict) and value in schema.get("enum", ())


def _redact_value(value: Any, varies: bool, user_values: set[str | Decimal]) -> str | None:
    """Return `value` in a form that cannot carry a statement, or None to omit it."""
    text = format_value(value)
    if is_number(value):
        # A number that the user didn't write may be in another unit, such as cents.
        is_useful = varies or value in user_values
        return text if is_useful and len(text) <= _MAX_NUMBER_LENGTH else None
    if text in user_values:
        return text
    if not _IDENTIFIER.fullmatch(text):
        return None
    return text if len(text) <= _MAX_IDENTIFIER_LENGTH else f"ending in {text[-_SUFFIX_LENGTH:]}"


def _extract_user_values(user_texts: Iterable[str]) -> set[str | Decimal]:
    """Return the numbers, identifiers and email addresses in `user_texts`."""
    values: set[str | Decimal] = set()
    for word in {word for text in user_texts for word in _USER_WORD.findall(text)}:
        if len(word) > _MAX_USER_WORD_LENGTH:
            continue
        if _DECIMAL.fullmatch(word):
            values.add(Decimal(word.replace(",", "")))
        if "@" in word or any(character.isdigit() for character in word):
            values.add(word)
    return values


def _format_name(name: str) -> str:
    """Turn `create_credit` or `createCredit` into `create credit`."""
    return _NAME_SEPARATOR.sub(" ", name).strip().lower() or name
