"""Interpreting a response: whether it is a success and complete, and what the requester gets."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from handrail.escaping import abbreviate_text
from handrail.exact_json import format_value, is_number, loads
from handrail.executors.mcp.results import RAW_CONTENT_KEY
from handrail.executors.protocol import Outcome
from handrail.gate.decision import check_rules
from handrail.gate.transitions import MAY_HAVE_HAPPENED
from handrail.gate.types import CallResult, Denial
from handrail.ledger.db.database import to_datetime
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.policy.actions import Action, Fact, OutcomeConditions
from handrail.policy.errors import EvaluationError
from handrail.policy.expressions.evaluator import Expression, Names
from handrail.policy.expressions.field_paths import FieldPath, overlaps_any
from handrail.policy.policy import Policy

MAX_EXPLANATION_LENGTH = 1000
MAX_DETAIL_LENGTH = 20_000

_PUNCTUATION = re.compile("[^a-z0-9]")
# The patterns match keys as `_fold_key` spells them. First, the markers of an error.
_ERROR_KEY = re.compile(r"(is|has)?errors?|error(code|message|messages)|\w*usererrors")
_SUCCESS_KEY = re.compile(r"ok|(is)?success(ful)?|succeeded")
_STATUS_KEY = re.compile(r"status(code)?|state|result|outcome")
# Each with the stem of the verb, since `decline_invitation` is meant to end as "declined".
_FAILED_STATUSES = {
    **dict.fromkeys(("fail", "failed", "failure"), "fail"),
    **dict.fromkeys(("error", "errored"), "error"),
    "declined": "declin",
    "rejected": "reject",
    "refused": "refus",
    "denied": "deny",
}
# Beside an `id`, these still hold the response itself, as in JSON-RPC and JSON:API.
_WRAPPER_KEYS = {"result", "data", "attributes", "response"}
_FIELD_IN_TEXT = re.compile(r'"(\w{1,40})"\s*:\s*(?=[\[{\s]{0,9}("[^"\\]{0,200}"|[\w.]{1,20}))')
_GRAPHQL_KEYS = {"data", "errors", "extensions"}

# The parts of an error that its requester may see.
_ERROR_CONTAINER_KEY = re.compile(r"\w*errors?|(error|failure)(code|messages?|description|reason)")
_MESSAGE_KEY = re.compile(r"messages?|msg|detail|title|(decline)?code|reason|loc|base")

# The markers of a list that has more pages.
_MORE_FLAG = re.compile(
    r"has(more|next)\w*|(more|next)((pages?|results|items|records|data|rows)\w*)?"
    r"|(is)?truncated|incompleteresults"
)
_LAST_FLAG = re.compile(r"(is)?last(page)?|endofstream")
_CURSOR = re.compile(
    r"(odata)?next(page|records)?(cursor|token|link|ur[li]|offset|marker|start|continuationtoken)?"
    r"|(after)?cursor|continuation(token)?|lastevaluatedkey"
)
_TOTAL_COUNT = re.compile(r"total(count|size|results|records|elements|entries)|odatacount")
_PAGE_COUNT = re.compile(r"totalpages|pagecount|pages|lastpage")
_PAGE_NUMBER = ("page", "currentpage", "pagenumber")
# Beside one of these, a bare `total` or `count` counts rows, and is not a sum of money.
_LISTING_KEYS = {
    *(*_PAGE_NUMBER, "offset", "limit", "perpage", "pagesize", "startat", "maxresults"),
    *("data", "results", "records", "rows", "meta", "pagination", "paging"),
}
# In a record these may be ordinary fields, unless they hold a URL with a query.
_COMMON_WORDS = {"next", "more", "last", "cursor", "truncated", "pages"}


def interpret_outcome(action: Action, outcome: Outcome, names: Names) -> Outcome:
    """Apply the conditions of `action`, or else the conventional error markers, to `outcome`.

    `names` are those that the conditions may use, less `result`. Only a `done` outcome changes.
    """
    if outcome.status != "done" or action.effect == "cell":
        return outcome
    if action.outcome:
        decided = _apply_conditions(action.outcome, outcome, {**names, "result": outcome.result})
        if decided:
            return decided
    if action.is_write:
        return _check_write_markers(action, outcome, names["args"])
    return _check_read_markers(outcome) if action.route else outcome


def _apply_conditions(
    conditions: OutcomeConditions, outcome: Outcome, names: Names
) -> Outcome | None:
    """None if there is only a `failed_if`, and it is false."""
    if outcome.reason:
        # The result could not be read, so no condition can be trusted.
        return replace(outcome, status="unknown")
    is_done = _test_condition(conditions.done_if, names)
    is_failed = _test_condition(conditions.failed_if, names)
    if is_done and not is_failed:
        return outcome
    if conditions.done_if is None and is_failed is False:
        return None
    if is_failed and not is_done:
        reason = "The response reports a failure"
        return Outcome("failed", reason=reason, explanation=outcome.result)
    matched = "both `done_if` and" if is_done else "neither `done_if` nor"
    reason = f"The response meets {matched} `failed_if` of the action's `outcome`"
    return Outcome("unknown", reason=reason, explanation=outcome.result)


def _test_condition(condition: Expression | None, names: Names) -> bool | None:
    """None if there is no answer. A success and a failure seldom have the same fields."""
    try:
        return condition.is_true(names) if condition else None
    except EvaluationError:
        return None


def _check_write_markers(action: Action, outcome: Outcome, args: Any) -> Outcome:
    # An unreadable response has no result, and its text is its explanation.
    body = outcome.explanation or outcome.result
    fields = _scan_fields(body) if outcome.explanation else _walk_envelopes(body)
    for key, value in fields:
        marker = _describe_marker(_fold_key(key), value)
        if marker and not _was_requested(action.name, args, key, value):
            reason = f"The response has {marker}, and no `outcome` in the policy interprets that"
            return Outcome("unknown", reason=reason, explanation=body)
    return outcome


def _was_requested(action_name: str, args: Any, key: str, value: Any) -> bool:
    """Whether a field only echoes the call, as for `set_state(state="failed")` or `mark_failed`."""
    if not isinstance(value, str):
        return False
    name, text, is_status = _fold_key(action_name), value.lower(), _is_status_key(key)
    if is_status and (name.startswith(_FAILED_STATUSES.get(text, " ")) or name.endswith(text)):
        return True
    return any(
        isinstance(item, str)
        and item.lower() == text
        and (_fold_key(own_key) == _fold_key(key) or (is_status and _is_status_key(own_key)))
        for own_key, item in _walk_envelopes(args)
    )


def _is_status_key(key: str) -> bool:
    return _STATUS_KEY.fullmatch(_fold_key(key).removeprefix("new")) is not None


def _check_read_markers(outcome: Outcome) -> Outcome:
    """A read may rightly return a record that failed, so only an error's own envelope counts."""
    body = outcome.result
    if isinstance(body, dict):
        is_graphql_error = body.get("errors") and body.keys() - {RAW_CONTENT_KEY} <= _GRAPHQL_KEYS
        if is_graphql_error or (body.get("ok") is False and body.get("error")):
            return Outcome("unknown", reason="The response reports an error", explanation=body)
    return outcome


def _walk_envelopes(value: Any, is_embedded: bool = False) -> Iterator[tuple[str, Any]]:
    """The fields of the response's wrappers, and of the outermost records (those with an `id`).

    What a record embeds describes other things, such as a customer's last failed payment.
    """
    if isinstance(value, str) and value.lstrip().startswith("{") and not is_embedded:
        # A tool or a function may pass its own service's response on as text.
        with suppress(ValueError):
            value = loads(value)
    if isinstance(value, list):
        for item in value:
            yield from _walk_envelopes(item, is_embedded)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not is_embedded or key.lower().endswith("usererrors"):
                yield key, item
            if key in _WRAPPER_KEYS:
                yield from _walk_envelopes(item, is_embedded)
            elif isinstance(item, dict | list) and key != RAW_CONTENT_KEY:
                yield from _walk_envelopes(item, is_embedded or "id" in value)


def _scan_fields(text: str) -> Iterator[tuple[str, Any]]:
    """The fields in the start of a JSON text that is cut off, each with its first scalar."""
    for key, scalar in _FIELD_IN_TEXT.findall(text):
        with suppress(ValueError):
            yield key, loads(scalar)


def _describe_marker(key: str, value: Any) -> str | None:
    """The marker in our own words, which hold no text of the service's."""
    if _ERROR_KEY.fullmatch(key):
        plural = "`userErrors`" if key.endswith("usererrors") else "`errors`"
        return (plural if key.endswith("s") else "`error`") if _has_content(value) else None
    if _SUCCESS_KEY.fullmatch(key):
        return f"`{key}: false`" if value in (False, "false") else None
    if not _STATUS_KEY.fullmatch(key) or isinstance(value, dict | list):
        return None
    status = format_value(value).lower()
    is_http_error = key.startswith("status") and is_number(value) and 400 <= value < 600
    return f"`{key}: {status}`" if is_http_error or status in _FAILED_STATUSES else None


def _has_content(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_content, value.values()))
    return bool(value) and value != "0"


def check_fact(action: Action, fact: Fact, outcome: Outcome) -> None:
    """Raise `Denial` if the `outcome` of reading a `fact` of `action` is missing or incomplete."""
    rule = f"fact: {fact.name}"
    if outcome.status != "done" or outcome.result is None:
        # The explanation stays out of the reason: this actor may not be allowed that read.
        cause = outcome.reason or "Nothing was found"
        reason = f"`{fact.name}` could not be fetched by `{fact.action}`. {cause}."
        is_outage = outcome.status == "unknown" or outcome.is_transient
        code = ReasonCode.FACT_UNAVAILABLE if is_outage else ReasonCode.FACT_FAILED
        raise Denial(code, rule, reason, format_detail(outcome), outcome.retry_after)
    if action.spec.facts[fact.name].allow_partial:
        return
    markers = (
        key
        for path, key in _find_partial_lists(outcome.result)
        if not path or overlaps_any(path, action.find_read_paths(fact.name))
    )
    if marker := outcome.next_page_marker or next(markers, None):
        raise Denial(
            ReasonCode.FACT_INCOMPLETE,
            rule,
            f"`{fact.name}` is incomplete: `{fact.action}` returned one page, and its `{marker}` "
            "says that there are more.",
            "Request a larger page, or use a read that returns the total.",
        )


def _find_partial_lists(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """The path of each object in `value` that says that its list has more rows, and the key."""
    if isinstance(value, list):
        for item in value:
            yield from _find_partial_lists(item, path)
    elif isinstance(value, dict):
        if key := _find_page_marker(value, is_root=not path):
            yield path, key
        for name, item in value.items():
            if isinstance(item, dict | list) and name != RAW_CONTENT_KEY:
                yield from _find_partial_lists(item, (*path, name))


def _find_page_marker(page: dict[str, Any], is_root: bool) -> str | None:
    row_counts = [len(item) for item in page.values() if isinstance(item, list)]
    if not (row_counts or is_root):
        return None
    fields = {_fold_key(key): (key, item) for key, item in _walk_metadata(page)}
    if "id" in page:
        fields = {
            name: (key, item)
            for name, (key, item) in fields.items()
            if name not in _COMMON_WORDS or (isinstance(item, str) and "=" in item)
        }
    flags = {
        key: (item in (True, "true")) is bool(_MORE_FLAG.fullmatch(name))
        for name, (key, item) in fields.items()
        if (item in ("true", "false", 0, 1) if name.startswith("has") else isinstance(item, bool))
        and (_MORE_FLAG.fullmatch(name) or (row_counts and _LAST_FLAG.fullmatch(name)))
    }
    if flags:
        # A flag outranks a cursor, which some services also send with their last page.
        return next((key for key, has_more in flags.items() if has_more), None)
    if not (row_counts or "id" not in page):
        return None
    page_number = next((fields[name][1] for name in _PAGE_NUMBER if name in fields), 1)
    is_listing = not _LISTING_KEYS.isdisjoint(fields)
    for name, (key, item) in fields.items():
        if _CURSOR.fullmatch(name) and item and (row_counts or name not in _COMMON_WORDS):
            return key
        if name == "offset" and isinstance(item, str) and item and not item.isdecimal():
            return key
        if not (is_number(item) and row_counts and "id" not in page):
            continue
        is_count = _TOTAL_COUNT.fullmatch(name) or (is_listing and name in ("total", "count"))
        if is_count and item > max(row_counts):
            return key
        if _PAGE_COUNT.fullmatch(name) and is_number(page_number) and item > page_number:
            return key
    return None


def _walk_metadata(page: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The page's own fields, and those of objects like `pageInfo` and `meta` that hold no rows."""
    for key, item in page.items():
        yield key, item
        if isinstance(item, dict) and "id" not in item and key != RAW_CONTENT_KEY:
            if not any(isinstance(inner, list) and inner for inner in item.values()):
                yield from _walk_metadata(item)
        elif isinstance(item, list) and _fold_key(key) in ("links", "link"):
            for link in item:
                if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                    yield "nextLink", link


def build_result(
    policy: Policy, record: CallRecord, outcome: Outcome, facts: dict[str, Any], now: float
) -> CallResult:
    """What the requester of `record` gets of `outcome`, by the rules of `policy` at `now`.

    The rules on a read's result can use its `facts`.
    """
    action = policy.actions[record.action]
    message = _extract_message(outcome, action) if outcome.explanation else None
    quotes_service = bool(outcome.reason and outcome.explanation)
    if outcome.status == "unknown" and action.is_write:
        reason = f"{outcome.reason}, {MAY_HAVE_HAPPENED}"
        reason += f" It said: {message}" if message else ""
        code = ReasonCode.OUTCOME_UNKNOWN
        return CallResult(Status.UNKNOWN, reason, quotes_service=bool(message), code=code)
    cause = outcome.reason and (f"{outcome.reason}: {message}" if message else f"{outcome.reason}.")
    if outcome.status != "done":
        code = ReasonCode.SERVICE_UNAVAILABLE if outcome.is_transient else ReasonCode.ACTION_FAILED
        return CallResult(Status.FAILED, cause, quotes_service=quotes_service, code=code)
    if action.result_rules:
        try:
            check_rules(action.result_rules, build_result_names(record, facts, now, outcome.result))
        except Denial as denial:
            return CallResult(
                Status.DENIED, denial.reason, code=denial.code, withheld_by=denial.rule
            )
    result = policy.mask(select_fields(outcome.result, action.spec.returns))
    trusted = action.trusted.extract_texts(outcome.result) if action.spec.trusted else set[str]()
    return CallResult(Status.DONE, cause, result, trusted, quotes_service)


def build_result_names(record: CallRecord, facts: dict[str, Any], now: float, result: Any) -> Names:
    """The names that a rule on the `result` of `record` can read, with its `facts`, at `now`."""
    context = record.evaluation.context
    conversation = {"tainted": context.tainted, "called": context.called}
    names = {"args": record.args, "actor": record.actor, "conversation": conversation}
    return {**names, **facts, "now": to_datetime(now), "result": result}


def select_fields(result: Any, returns: list[str]) -> Any:
    """Only the fields of `result` that `returns` names. `items.sku` reaches into lists too."""
    if not returns:
        return result
    if isinstance(result, list):
        return [select_fields(item, returns) for item in result]
    if not isinstance(result, dict):
        return None
    selected = {}
    for key, value in result.items():
        prefix = f"{key}."
        if key in returns:
            selected[key] = value
        elif paths := [path.removeprefix(prefix) for path in returns if path.startswith(prefix)]:
            selected[key] = select_fields(value, paths)
    return selected


def format_detail(outcome: Outcome) -> str | None:
    """For auditors: the executor's own detail of `outcome`, or else the error's whole body."""
    if outcome.detail or not outcome.explanation:
        return outcome.detail
    return abbreviate_text(format_value(outcome.explanation), MAX_DETAIL_LENGTH, " [cut]")


def _extract_message(outcome: Outcome, action: Action) -> str | None:
    """Only an error's message and code. The rest of its body may describe anyone's data."""
    explanation = outcome.explanation
    if isinstance(explanation, str) and action.route:
        # A tool's error text is a message, or else the body that its own service gave it.
        may_be_quoted = action.spec.mcp and not (action.spec.returns or action.result_rules)
        explanation = _parse_embedded_json(explanation) if may_be_quoted else None
    if isinstance(explanation, dict | list):
        explanation = _select_error_fields(explanation, action.parameters.names)
    if not explanation:
        return None
    return abbreviate_text(format_value(explanation), MAX_EXPLANATION_LENGTH, " [cut]")


def _parse_embedded_json(text: str) -> Any:
    start = text.find("{")
    if start < 0:
        return text
    try:
        return loads(text[start : text.rfind("}") + 1])
    except ValueError:
        return text[:start].rstrip()


def _select_error_fields(
    value: Any, parameter_names: list[str], is_in_error: bool = False, is_outermost: bool = True
) -> Any:
    """The messages and codes in an error's body, in its own structure. None if it has none."""
    if isinstance(value, list):
        items = (
            _select_error_fields(item, parameter_names, is_in_error, is_outermost) for item in value
        )
        return [item for item in items if item is not None] or None
    if is_in_error and isinstance(value, str) and '{"' in value:
        value = _parse_embedded_json(value)
        is_in_error, is_outermost = isinstance(value, str), True
    if not isinstance(value, dict):
        return value if is_in_error else None
    selected = {}
    for key, item in value.items():
        name = _fold_key(key)
        # Elsewhere in the body, a `title` or a `code` is some record's own.
        is_message = (is_in_error or is_outermost) and (
            _MESSAGE_KEY.fullmatch(name) is not None
            # Validation messages are listed by parameter: {"amount": ["must be even"]}.
            or (key in parameter_names and isinstance(item, list))
        )
        is_selected = is_message or _ERROR_CONTAINER_KEY.fullmatch(name) is not None
        if is_selected or (isinstance(item, dict) and not is_in_error and "id" not in item):
            selected[key] = _select_error_fields(
                item, parameter_names, is_selected, is_outermost=False
            )
    return {key: item for key, item in selected.items() if item is not None} or None


def _fold_key(key: str) -> str:
    """One spelling for `user_errors`, `userErrors` and `UserErrors`."""
    return _PUNCTUATION.sub("", key.lower())
