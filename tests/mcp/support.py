import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from decimal import Decimal
from pathlib import Path

import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from handrail import Actor
from handrail.mcp.http import McpEndpoint
from tests.support.requirements import require_capability
from tests.support.server import wait_until

TEST_DIRECTORY = Path(__file__).parent
HANDRAIL = [sys.executable, "-m", "handrail"]
APPROVER = Actor("sam", roles=["approver"])
ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}


class Upstream:
    """Configures the mock server in `upstream.py`, and reads what it has received."""

    def __init__(self, directory):
        self.directory = directory
        self.command = [sys.executable, "-S", str(TEST_DIRECTORY / "upstream.py")]
        self.set_tools(
            *({"name": name, "inputSchema": ANY_ARGUMENTS} for name in ("look", "change"))
        )

    def set_tools(self, *tools):
        (self.directory / "tools.json").write_text(json.dumps(tools))

    def build_policy(self, look=(), change=(), **settings):
        def build_action(tool, **keys):
            return {"parameters": ANY_ARGUMENTS, "mcp": {"service": "up", "tool": tool}, **keys}

        server = {"command": self.command, "cwd": str(self.directory), **settings}
        return {
            "mcp": {"wait": 0},
            "services": {"up": {"mcp": server}},
            "actions": {
                "look": build_action("look", effect="read", **dict(look)),
                "change": build_action("change", **{"requires_approval": False, **dict(change)}),
            },
        }

    @property
    def received(self):
        file = self.directory / "received"
        lines = file.read_text().splitlines() if file.exists() else []
        return [json.loads(line, parse_float=Decimal) for line in lines]

    @property
    def calls(self):
        return [
            message["params"]["arguments"]
            for message in self.received
            if message.get("method") == "tools/call"
        ]


@contextmanager
def serve_app(app):
    """Serve the ASGI `app` on a loopback port, and yield the URL of its /mcp."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


def create_endpoint_app(get_gate):
    """Return the MCP endpoint behind a mock authenticator that accepts `ID:ROLE` as a token."""
    endpoint = McpEndpoint(get_gate)

    class Authenticator:
        async def __call__(self, scope, receive, send):
            if token := dict(scope["headers"]).get(b"authorization"):
                scope["handrail.actor"] = Actor.parse(token.decode().removeprefix("Bearer "))
            await endpoint(scope, receive, send)

    @asynccontextmanager
    async def lifespan(_):
        async with endpoint.run_lifespan():
            yield

    return Starlette(routes=[Route("/mcp", Authenticator())], lifespan=lifespan)


def build_tool_call(name, arguments="{}", request_id=1):
    """Return a request as text, so that its numbers keep their exact digits."""
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = f'{{"name": "{name}", "arguments": {arguments}, "_meta": {json.dumps(meta)}}}'
    return f'{{"jsonrpc": "2.0", "id": {request_id}, "method": "tools/call", "params": {params}}}'


def post_tool_call(client, name, arguments="{}", token="ana", **headers):
    request_headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": name,
        **({"Authorization": f"Bearer {token}"} if token else {}),
        **{key.replace("_", "-"): value for key, value in headers.items()},
    }
    return client.post("/mcp", content=build_tool_call(name, arguments), headers=request_headers)


def create_http_client(token):
    return httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False)


class StdioClient:
    """Runs `handrail mcp`, and exchanges lines with it."""

    def __init__(self, *arguments, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*HANDRAIL, "mcp", *map(str, arguments)]
        self.process = subprocess.Popen(command, env=os.environ | env, text=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.close()

    def send_line(self, line):
        print(line, file=self.process.stdin, flush=True)

    def send_request(self, line):
        self.send_line(line)
        return json.loads(self.process.stdout.readline())

    def close(self):
        return self.process.communicate(timeout=30)


def require_node_package(name):
    directory = TEST_DIRECTORY / "node_modules" / "@modelcontextprotocol" / name
    require_capability(
        shutil.which("node") and directory.exists(),
        "needs Node, and: npm install --prefix tests/mcp --no-package-lock --ignore-scripts",
    )
    return directory
