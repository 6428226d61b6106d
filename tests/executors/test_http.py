"""The HTTP executor: request building, outcomes, retries and credential masking."""

import base64
import gzip
import json
import logging
import time
from urllib.parse import parse_qs, quote, unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import backoff
from handrail.policy.errors import EvaluationError
from handrail.policy.policy import Policy
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.service import (
    TOKEN,
    BlockingHandler,
    MockShop,
    build_responder,
    drop_response,
    get_unused_url,
)
from tests.support.shop import CUSTOMER, SUPPORT, build_shop_policy, call_lookup, call_refund

pytestmark = sqlite_only
UNFILTERED = {"rules": [], "returns": ["id", "total", "echo"]}
NO_FACTS = {"facts": {}, "rules": []}


@pytest.fixture
def plain_gate(open_gate, shop):
    """Return a factory for a gate with one read, `get`, that has no rule and no `returns`."""

    def open_plain_gate(http=None, parameters=None, **service):
        policy = build_shop_policy(shop.url, service=service)
        route = {"service": "shop", "method": "GET", "path": "/things", **(http or {})}
        policy["actions"] = {"get": {"effect": "read", "http": route, "parameters": parameters}}
        return open_gate(policy)

    return open_plain_gate


def call_read(gate, **args):
    return gate.call("get", args, actor=CUSTOMER)


def test_credentials_are_added_and_connections_are_pooled(gate, shop):
    for _ in range(3):
        call_lookup(gate)
    assert {request.headers["Authorization"] for request in shop.received} == {f"Bearer {TOKEN}"}
    assert len({request.port for request in shop.received}) == 1


@pytest.mark.parametrize(
    "order_id",
    ["../admin", "..", ".", "", " ", "a/b", "a\\b", "a\r\nX-Evil: 1", "%2e%2e", "a%252Fb", "..;"],
)
def test_argument_that_could_change_the_route_is_denied(gate, shop, order_id):
    assert call_lookup(gate, order_id).status == call_refund(gate, 5, order_id).status == "denied"
    assert shop.received == []


@pytest.mark.parametrize("order_id", ["a?x=1", "a#b", "a b", "@evil", "a;b", "é", "100%", "{x}"])
def test_other_arguments_stay_one_path_segment(gate, shop, order_id):
    call_lookup(gate, order_id)
    assert [request.target for request in shop.received] == [f"/orders/{quote(order_id, safe='')}"]


def test_build_request_keeps_any_argument_in_one_segment(db):
    route = Policy(build_shop_policy("http://127.0.0.1")).actions["refund"].route

    @given(st.text() | st.text("./\\%2eEfF5c?#; \n"))
    def check_segment(order_id):
        try:
            path = route.build_request({"args": {"order_id": order_id}})["path"]
        except EvaluationError:
            return
        assert not set(path) & set("?# \r\n")
        for decoded in (unquote(path), unquote(unquote(path))):
            _, orders, segment, refunds = decoded.replace("\\", "/").split("/")
            assert (orders, refunds) == ("orders", "refunds")
            assert segment not in ("", ".", "..")

    check_segment()


def test_other_arguments_go_to_the_query_and_cant_replace_a_credential(plain_gate, shop):
    parameters = {
        "q": "string",
        "tags": "array",
        "on": "boolean",
        "n": "number",
        "api_key": "string",
    }
    gate = plain_gate(parameters=parameters, query={"api_key": "real-key-123"})
    call_read(gate, q="a&b=c\r\n", tags=["x", "y"], on=True, n=0.0000001, api_key="forged")
    assert parse_qs(shop.received[0].target.partition("?")[2]) == {
        "q": ["a&b=c\r\n"],
        "tags": ["x", "y"],
        "on": ["true"],
        "n": ["0.0000001"],
        "api_key": ["real-key-123"],
    }


@pytest.mark.parametrize(
    ("part", "body"),
    [("body", b'{"cents":1999,"by":"c1","kind":"card"}'), ("form", b"cents=1999&by=c1&kind=card")],
)
def test_body_or_form_template_selects_sent_fields(plain_gate, shop, part, body):
    fields = {"cents": "args.amount * 100", "by": "actor.id", "kind": "'card'", "note": "args.note"}
    http = {"method": "POST", "path": "/customers/{actor.id}", part: fields}
    call_read(
        plain_gate(http, {"amount": "number", "note": "string", "x": "string"}), amount=19.99, x=""
    )
    assert (shop.posts[0].target, shop.posts[0].body) == ("/customers/c1", body)


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (build_responder(204), "done"),
        (build_responder(200, "ok", Content_Type="text/plain; charset=hex"), "done"),
        (build_responder(200, "{broken"), "done"),
        (build_responder(200, b"\xff", Content_Encoding="gzip"), "done"),
        (lambda h: (h.reply(200, "{", {"Content-Length": 9}), h.disconnect()), "done"),
        (build_responder(200, "[" * 5000 + "]" * 5000), "done"),
        *[(build_responder(code), "failed") for code in (400, 401, 404, 409, 422)],
        *[(build_responder(code), "unknown") for code in (408, 499, 500, 503)],
        *[(build_responder(code, Location="/orders/A1/refunds"), "unknown") for code in (302, 307)],
        (drop_response, "unknown"),
        (lambda h: (h.wfile.write(b"garbage\r\n\r\n"), h.disconnect()), "unknown"),
    ],
)
def test_write_is_sent_once_and_fails_only_when_it_had_no_effect(gate, shop, response, status):
    shop.queued_handlers["POST"].append(response)
    assert (call_refund(gate, 5).status, len(shop.posts)) == (status, 1)


def test_write_fails_on_connect_error_and_is_unknown_on_timeout(open_gate, shop_gate, shop):
    assert (
        call_refund(open_gate(build_shop_policy(get_unused_url(), **NO_FACTS)), 5).status
        == "failed"
    )
    shop.queued_handlers["POST"].append(pause := BlockingHandler())
    assert call_refund(shop_gate(service={"timeout": 0.2}, **NO_FACTS), 5).status == "unknown"
    pause.release.set()


def test_arguments_too_long_for_a_url_fail(plain_gate, shop):
    assert "too long" in call_read(plain_gate(parameters={"q": "string"}), q="x" * 100_000).reason


def test_read_has_bounded_retries_and_is_never_unknown(plain_gate, shop):
    shop.queued_handlers["GET"] += [build_responder(503), drop_response]
    assert call_read(plain_gate()).status == "done"
    shop.queued_handlers["GET"] += [build_responder(500, '"trace"')] * 9
    call = call_read(plain_gate())
    assert (call.status, len(shop.received)) == ("failed", 6)
    assert "trace" not in call.reason


def test_retry_after_is_obeyed_unless_it_is_long(plain_gate, shop, monkeypatch):
    delays = []
    monkeypatch.setattr(backoff, "sleep", delays.append)
    shop.queued_handlers["GET"] += [
        build_responder(429, Retry_After="3"),
        build_responder(429, Retry_After="3600"),
    ]
    assert (call_read(plain_gate()).status, delays, len(shop.received)) == ("failed", [3], 2)


def test_read_follows_only_same_origin_redirects(plain_gate, shop):
    with MockShop() as other_service:
        shop.queued_handlers["GET"] += [build_responder(302, Location="/moved")]
        assert (call_read(plain_gate()).status, shop.received[1].target) == ("done", "/moved")
        for location in (other_service.url, other_service.url.removeprefix("http:"), "http://[bad"):
            shop.queued_handlers["GET"] += [build_responder(307, Location=location)]
            assert call_read(plain_gate()).status == "failed"
        assert other_service.received == []
    shop.queued_handlers["GET"] += [build_responder(302, Location="/again")] * 50
    assert "too many" in call_read(plain_gate()).reason


@pytest.mark.parametrize(
    "response",
    [
        build_responder(200, "1" * 2000),
        build_responder(200, gzip.compress(b"1" * 10**7), Content_Encoding="gzip"),
    ],
)
def test_response_over_size_limit_is_rejected(plain_gate, shop, response):
    shop.queued_handlers["GET"].append(response)
    assert "over the limit" in call_read(plain_gate(max_response_bytes=1000)).reason


def test_read_times_out_when_body_arrives_slowly(plain_gate, shop):
    def send_body_slowly(handler):
        handler.reply(200, "", {"Content-Length": 200})
        for _ in range(200):
            handler.wfile.write(b" ")
            time.sleep(0.02)

    shop.queued_handlers["GET"].append(send_body_slowly)
    assert "too long" in call_read(plain_gate(timeout=0.3, retries=0)).reason


@pytest.mark.parametrize(
    ("body", "content_type", "result"),
    [
        ("12345", "text/plain", "12345"),
        ('\ufeff{"a": 1}', "application/json", {"a": 1}),
        ('{"a": 1}', "text/html", {"a": 1}),
        ("é".encode("latin-1"), "text/plain; charset=latin-1", "é"),
    ],
)
def test_body_is_parsed_as_json_or_text(plain_gate, shop, body, content_type, result):
    shop.queued_handlers["GET"].append(build_responder(200, body, Content_Type=content_type))
    assert call_read(plain_gate()).result == result


def test_error_response_exposes_only_its_error_fields(gate, shop):
    assert "404 Not Found" in call_lookup(gate, "Z9").reason
    assert "no such order" in call_lookup(gate, "Z9").reason
    shop.queued_handlers["POST"].append(build_responder(422, '{"amount": ["must be even"]}'))
    assert "must be even" in call_refund(gate, 5).reason
    shop.queued_handlers["GET"].append(
        build_responder(410, '{"error": "archived", "order": {"note": "private"}}')
    )
    reason = call_lookup(gate).reason
    assert "archived" in reason
    assert "private" not in reason


def test_one_actors_cookie_is_not_sent_for_another(gate, shop):
    shop.queued_handlers["GET"].append(build_responder(200, "{}", Set_Cookie="session=1"))
    call_lookup(gate), call_lookup(gate, actor=SUPPORT)
    assert shop.received[1].headers["Cookie"] is None


@pytest.mark.parametrize("status", [200, 401, 422, 500])
def test_echoed_credential_is_masked_in_results_ledger_and_logs(
    shop_gate, shop, db, caplog, status
):
    caplog.set_level(logging.DEBUG)
    encodings = [TOKEN, quote(TOKEN, safe=""), base64.b64encode(TOKEN.encode()).decode()]
    order = {"id": "A1", "customer_id": "c1", "total": 80, "refunded": 0}
    echo = {"echo": {TOKEN: encodings}, "error": "x" * 960 + f"Bearer {TOKEN}", **order}
    body = json.dumps(echo).replace("/", "\\/").replace("canary-t0ken", "\\u0063anary-t0ken", 1)
    shop.queued_handlers["GET"] += [build_responder(status, body)] * 6
    shop.queued_handlers["POST"] += [build_responder(status, body)]
    gate = shop_gate(lookup=UNFILTERED)
    calls = [call_lookup(gate), call_refund(gate, 50), call_refund(shop_gate(**NO_FACTS), 5)]
    all_output = (
        repr([calls, gate.inbox(), gate.policy.services]) + raw.dump_content(db) + caplog.text
    )
    assert "canary" not in all_output
    assert encodings[2] not in all_output
    assert ("[credential]" in all_output) == (status != 401)


def test_non_credential_header_is_not_masked(plain_gate, shop):
    basic = "Basic " + base64.b64encode(b"user:hunter2-pass").decode()
    headers = {"X-Tenant": "acme", "Accept": "application/vnd.shop+json", "Authorization": basic}
    shop.queued_handlers["GET"].append(
        build_responder(200, '["acme", "application/vnd.shop+json", "hunter2-pass"]')
    )
    assert call_read(plain_gate(headers=headers)).result == [
        "acme",
        headers["Accept"],
        "[credential]",
    ]


def test_masking_does_not_affect_rules_or_short_values(shop_gate, shop):
    headers = {"X-Signature-Version": "2", "X-Auth-Mode": "1", "X-Session-Tier": "level2"}
    rules = [{"require": "order.tier != 'level2'"}]
    gate = shop_gate(service={"headers": headers}, rules=rules, lookup={"returns": ["eta", "n"]})
    shop.orders["A1"].update(tier="level2", eta="2027-01-02", n=1)
    assert call_lookup(gate).result == {"eta": "2027-01-02", "n": 1}
    assert (call_refund(gate, 5).status, shop.posts) == ("denied", [])


def test_request_built_from_echoed_credential_is_denied(shop_gate, shop, db):
    http = {"service": "shop", "method": "POST", "path": "/x", "body": {"a": "order.echo"}}
    http["body"]["amount"] = "args.amount"
    shop.orders["A1"]["echo"] = TOKEN
    assert (call_refund(shop_gate(http=http), 5).status, shop.posts) == ("denied", [])
    assert "canary" not in raw.dump_content(db)


def test_error_page_does_not_bypass_result_rule(gate, shop):
    shop.queued_handlers["GET"].append(
        build_responder(410, "<order>private</order>", Content_Type="text/xml")
    )
    assert call_lookup(gate).reason == "The service answered 410 Gone."


def test_result_rule_sees_unmasked_facts(open_gate, shop):
    policy = build_shop_policy(shop.url)
    facts = {"first": {"action": "lookup", "with": {"order_id": "args.order_id"}}}
    rules = [{"require": "result.echo != first.echo"}]
    policy["actions"]["again"] = {**policy["actions"]["lookup"], "facts": facts, "rules": rules}
    shop.orders["A1"]["echo"] = TOKEN
    assert open_gate(policy).call("again", {"order_id": "A1"}, actor=CUSTOMER).status == "denied"


def test_webhook_secret_model_key_and_base64_token_are_masked(shop_gate, shop, monkeypatch):
    secrets = ["whsec_" + "canary01" * 4, "dummy-canary-model-key"]
    monkeypatch.setenv("OPENAI_API_KEY", secrets[1])
    server = {"webhooks": [{"url": "http://127.0.0.1/", "secret": secrets[0]}]}
    gate = shop_gate(top={"server": server})
    encoded = [base64.b64encode(f"{'u' * n}{TOKEN}!".encode()).decode() for n in range(3)]
    shop.orders["A1"]["total"] = [*secrets, *encoded]
    returned = gate.call("lookup", {"order_id": "A1"}, actor=CUSTOMER).result["total"]
    assert ["[credential]" in text for text in returned] == [True] * 5


@pytest.mark.parametrize("uses_proxy", [False, True])
def test_read_times_out_when_headers_arrive_slowly(plain_gate, shop, uses_proxy):
    """Fails if httpx2 stops using the private `_pool._network_backend` that we replace."""

    def send_headers_slowly(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        for _ in range(400):
            handler.wfile.write(b"a")
            time.sleep(0.02)
        handler.wfile.write(b"\r\nContent-Length: 0\r\n\r\n")

    shop.queued_handlers["GET"].append(send_headers_slowly)
    gate = plain_gate(timeout=0.5, retries=0, proxy=shop.url if uses_proxy else None)
    call = call_read(gate)
    assert (call.status, "took too long" in call.reason) == ("failed", True)
    assert shop.received[0].target.startswith("http://") == uses_proxy
