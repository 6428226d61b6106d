from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

from handrail import Agent, exact_json
from handrail.agent.models import client as connection
from handrail.agent.models import stream as receiving
from handrail.agent.models.specs import provider_model
from handrail.server import middleware
from handrail.server.api import schemas
from handrail.server.services import analyses
from tests.invariants.oversized.probes import HUGE_BYTES, REQUESTER, open_test_gate, register_probe
from tests.support.server import InThread
from tests.support.service import MockShop


@contextmanager
def open_client(actor_spec="ana:analyst,admin", **options):
    Path("handrail.yaml").write_text("actions: {}")
    server = InThread(Path("handrail.yaml"), "handrail.db")
    try:
        yield server.create_client(actor_spec, **options)
    finally:
        server.stop()


def get_error(response):
    return None if response.is_success else f"{response.status_code}: {response.json()['detail']}"


def post_call(content):
    with open_client() as client:
        headers = {"Content-Type": "application/json"}
        return get_error(client.request("POST", "/v1/calls", headers, content=content))


@register_probe(
    "Server: Request body size",
    middleware.MAX_BODY_BYTES,
    "413: The body is over the limit",
    2**27,
    False,
)
def send_large_body(size):
    return post_call(repeat(b" " * 2**20, size // 2**20))


@register_probe(
    "Server: Request body nesting depth",
    exact_json.MAX_DEPTH,
    "400: The body can't be read",
    10**6,
    False,
)
def send_nested_body(size):
    return post_call("[" * size + "]" * size)


@register_probe(
    "Server: Unauthenticated requests per address",
    *(
        middleware.UNAUTHENTICATED_RATE.amount,
        "429: That is over the limit of 600/minute",
        6000,
        False,
    ),
)
def send_unauthenticated_requests(size):
    with open_client(None) as anonymous:
        responses = (anonymous.get("/v1/actions") for _ in range(size))
        return get_error(next(response for response in responses if response.status_code != 401))


@register_probe(
    "Server: `wait`", schemas.MAX_WAIT_SECONDS, "less than or equal to 300", 10**12, False
)
def request_long_wait(size):
    with open_client() as client:
        return get_error(client.get("/v1/calls/call_1", wait=size))


@register_probe(
    "Server: Page size", schemas.MAX_PAGE_SIZE, "less than or equal to 1000", 10**12, False
)
def request_large_page(size):
    with open_client() as client:
        return get_error(client.get("/v1/audit", limit=size))


@register_probe(
    "Server: Upload file name", analyses._MAX_NAME_BYTES, "at most 200 bytes", 2000, False
)
def upload_long_name(size):
    with open_client() as client:
        return get_error(client.request("POST", "/v1/files", files={"file": ("a" * size, b"a")}))


@register_probe("Server: Files per analysis", analyses.MAX_FILES, "1 to 20 files", 100_000, False)
def analyze_many_files(size):
    with open_client() as client:
        return get_error(client.post("/v1/analyses", question="Why?", files=["file_1"] * size))


def receive_model_response(size, content_type, start, filler):
    def write_response(handler):
        handler.reply(200, start, {"Content-Type": content_type, "Content-Length": size})
        for _ in range(size // len(filler)):
            handler.wfile.write(filler)

    with MockShop() as provider, open_test_gate() as gate:
        provider.queued_handlers["POST"].append(write_response)
        model = provider_model("openai-chat:scripted", base_url=provider.url, api_key="dummy")
        Agent(gate, model).send(
            "Hello.", REQUESTER, on_text=len if "stream" in content_type else None
        )


@register_probe(
    "Model: Reply size", receiving.MAX_REPLY_BYTES, "more than 4 MiB", HUGE_BYTES, False
)
def receive_large_reply(size):
    receive_model_response(size, "application/json", '{"a": [', b"1," * 2**15 + b"\n")


@register_probe(
    "Model: Response stream size", connection.MAX_WIRE_BYTES, "than 64 MiB", HUGE_BYTES, False
)
def receive_large_stream(size):
    receive_model_response(size, "text/event-stream", "", b":" + b"a" * 2**16 + b"\n\n")
