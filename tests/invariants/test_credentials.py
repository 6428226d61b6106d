"""Credentials that services echo never appear in stored, displayed or forwarded data."""

import json
import logging
import threading
import traceback
from collections import defaultdict
from contextlib import contextmanager

import httpx2
import pytest

from handrail import Agent, Gate, HandrailError
from handrail.analysis import analyze
from handrail.cli import main
from handrail.server.jobs import workers
from tests.agent.models.server import MockProvider, MockResponse
from tests.agent.models.wire import ANTHROPIC, CHAT
from tests.invariants.canaries import CANARIES, ENCODINGS, encode_secrets, find_canaries
from tests.mcp import support as mcp
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.server import InThread, wait_until
from tests.support.service import MockShop, get_unused_url
from tests.support.shop import CUSTOMER, SUPERVISOR

SENT_CREDENTIALS = ("SHOP_TOKEN", "SHOP_KEY", "TOOL_KEY", "MODEL_KEY")
ENCODED_SECRETS = encode_secrets(*(CANARIES[name] for name in SENT_CREDENTIALS))
# The calls made through each interface, with expected statuses. `mode` selects the response.
CALLS = [
    ("read", {"mode": "200"}, "done"),
    ("read", {"mode": "text"}, "done"),
    ("read", {"mode": "400"}, "failed"),
    ("read", {"mode": "500"}, "failed"),
    ("read", {"mode": "302"}, "failed"),
    ("read", {"mode": "garbage"}, "failed"),
    ("unreachable", {}, "failed"),
    ("write", {"mode": "200"}, "done"),
    ("write", {"mode": "422"}, "failed"),
    ("write", {"mode": "500"}, "unknown"),
    ("held", {"mode": "200"}, "pending"),
    ("held", {"mode": "404"}, "denied"),
    ("held", {"mode": "text"}, "denied"),
    ("tool", {"do": "self"}, "done"),
    ("tool", {"do": "fail"}, "failed"),
    ("tool", {"do": "die"}, "failed"),
]


class RepeatingQueue(list):
    """A handler queue that always returns the same handler."""

    def __init__(self, handler):
        super().__init__([handler])

    def pop(self, _):
        return self[0]


def echo_credentials(handler):
    mode, request = (
        handler.received_request.target.split("?")[0].split("/")[-1],
        handler.received_request,
    )
    credentials = f"{request.target} {request.headers['Authorization']}"
    if mode == "garbage":
        handler.wfile.write(f"HTTP/1.1 {credentials}\r\n\r\n".encode())
        return handler.disconnect()
    if mode == "text":
        return handler.reply(
            200, " ".join([credentials, *ENCODED_SECRETS.values()]), {"Content-Type": "text/html"}
        )
    # An `error` field would make a successful write `unknown`.
    key = "echo" if (request.method, mode) == ("POST", "200") else "error"
    body = {
        key: credentials,
        "message": ENCODED_SECRETS,
        "as keys": dict.fromkeys(ENCODED_SECRETS.values(), 1),
    }
    redirect_url = f"{get_unused_url()}{request.target}"
    return handler.reply(int(mode), json.dumps(body), {"Location": redirect_url})


def fail_with_webhook_url(handler):
    handler.reply(500, f"{handler.received_request.target} {CANARIES['WEBHOOK_SECRET']}")


class Environment:
    """The mock services, their policy, and the output recorded for each channel."""

    def __init__(self, directory, db, wire, shop, receiver, provider):
        self.db, self.wire, self.outputs = db, wire, defaultdict(list)
        self.shop, self.receiver, self.provider = shop, receiver, provider
        shop.queued_handlers = {
            "GET": RepeatingQueue(echo_credentials),
            "POST": RepeatingQueue(echo_credentials),
        }
        receiver.queued_handlers["POST"] = [fail_with_webhook_url] * 4
        self.policy = directory / "handrail.yaml"
        self.policy.write_text(json.dumps(self._build_policy(mcp.Upstream(directory))))

    def _build_policy(self, upstream):
        def build_action(method, service="shop", **options):
            return {
                "description": "Asks a service that echoes.",
                "parameters": {"mode": {"type": "string", "default": "200"}},
                "http": {"service": service, "method": method, "path": "/echo/{mode}"},
                "approvers": ["supervisor"],
                **options,
            }

        options = {
            "headers": {"Authorization": "Bearer ${SHOP_TOKEN}"},
            "query": {"api_key": "${SHOP_KEY}"},
            "retries": 0,
        }
        tools = upstream.build_policy(env={"API_KEY": "${TOOL_KEY}"})
        hook = {"url": self.receiver.url + "/${WEBHOOK_PATH}", "secret": "${WEBHOOK_SECRET}"}
        return {
            "agent": {
                "model": f"{self.wire.prefix}:test-model",
                "base_url": self.provider.url,
                "api_key": "${MODEL_KEY}",
                "price": {"input": 0, "output": 0},
            },
            "mcp": tools["mcp"],
            "server": {
                "webhooks": [hook],
                "notify": [self.receiver.url.replace("http", "json") + "/${NOTIFY_PATH}"],
            },
            "services": {
                "shop": {"base_url": self.shop.url, **options},
                "gone": {"base_url": get_unused_url(), **options},
                **tools["services"],
            },
            "actions": {
                "read": build_action("GET", effect="read"),
                "unreachable": build_action("GET", "gone", effect="read"),
                "write": build_action("POST", effect="write", requires_approval=False),
                "held": build_action(
                    "POST",
                    facts={"record": {"action": "read", "with": {"mode": "args.mode"}}},
                    rules=[{"require": "record.error != ''", "message": "No."}],
                ),
                "tool": tools["actions"]["look"],
            },
        }

    def record_output(self, channel, value):
        self.outputs[channel].append(value if isinstance(value, str) else repr(value))
        return value

    @contextmanager
    def record_error(self):
        with pytest.raises(HandrailError) as caught:
            yield
        error = caught.value
        self.record_output(
            "tracebacks", "".join(traceback.format_exception(error)) + repr(vars(error))
        )

    def queue_tool_calls(self):
        calls = [(f"c{n}", name, json.dumps(args)) for n, (name, args, _) in enumerate(CALLS)]
        reads = [call for call in calls if call[1] in ("read", "tool")]
        tool_turn = self.wire.build_json(calls=[*reads[:3], *reads[-3:-1]])
        self.provider.set_replies(tool_turn, self.wire.build_json("Done."))

    def queue_auth_error(self):
        encoded = encode_secrets(CANARIES["MODEL_KEY"])
        message = " ".join(encoded.values())
        self.provider.set_replies(MockResponse(json.dumps({"error": {"message": message}}), 401))


def exercise_python_api(environment):
    with Gate(environment.policy, environment.db) as gate:
        for action, args, status in CALLS:
            call = environment.record_output("python", gate.call(action, args, actor=CUSTOMER))
            assert call.status == status, call
        environment.record_output("python", gate.dry_run("held", {"mode": "200"}, actor=SUPERVISOR))
        held, *_ = environment.record_output("python", gate.inbox(kind="pending"))
        assert (
            environment.record_output("python", gate.approve(held.id, SUPERVISOR)).status == "done"
        )
        with environment.record_error():
            gate.retry(gate.inbox(kind="unknown")[0].id)
        environment.record_output(
            "python", [gate.replay(), gate.tools(CUSTOMER), list(gate.audit.entries())]
        )

        agent = Agent(gate)
        environment.queue_tool_calls()
        assert (
            environment.record_output("python", agent.send("Go.", actor=CUSTOMER)).text == "Done."
        )
        environment.queue_auth_error()
        with environment.record_error():
            agent.send("Go.", actor=CUSTOMER)


def exercise_cli(environment, capfd):
    def run_command(command, *extra_arguments):
        code = main(
            [
                *command.split(),
                *extra_arguments,
                "--policy",
                str(environment.policy),
                "--db",
                environment.db,
            ]
        )
        out, err = capfd.readouterr()
        assert code != 2, err
        environment.record_output("commands", out + err)
        return out

    for action, args, status in CALLS:
        assert status in run_command(f"call {action} --as cli:customer --args", json.dumps(args))
    run_command("call held --as cli2 --dry-run")
    held = json.loads(run_command("inbox --json"))[-1]
    assert "done" in run_command(f"approve {held['id']} --as s1:supervisor")
    for command in ("inbox", "replay", "audit list", "audit list --json", "audit verify"):
        run_command(command)
    for export_format in ("jsonl", "csv"):
        environment.record_output("exports", run_command(f"audit export --format {export_format}"))
    environment.queue_tool_calls()
    assert "Done." in run_command("chat --json -m Go.")
    environment.queue_auth_error()
    run_command("chat -m Go.")
    assert main(["check", "--policy", str(environment.policy)]) == 0
    environment.record_output("commands", "".join(capfd.readouterr()))


def exercise_http_api(environment, server):
    def check_response(channel, response, status=200):
        environment.record_output(channel, f"{response.headers.multi_items()} {response.text}")
        assert response.status_code == status, response.text
        return response

    user, admin = (
        server.create_client("web:customer"),
        server.create_client("root:admin,supervisor"),
    )
    for action, args, status in CALLS:
        call = check_response("http", user.post("/v1/calls", action=action, args=args)).json()
        assert call["status"] == status
    environment.queue_tool_calls()
    conversation_id = check_response("http", user.post("/v1/messages", text="Go.")).json()[
        "conversation"
    ]
    environment.queue_auth_error()
    check_response("http", user.post("/v1/messages", text="Go."), 502)
    streamed = {"Accept": "text/event-stream"}
    check_response(
        "http", user.request("POST", "/v1/messages", streamed, json={"text": "Go."}), 502
    )

    items = check_response("http", admin.get("/v1/inbox")).json()
    with httpx2.Client(base_url=server.url, trust_env=False, follow_redirects=True) as browser:
        check_response("pages", browser.post("/console/sign-in", data={"token": admin.token}))
        pages = [
            "conversations",
            f"conversations/{conversation_id}",
            "chat",
            "overview",
            "people",
            "audit",
        ]
        for page in [*pages, "audit.csv", *(f"items/{item['id']}" for item in items)]:
            check_response("pages", browser.get(f"/console/{page}"))
    approval = admin.post(f"/v1/calls/{items[-1]['id']}/approve")
    assert check_response("http", approval).json()["status"] == "done"

    with httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        token = server.create_token("agent:customer")
        for action, args, _ in CALLS:
            assert (
                "result"
                in check_response("mcp", mcp.post_tool_call(client, action, args, token)).json()
            )

    for path in (
        "/v1/actions",
        f"/v1/conversations/{conversation_id}",
        "/openapi.json",
        "/healthz",
    ):
        check_response("http", user.get(path))
    check_response("exports", admin.get("/v1/audit/export"))
    check_response("http", admin.get("/v1/audit"))
    wait_until(lambda: not environment.receiver.queued_handlers["POST"])
    wait_until(
        lambda: b'"call.settled"' in b"".join(post.body for post in environment.receiver.posts)
    )
    wait_until(lambda: len({post.target for post in environment.receiver.posts}) == 2)
    check_response("metrics", admin.get("/metrics"))


def open_unreachable_ledger(environment):
    """Open URLs with a password on a loopback port that this test has just released."""
    address, password = get_unused_url().removeprefix("http://"), CANARIES["LEDGER_PASSWORD"]
    for url in (
        f"postgresql://u:{password}@{address}/x",
        f"postgresql://{address}?password={password}",
    ):
        with environment.record_error():
            Gate({}, url)


@pytest.fixture
def environment(db, tmp_path, shop, monkeypatch):
    for name, value in CANARIES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(workers, "INITIAL_DELAY_SECONDS", 0.02)
    # The test server ignores the password, but it must not leak from the URL.
    with_password = db.replace("postgres@", f"postgres:{CANARIES['LEDGER_PASSWORD']}@")
    wire = CHAT if "://" in db else ANTHROPIC
    with MockShop() as receiver, MockProvider() as provider:
        threading.Thread(target=provider.serve_forever, args=[0.005], daemon=True).start()
        yield Environment(tmp_path, with_password, wire, shop, receiver, provider)
        provider.shutdown()


def test_credentials_are_absent_from_stored_displayed_and_forwarded_data(
    environment, caplog, capfd
):
    caplog.set_level(logging.INFO)
    caplog.set_level(logging.DEBUG, "handrail")
    exercise_python_api(environment)
    exercise_cli(environment, capfd)
    server = InThread(environment.policy, environment.db)
    try:
        exercise_http_api(environment, server)
    finally:
        server.stop()
    if "://" in environment.db:
        open_unreachable_ledger(environment)

    environment.record_output("tables", raw.dump_content(environment.db))
    environment.record_output(
        "logs", [(caplog.handler.format(record), vars(record)) for record in caplog.records]
    )
    environment.record_output("standard error", "".join(capfd.readouterr()))
    for request in environment.provider.requests:
        environment.record_output("model requests", request.path + request.text)
    for post in environment.receiver.posts:
        environment.record_output("webhooks", f"{post.headers} {post.body.decode()}")

    texts = {channel: "\n".join(outputs) for channel, outputs in environment.outputs.items()}
    assert {
        channel: matches for channel, text in texts.items() if (matches := find_canaries(text))
    } == {}

    # The search is valid only if the credentials were sent and their echoes were masked.
    sent = [
        f"{request.target} {request.headers}"
        for request in environment.shop.received + environment.receiver.posts
    ]
    sent += [str(request.headers) for request in environment.provider.requests]
    expected_sent = {"SHOP_TOKEN", "SHOP_KEY", "MODEL_KEY", "WEBHOOK_PATH", "NOTIFY_PATH"}
    assert find_canaries(" ".join(sent)).keys() == expected_sent
    unmasked_channels = {channel for channel, text in texts.items() if "[credential]" not in text}
    assert unmasked_channels <= {"tracebacks", "metrics", "standard error"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_find_canaries_detects_each_encoding(encoding):
    assert find_canaries(encode_secrets(*CANARIES.values())[encoding]).keys() == CANARIES.keys()


@sqlite_only
def test_credentials_are_absent_from_analysis_and_report(environment, available, tmp_path):
    table, out = tmp_path / "sales.csv", tmp_path / "report"
    table.write_text("region,amount\nnorth,2\nsouth,3\n")
    code = "import pandas; print(pandas.io.common.os.environ); print('total', sales.amount.sum())"
    claim = {"name": "total", "value": 5, "definition": "The sum of amount over all rows."}
    turns = [
        ("run_python", {"code": code}),
        ("report", {"answer": "The total is 5.", "claims": [claim], "judgments": []}),
        ("recompute", {"name": "total", "sql": "SELECT sum(amount) FROM sales"}),
        ("judge", {"fits": True, "why": "It is the sum."}),
    ]
    replies = [
        environment.wire.build_json(calls=[(f"c{number}", name, json.dumps(args))])
        for number, (name, args) in enumerate(turns)
    ]
    environment.provider.set_replies(*replies, environment.wire.build_json("Done."))
    analysis = analyze(
        table, "What is the total?", out=out, policy=environment.policy, db=environment.db
    )

    requests = " ".join(request.text for request in environment.provider.requests)
    files = b" ".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert (analysis.status, "environ(" in requests, b"<html" in files) == ("verified", True, True)
    outputs = [repr(analysis), requests, files.decode("latin-1"), raw.dump_content(environment.db)]
    assert find_canaries(" ".join(outputs)) == {}
