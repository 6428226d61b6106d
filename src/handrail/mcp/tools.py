"""Converts actions to MCP tool definitions, and call records to MCP tool results."""

import base64
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from mcp.types import ContentBlock
from pydantic import TypeAdapter, ValidationError

from handrail.actor import Actor
from handrail.agent import prompts
from handrail.exact_json import dumps, format_value, map_scalars
from handrail.executors.mcp.results import RAW_CONTENT_KEY, build_text_copy
from handrail.gate import Gate
from handrail.ledger.stores.calls import IN_PROGRESS, CallRecord, Status
from handrail.mcp.session import CallResponse
from handrail.policy.actions import Action
from handrail.policy.names import ESCALATE, STATUS_TOOL
from handrail.policy.policy import Policy

ToolResult = dict[str, Any]

MAX_IMAGES = 10
MAX_IMAGE_BYTES = 3 * 1024 * 1024
_BLOCK_ADAPTER: TypeAdapter[ContentBlock] = TypeAdapter(ContentBlock)
_IMAGE_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}
_IN_PROGRESS_NOTE = (
    f"It is not done yet. Tell the user so. To learn how it ends, call {STATUS_TOOL} with this id "
    "as call_id."
)
_REPEAT_NOTE = (
    "Not executed: this duplicates a call from the last hour. This is that call's stored outcome, "
    "which does not reflect later changes."
)
_INVALID_BLOCK_NOTE = "[Handrail] The server sent an invalid content block, which is omitted."
_STATUS_TOOL_DEFINITION = {
    "name": STATUS_TOOL,
    "description": (
        "Get the outcome of an earlier call that was pending, by its id. It waits briefly if the "
        "call is still pending. It can't approve a call: only a person can."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {"call_id": {"type": "string"}},
        "required": ["call_id"],
        "additionalProperties": False,
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}


def list_tools(policy: Policy, actor: Actor) -> list[dict[str, Any]]:
    """Return the definitions of the tools that `policy` lets `actor` call."""
    return [*map(_build_tool, policy.list_permitted_actions(actor)), _STATUS_TOOL_DEFINITION]


def _build_tool(action: Action) -> dict[str, Any]:
    schema_text = json.dumps(action.parameters.model_schema)
    return {
        "name": action.name,
        "description": action.spec.description,
        "inputSchema": json.loads(schema_text, object_hook=_remove_header_mapping),
        "annotations": _build_annotations(action),
    }


def _remove_header_mapping(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove `x-mcp-header`, which makes clients copy an argument to a header that proxies log."""
    if isinstance(schema.get("x-mcp-header"), str):
        del schema["x-mcp-header"]
    return schema


def _build_annotations(action: Action) -> dict[str, bool]:
    """Derive the hints from the policy, never from an upstream server's annotations."""
    if action.effect == "read":
        return {"readOnlyHint": True}
    has_external_effect = action.is_write and action.name != ESCALATE
    return {
        "readOnlyHint": False,
        "destructiveHint": has_external_effect,
        "idempotentHint": False,
        "openWorldHint": has_external_effect,
    }


def build_tool_result(gate: Gate, response: CallResponse) -> ToolResult:
    """Return the MCP result for `response`. A cell's images are loaded from `gate`."""
    record = response.record
    needs_status_fields = record.reason or record.has_changed_while_held or response.is_repeat
    if record.status is not Status.DONE or needs_status_fields:
        result = _build_status_result(response)
    elif record.effect == "cell":
        result = _build_cell_result(gate, record)
    else:
        result = _restore_upstream_result(record) or _build_value_result(record)
    meta = {"handrail/call": {"id": record.id, "status": record.status.value}}
    return {**result, "resultType": "complete", "_meta": meta}


def build_tool_error(message: str) -> ToolResult:
    """Return an MCP error result with the text `message`."""
    return {"content": [_build_text_block(message)], "isError": True, "resultType": "complete"}


def _build_status_result(response: CallResponse) -> ToolResult:
    """Report the call's status and reason, for a call that its result alone would misrepresent."""
    record = response.record
    repeat_note = _REPEAT_NOTE if response.is_repeat else None
    fields = {
        "status": record.status.value,
        "call": record.id,
        "reason": record.reason,
        # After an approver's edit, the model must report the arguments that were used.
        "changed_arguments": record.args if record.has_changed_while_held else None,
        "note": _IN_PROGRESS_NOTE if record.status in IN_PROGRESS else repeat_note,
    }
    fields = {name: value for name, value in fields.items() if value}
    upstream = _restore_upstream_result(record)
    if (result := upstream.get("structuredContent") if upstream else record.result) is not None:
        fields["result"] = result
    return {
        "content": [_build_text_block(dumps(fields)), *(upstream["content"] if upstream else ())],
        "structuredContent": _convert_decimals(fields),
        "isError": record.is_unsuccessful,
    }


def _restore_upstream_result(record: CallRecord) -> ToolResult | None:
    """Return the upstream server's original result, or None if `returns` has filtered it."""
    fields = dict(record.result) if record.is_mcp_call and isinstance(record.result, dict) else {}
    if RAW_CONTENT_KEY not in fields:
        return None
    raw_content = fields.pop(RAW_CONTENT_KEY)
    blocks = [_validate_block(block) for block in raw_content.get("content", [])]
    if "indent" in raw_content:
        blocks.append(build_text_copy(fields, raw_content["indent"]))
    return _build_success(blocks, fields if raw_content.get("structured") else None)


def _build_success(blocks: list[Any], structured: Any) -> ToolResult:
    result: ToolResult = {"content": blocks, "isError": False}
    # Older revisions allow only an object here.
    if isinstance(structured, dict):
        result["structuredContent"] = _convert_decimals(structured)
    return result


def _validate_block(raw_block: dict[str, Any]) -> Any:
    """Replace an invalid block, which would make the SDK report a completed write as an error."""
    block = _convert_decimals(raw_block)
    try:
        _BLOCK_ADAPTER.validate_python(block, by_name=False)
    except ValidationError:
        return _build_text_block(_INVALID_BLOCK_NOTE)
    return block


def _build_value_result(record: CallRecord) -> ToolResult:
    is_empty_write = record.result is None and record.effect == "write"
    value = {"status": "done"} if is_empty_write else record.result
    return _build_success([_build_text_block(format_value(value))], value)


def _build_cell_result(gate: Gate, record: CallRecord) -> ToolResult:
    # No structured content, because some clients would show it instead of the images.
    text = prompts.format_outcome(record, gate.policy.agent.limits.result_chars)
    blocks = [_build_text_block(text), *_build_image_blocks(gate, record)]
    return {"content": blocks, "isError": record.result.get("ok") is False}


def _build_image_blocks(gate: Gate, record: CallRecord) -> Iterator[dict[str, Any]]:
    if not record.result.get("files"):
        return
    remaining_bytes, image_count, omitted_names = MAX_IMAGE_BYTES, 0, []
    for file in gate.files(record.id):
        # Detect the type from the content, because the cell controls the file name.
        for mime_type, signature in _IMAGE_SIGNATURES.items():
            if not file.data.startswith(signature):
                continue
            if len(file.data) > remaining_bytes or image_count == MAX_IMAGES:
                omitted_names.append(file.name)
            else:
                remaining_bytes, image_count = remaining_bytes - len(file.data), image_count + 1
                data = base64.b64encode(file.data).decode()
                yield {"type": "image", "mimeType": mime_type, "data": data}
    if omitted_names:
        limit = f"{MAX_IMAGES} images and {MAX_IMAGE_BYTES // 2**20} MiB"
        names = dumps(omitted_names)
        yield _build_text_block(f"Not shown, since a result has at most {limit}: {names}")


def _build_text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _convert_decimals(value: Any) -> Any:
    """Convert decimals to floats for the SDK, or to strings where a float would round them."""
    return map_scalars(value, _convert_decimal)


def _convert_decimal(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    return value
