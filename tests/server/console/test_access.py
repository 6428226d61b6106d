"""The console's access control, tested with raw HTTP requests."""

import re

from handrail.server.app import CONSOLE_ROUTES
from handrail.server.auth import tokens
from tests.server.support import iterate_routes
from tests.support.requirements import sqlite_only

pytestmark = sqlite_only


def create_session(server, actor_spec):
    response = server.http.post(
        f"{server.url}/console/sign-in", data={"token": server.create_token(actor_spec)}
    )
    server.http.cookies.clear()
    cookie = {"Cookie": response.headers["set-cookie"].partition(";")[0]}
    page = server.http.get(f"{server.url}/console", headers=cookie).text
    return cookie, re.search(r'name="csrf" value="(\w+)"', page)[1]


def test_forms_return_403_if_cross_site_or_without_the_csrf_token(server, shop):
    call = server.create_client("c1:customer").refund(50).json()["id"]
    cookie, csrf = create_session(server, "a:admin,supervisor")
    forged = [
        ({}, ""),
        ({}, create_session(server, "c2")[1]),
        ({"Sec-Fetch-Site": "same-site"}, csrf),
        ({"Origin": "null"}, csrf),
    ]
    for method, _, path in iterate_routes(CONSOLE_ROUTES, item_id=call):
        for headers, token in forged[2 if path.endswith("sign-in") else 0 :] * (method == "POST"):
            response = server.http.post(
                server.url + path, headers=cookie | headers, data={"csrf": token, "revision": "0"}
            )
            assert response.status_code == 403, path
    assert (
        server.http.post(f"{server.url}/v1/calls/{call}/approve", headers=cookie).status_code == 401
    )
    assert shop.paid == []


def test_pages_expose_and_change_nothing_for_the_wrong_role(server, shop):
    reply = server.create_client("c1:customer").post("/v1/messages", text="secret words").json()
    ids = {"item_id": reply["calls"][0]["id"], "conversation": reply["conversation"]}
    cookie, csrf = create_session(server, "c2:customer")
    unrestricted_routes = {
        "/",
        "/console",
        "/console/chat",
        "/console/conversations",
        "/console/sign-out",
    }
    form = {
        "csrf": csrf,
        "revision": "0",
        "outcome": "done",
        "text": "hi",
        "id": "c2",
        "token": "c1",
    }
    for method, route, path in iterate_routes(CONSOLE_ROUTES, **ids):
        if route not in unrestricted_routes:
            response = server.http.request(method, server.url + path, headers=cookie, data=form)
            assert response.status_code in (401, 403, 404), path
    for suffix in (f"?last={ids['item_id']}", "/conversations", "/chat"):
        page = server.http.get(f"{server.url}/console{suffix}", headers=cookie).text
        assert "A1" not in page.partition("<main")[2]
        assert ids["conversation"] not in page
    assert shop.paid == []


def test_session_cookie_is_secure_and_ends_with_its_parent_token(start_server):
    server = start_server({"public_url": "https://handrail.example.com"})
    form = {"token": (token := server.create_token("s1")), "next_path": "//example.com"}
    response = server.http.post(f"{server.url}/console/sign-in", data=form)
    cookie, *flags = response.headers["set-cookie"].split("; ")
    assert (cookie[:7], response.headers["location"]) == ("__Host-", "/console")
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(flags)
    page = server.http.get(f"{server.url}/console", headers={"Cookie": cookie})
    assert page.status_code == 200
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in page.headers["content-security-policy"]
    tokens.revoke_tokens(server.ledger, token)
    assert server.http.get(f"{server.url}/console", headers={"Cookie": cookie}).status_code == 401
    form = {"token": server.create_token("app", acts_for=[])}
    assert server.http.post(f"{server.url}/console/sign-in", data=form).status_code == 401
