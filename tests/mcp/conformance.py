"""Serve the tools that the MCP conformance suite requires, through a gate, until Ctrl-C.

    python -m tests.mcp.conformance

They are tools of an SDK server behind Handrail, so each call goes through the whole gateway.
The suite sends no token, so every request is given one here.
"""

import asyncio
import base64
import signal
import sys
import tempfile
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import EmbeddedResource, TextResourceContents

from handrail import Gate
from tests.mcp.support import create_endpoint_app, serve_app
from tests.mcp.upstream import PIXEL

IMAGE = Image(data=base64.b64decode(PIXEL), format="png")
RESOURCE = EmbeddedResource(
    resource=TextResourceContents(uri="test://note", mime_type="text/plain", text="A note.")
)
# The suite's schema without its `$anchor`, which a policy does not support.
TEXT = {"type": "string"}
CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"street": TEXT, "city": TEXT}}},
    "properties": {
        **dict.fromkeys(("name", "phone", "email"), TEXT),
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {**TEXT, "enum": ["phone", "email"]},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def raise_tool_error():
    raise ToolError("This tool always fails.")


async def report_progress(context: Context):
    for step in (0, 50, 100):
        await context.report_progress(step, 100)
        await asyncio.sleep(0.05)
    return "Done."


TOOLS = {
    "test_simple_text": lambda: "Some text.",
    "test_image_content": lambda: IMAGE,
    "test_audio_content": lambda: Audio(data=b"RIFF", format="wav"),
    "test_embedded_resource": lambda: RESOURCE,
    "test_multiple_content_types": lambda: ["Some text.", IMAGE, RESOURCE],
    "test_error_handling": raise_tool_error,
    "test_tool_with_progress": report_progress,
}


def serve_upstream():
    server = MCPServer("conformance")
    for name, function in TOOLS.items():
        server.add_tool(function, name)
    server.run()


def serve_gateway(directory):
    actions = {
        name: {"description": name, "effect": "read", "mcp": {"service": "up", "tool": name}}
        for name in TOOLS
    }
    actions["json_schema_2020_12_tool"] = {"description": "Only listed.", "parameters": CONTACT}
    command = [sys.executable, "-m", "tests.mcp.conformance", "upstream"]
    policy = {"services": {"up": {"mcp": {"command": command}}}, "actions": actions}
    with Gate(policy, Path(directory, "handrail.db")) as gate:
        app = create_endpoint_app(lambda: gate)

        async def add_token(scope, receive, send):
            scope["headers"] = [*scope.get("headers", ()), (b"authorization", b"Bearer suite")]
            await app(scope, receive, send)

        with serve_app(add_token) as url:
            print(url, flush=True)
            signal.pause()


if __name__ == "__main__":
    if sys.argv[1:] == ["upstream"]:
        serve_upstream()
    else:
        with tempfile.TemporaryDirectory() as directory:
            serve_gateway(directory)
