"""A mock MCP server on stdio that records its requests and injects faults.

It reads `tools.json` from its working directory for each listing, and appends each input line to
`received`.
"""

import json
import os
import sys
import threading
from pathlib import Path

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def send_message(message):
    line = message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})
    os.write(1, f"{line}\n".encode())


def build_text_result(value):
    return {"content": [{"type": "text", "text": value}]}


def handle_tool_call(request):
    """Respond as the argument `do` selects."""
    params, request_id = request["params"], request["id"]
    match params["arguments"].get("do"):
        case "die":
            print(f"giving up on {os.environ.get('API_KEY')}", file=sys.stderr, flush=True)
            os._exit(3)
        case "hang":
            threading.Event().wait(30)
        case "sleep":
            threading.Event().wait(params["arguments"]["seconds"])
        case "ignore":
            return None
        case "fail":
            return {
                **build_text_result(f"no such file; key {os.environ.get('API_KEY')}"),
                "isError": True,
            }
        case "error":
            return send_message(
                {"id": request_id, "error": {"code": -32602, "message": "bad params"}}
            )
        case "raw":
            result = params["arguments"]["result"]
            return send_message(f'{{"result": {result}, "jsonrpc": "2.0", "id": "{request_id}"}}')
        case "send_extra_messages":
            send_message("Listening...")
            send_message({"id": "server-request", "method": "roots/list"})
            send_message({"method": "notifications/tools/list_changed"})
        case "progress":
            token = params["_meta"]["progressToken"]
            step = {"progressToken": token, "progress": 1, "total": 2, "message": "secret"}
            send_message({"method": "notifications/progress", "params": step})
        case "flood":
            for number in range(3000):
                send_message({"id": f"{number}{'x' * 1000}", "method": "ping"})
        case "steps":
            step = {"progressToken": params["_meta"]["progressToken"], "total": 1e300}
            for number in range(3000):
                send_message(
                    {"method": "notifications/progress", "params": {**step, "progress": number}}
                )
                threading.Event().wait(0.0001)
        case "self":
            environ_path = Path("/proc/self/environ")
            names = [e.partition("=")[0] for e in environ_path.read_text().split("\0") if e]
            fields = {"names": names, "env": dict(os.environ), "argv": sys.argv, "pid": os.getpid()}
            return {**build_text_result(json.dumps(fields)), "structuredContent": fields}
    return build_text_result("ok")


def handle_request(request):
    is_stateless = "--stateless" in sys.argv
    match request["method"]:
        case "initialize" if not is_stateless:
            return {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
        case "server/discover" if is_stateless:
            return {"supportedVersions": ["2026-07-28"]}
        case "tools/list":
            tools = json.loads(Path("tools.json").read_text())
            page = request["params"].get("cursor")
            return {"tools": tools[1:]} if page else {"tools": tools[:1], "nextCursor": "rest"}
        case "tools/call":
            return handle_tool_call(request)
    return send_message(
        {"id": request["id"], "error": {"code": -32601, "message": "Method not found"}}
    )


if __name__ == "__main__":
    for line in sys.stdin:
        with open("received", "a") as received:
            received.write(line)
        request = json.loads(line)
        if "id" in request and "method" in request and (result := handle_request(request)):
            send_message({"id": request["id"], "result": result})
