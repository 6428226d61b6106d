"""Converts the response to an MCP tool call into an outcome."""

from contextlib import suppress
from typing import Any

import msgspec

from handrail.exact_json import dumps, loads
from handrail.executors.mcp.transport import Message
from handrail.executors.protocol import Outcome

# The key beside a result's own fields that has its content blocks. `returns` omits it.
RAW_CONTENT_KEY = "_mcp"
TASKS_REQUIRED = Outcome(
    "failed", reason="The tool requires MCP tasks, which Handrail does not support"
)
_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
# The extension's drafts used -32003.
_MISSING_CAPABILITY_CODES = (-32021, -32003)


def parse_response(response: Message) -> Outcome:
    """Return the outcome for `response`.

    A tool can fail after a partial effect, under any error code, so errors default to `unknown`.
    """
    result, error = response.get("result"), response.get("error")
    if isinstance(error, dict):
        if _is_tasks_required_error(error):
            return TASKS_REQUIRED
        message = str(error.get("message"))
        return Outcome("unknown", reason="The MCP server returned an error", explanation=message)
    blocks = result.get("content", []) if isinstance(result, dict) else None
    if not (isinstance(result, dict) and isinstance(blocks, list) and all(map(_is_block, blocks))):
        return Outcome("unknown", reason="The MCP server's response is not a tool result")
    if result.get("resultType") == "task" or ("task" in result and "content" not in result):
        return Outcome("unknown", reason="The tool started an MCP task, which Handrail can't poll")
    if result.get("resultType", "complete") != "complete":
        return Outcome("unknown", reason="The tool requested more input, which is not supported")
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if result.get("isError"):
        return Outcome("unknown", reason="The tool reported an error", explanation=" ".join(texts))
    structured = result.get("structuredContent")
    fields = _extract_fields(structured, texts)
    raw_content = {"content": blocks, "structured": structured is not None}
    if fields is structured and RAW_CONTENT_KEY not in fields and len(texts) == 1:
        indent = 2 if texts[0].startswith("{\n") else -1
        # A stored text copy would be indexed and shown twice, and could never be `trusted`.
        if blocks == [build_text_copy(fields, indent)]:
            raw_content = {"indent": indent, "structured": True}
    return Outcome("done", {**fields, RAW_CONTENT_KEY: raw_content})


def _is_tasks_required_error(error: dict[str, Any]) -> bool:
    """Revision 2026-07-28 does not list which tools require tasks. The server rejects the call.

    A tool can find another capability missing, such as elicitation, after it has begun.
    """
    match error:
        case {"code": code, "data": {"requiredCapabilities": {"extensions": dict(extensions)}}}:
            return code in _MISSING_CAPABILITY_CODES and _TASKS_EXTENSION in extensions
    return False


def to_plain_result(result: Any) -> Any:
    """Return the fields and text of `result`, without binary data, for a text-only model."""
    if not (isinstance(result, dict) and isinstance(result.get(RAW_CONTENT_KEY), dict)):
        return result
    fields = {name: value for name, value in result.items() if name != RAW_CONTENT_KEY}
    parts = [_format_block(block) for block in result[RAW_CONTENT_KEY].get("content", ())]
    is_duplicate = len(parts) == 1 and (
        parts[0] in fields.values() or _extract_fields(None, parts) == fields != {}
    )
    if is_duplicate or not parts:
        return fields
    return [fields, *parts] if fields else "\n".join(parts)


def _format_block(block: dict[str, Any]) -> str:
    payload = block.get("resource", block)
    text = payload.get("text") or payload.get("uri") if isinstance(payload, dict) else None
    return str(text or f"[{block['type']}, not shown]")


def build_text_copy(fields: dict[str, Any], indent: int) -> dict[str, str]:
    """Return `fields` as the JSON text block that the SDKs send, formatted with `indent`."""
    return {"type": "text", "text": msgspec.json.format(dumps(fields), indent=indent)}


def _is_block(block: Any) -> bool:
    if not (isinstance(block, dict) and isinstance(block.get("type"), str)):
        return False
    return block["type"] != "text" or isinstance(block.get("text"), str)


def _extract_fields(structured: Any, texts: list[str]) -> dict[str, Any]:
    """Return the fields that rules, facts and `returns` can reference, as in an HTTP body."""
    if structured is not None:
        return structured if isinstance(structured, dict) else {"result": structured}
    if len(texts) == 1 and texts[0].lstrip().startswith("{"):
        with suppress(ValueError):
            return dict(loads(texts[0]))
    return {}
