"""The processes that the server benchmark runs beside Handrail: a mock shop and a bare route."""

import asyncio
import json
import socket
import sys

import httpx2
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

MODEL_SECONDS = 8
COMPLETION = {
    "choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 1, "completion_tokens": 1},
}
counts = {"refunds": 0, "prompts": 0}


async def serve_shop(scope, receive, send):
    """A minimal mock shop and slow model, so that the forwarder dominates the measured time."""
    while (await receive()).get("more_body"):
        pass
    reply = counts
    if scope["path"].endswith("/completions"):
        counts["prompts"] += 1
        await asyncio.sleep(MODEL_SECONDS)
        reply = COMPLETION
    elif scope["method"] == "POST":
        counts["refunds"] += 1
    body = json.dumps(reply).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class Call(BaseModel):
    action: str
    args: dict


def create_bare_app(shop_url, is_async):
    app, settings = FastAPI(), {"base_url": shop_url, "headers": {"Authorization": "Bearer dummy"}}
    sync_client, async_client = httpx2.Client(**settings), httpx2.AsyncClient(**settings)

    def forward_sync(call: Call):
        path = f"/orders/{call.args.pop('order_id')}/refunds"
        return {"status": "done", "result": sync_client.post(path, json=call.args).json()}

    async def forward_async(call: Call):
        path = f"/orders/{call.args.pop('order_id')}/refunds"
        return {"status": "done", "result": (await async_client.post(path, json=call.args)).json()}

    app.post("/v1/calls")(forward_async if is_async else forward_sync)
    return app


if __name__ == "__main__":
    app = (
        serve_shop
        if sys.argv[1] == "shop"
        else create_bare_app(sys.argv[2], sys.argv[1] == "async")
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off")).run([listener])
