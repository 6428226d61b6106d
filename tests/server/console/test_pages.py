import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.analysis import scripts
from tests.support import raw
from tests.support.requirements import require_capability, sqlite_only
from tests.support.service import drop_response
from tests.support.shop import build_tool_turn

pytestmark = sqlite_only
MAX_TAB_PRESSES = 12
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
# A page update takes a poll interval and a request, and both are slow on a loaded machine.
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require_capability(program, "Chromium is not installed. The console's tests drive it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def sign_in(browser):
    """Opens an invitation in a new browser context, and fails on a blocked or external resource."""
    contexts, errors = [], []

    def open_signed_in_page(server, actor_spec, **options):
        def record_csp_violation(message):
            if "Security Policy" in message.text:
                errors.append(message.text)

        def record_external_request(request):
            if not request.url.startswith(server.url):
                errors.append(request.url)

        contexts.append(browser.new_context(**options))
        contexts[-1].set_default_timeout(TIMEOUT_MS)
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on("console", record_csp_violation)
        page.on("request", record_external_request)
        page.goto(server.create_invitation(actor_spec))
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
        return page

    yield open_signed_in_page
    for context in contexts:
        context.close()
    assert errors == []


def click_controls(page, *names):
    for name in names:
        page.get_by_text(name, exact=True).and_(page.locator("button, summary, a")).first.click()


def test_inbox_shows_a_new_call_and_one_click_approves_it(server, sign_in, shop):
    page = sign_in(server, "s1:supervisor")
    server.create_client("c1:customer").post("/v1/messages", text="My kettle is dented")
    card = page.locator("article")
    for expected in ("c1", '"A1"', "customer_id", "args.amount > 20", "hours left", "My kettle"):
        expect(card).to_contain_text(expected)
    click_controls(page, "Approve")
    expect(page.locator(".banner[role=status]")).to_contain_text("done")
    assert shop.paid == [50]


def test_call_can_be_edited_on_a_narrow_viewport(server, sign_in, shop):
    server.create_client("c1:customer").refund(50)
    page = sign_in(server, "s1:supervisor", viewport={"width": 360, "height": 740})
    click_controls(page, "Edit")
    page.get_by_label("amount").first.fill("$30")
    click_controls(page, "Approve as edited")
    expect(page.locator("main")).to_contain_text("Nothing was changed: `amount`")
    click_controls(page, "Back to the inbox", "Edit")
    page.get_by_label("amount").first.fill("30.50")
    click_controls(page, "Approve as edited")
    expect(page.locator(".banner[role=status]")).to_contain_text("done")
    assert [post.json for post in shop.posts] == [{"amount": 30.5, "reason": "dented"}]


def test_call_can_be_rejected_on_a_narrow_viewport(server, sign_in, shop):
    customer = server.create_client("c1:customer")
    call = customer.refund(60, "A2").json()
    page = sign_in(server, "s1:supervisor", viewport={"width": 360, "height": 740})
    click_controls(page, "Reject")
    page.get_by_label("Reason, which").fill("No receipt")
    click_controls(page, "Reject this call")
    expect(page.locator("article")).to_have_count(0)
    assert "No receipt" in customer.get(f"/v1/calls/{call['id']}").json()["reason"]
    assert shop.paid == []


def test_call_can_be_approved_with_the_keyboard(server, sign_in, shop):
    server.create_client("c1:customer").refund(50)
    page = sign_in(server, "s1:supervisor")
    for _ in range(MAX_TAB_PRESSES):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "Approve":
            page.keyboard.press("Enter")
            break
    expect(page.locator("article")).to_have_count(0)
    assert shop.paid == [50]


def test_stale_page_cannot_approve_a_newer_revision(start_server, sign_in, shop):
    server = start_server(confirm=True)
    customer = server.create_client("c1:customer")
    path = f"/v1/calls/{customer.refund(50).json()['id']}"
    page = sign_in(server, "s1:supervisor", java_script_enabled=False)
    server.create_client("s2:supervisor").post(f"{path}/approve", args={"amount": 79})
    click_controls(page, "Approve")
    expect(page.get_by_role("heading", name="The decision was not applied")).to_be_visible()
    assert shop.paid == []


def test_card_decided_elsewhere_keeps_its_position_and_is_disabled(server, sign_in):
    customer = server.create_client("c1:customer")
    first, second = (customer.refund(50, order).json()["id"] for order in ("A1", "A2"))
    page = sign_in(server, "s1:supervisor")
    bounding_box = page.locator(f"#{second}").bounding_box()
    server.create_client("s2:supervisor").post(f"/v1/calls/{first}/reject")
    expect(page.locator(f"#{first}").get_by_role("button", name="Approve")).to_be_disabled()
    assert page.locator(f"#{second}").bounding_box() == bounding_box


def test_unknown_write_can_be_resolved(server, sign_in, shop):
    shop.queued_handlers["POST"] = [drop_response]
    customer = server.create_client("c1:customer")
    call = customer.refund(5).json()
    page = sign_in(server, "s1:supervisor")
    click_controls(page, "It took effect", "Record as done")
    expect(page.locator("article")).to_have_count(0)
    assert customer.get(f"/v1/calls/{call['id']}").json()["status"] == "done"


def test_overview_shows_counts_and_limits_and_freezes_actions(start_server, sign_in, shop):
    server = start_server(caps=[{"sum": "args.amount", "limit": "500/day per actor"}])
    customer = server.create_client("c1:customer")
    customer.refund(12.5)
    page = sign_in(server, "a:admin")
    click_controls(page, "Overview", "Freeze")
    expect(page.locator("main")).to_contain_text("All actions are frozen")
    assert customer.refund(5).json()["status"] == "denied"
    click_controls(page, "Unfreeze")
    for expected in ("Nothing is frozen", "1 done", "1 denied", "12.5 of 500/day per actor"):
        expect(page.locator("main")).to_contain_text(expected)
    assert (customer.refund(5).json()["status"], shop.paid) == ("done", [12.5, 5])


def test_chat_shows_a_confirmation_a_staff_answer_and_a_late_reply(start_server, sign_in, shop):
    script = [
        build_tool_turn("refund", order_id="A1", amount=5),
        {"text": "Please confirm."},
        build_tool_turn("escalate_to_human", reason="unhappy"),
        {"text": "I am back."},
    ]
    server = start_server(script=script, confirm=True)
    user, supervisor = sign_in(server, "c1:customer"), sign_in(server, "s1:supervisor")
    click_controls(user, "Chat")
    user.get_by_label("Message").fill("Refund A1")
    user.keyboard.press("Enter")
    expect(user.locator("#messages")).to_contain_text(
        "is waiting for your confirmation and has not"
    )
    click_controls(user, "Confirm")
    click_controls(supervisor, "Answer or close", "Answer the user")
    supervisor.get_by_label("Your answer").fill("Sorry about that.")
    click_controls(supervisor, "Send")
    expect(user.locator("#messages")).to_contain_text("Sorry about that.")
    click_controls(supervisor, "Full transcript", "Close", "Return to the agent")
    expect(user.locator("#messages")).to_contain_text("I am back.")
    assert shop.paid == [5]


def test_untrusted_text_is_escaped_and_fits_a_narrow_viewport(start_server, sign_in, shop):
    shop.orders["A1"]["note"] = MARKUP
    reason = f"{MARKUP} \u202egnp.exe \u3164 p\u0430ypal {'x' * 300}"
    script = [
        {**build_tool_turn("refund", order_id="A1", amount=50, reason=reason), "text": reason},
        {"text": reason},
    ]
    server = start_server(script=script)
    reply = (
        server.create_client(f"{MARKUP}:support")
        .post("/v1/messages", text=reason, conversation="<b>?#")
        .json()
    )
    page = sign_in(server, "a:admin,supervisor", viewport={"width": 360, "height": 740})
    assert page.locator(".arguments mark").all_inner_texts() == ["\\u202e", "\\u3164", "\u0430"]
    expect(page.locator("blockquote")).to_contain_text(MARKUP)
    pages = [
        "",
        f"/items/{reply['calls'][0]['id']}",
        "/conversations",
        "/conversations/%3Cb%3E%3F%23",
    ]
    for path in [
        *pages,
        "/people",
        f"/audit?actor={MARKUP}",
        "/overview",
        "/chat",
        "/analyses",
    ]:
        assert page.goto(f"{server.url}/console{path}").status == 200
        assert page.locator("main img, main script, main b").count() == 0
        assert "\u202e" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_audit_page_filters_entries_and_reports_a_broken_chain(server, sign_in, db):
    server.create_client("c1:customer").refund(5)
    server.create_client("c2:customer").refund(5)
    page = sign_in(server, "a:auditor")
    click_controls(page, "Audit log")
    page.get_by_label("Status").select_option("denied")
    click_controls(page, "Filter")
    expect(page.locator(".entry")).to_have_count(1)
    expect(page.locator("main")).to_contain_text("The chain is valid")
    raw.execute_sql(db, "UPDATE handrail_audit SET status = 'done' WHERE status = 'denied'")
    click_controls(page, "Verify again")
    expect(page.locator("main")).to_contain_text("Chain verification failed")


def test_invitation_works_once_and_its_session_can_be_revoked(server, sign_in, browser):
    admin = sign_in(server, "a:admin")
    click_controls(admin, "Users")
    admin.get_by_label("Actor id").fill("s1")
    admin.get_by_label("supervisor", exact=True).check()
    click_controls(admin, "Create invitation")
    link = admin.get_by_label("Invitation link").input_value()
    assert [server.http.get(link).status_code for _ in range(2)] == [200, 200]
    with browser.new_context() as context:
        invited = context.new_page()
        invited.goto(link)
        click_controls(invited, "Sign in")
        expect(invited.locator("header")).to_contain_text("s1")
        assert server.http.get(link).status_code == 401
        click_controls(admin, "Users")
        admin.get_by_label("Revoke the session of s1").click()
        expect(admin.get_by_label("Revoke the session of s1")).to_have_count(0)
        assert invited.reload().status == 401


def test_item_page_updates_when_its_case_changes(start_server, sign_in):
    server = start_server(script=[build_tool_turn("escalate_to_human", reason="x")])
    customer = server.create_client("c1")
    customer.post("/v1/messages", text="\u200b" * 9_999 + "!", conversation="chat")
    page = sign_in(server, "s1:supervisor")
    assert len(page.content()) < 50_000
    click_controls(page, "Answer or close")
    # Wait for the item page, so that only a poll can display the next message.
    expect(page.locator("#outcome")).to_be_attached()
    customer.post("/v1/messages", text="Anybody there?", conversation="chat").raise_for_status()
    expect(page.locator("article")).to_contain_text("Anybody there?")
    server.create_client("s2:supervisor").post(f"/v1/cases/{page.url.rpartition('/')[2]}/close")
    expect(page.locator("#outcome")).to_contain_text("closed")
    expect(page.locator("article")).to_contain_text("No longer waiting")


def test_analysis_page_shows_the_report_of_an_upload(start_analysis_server, sign_in):
    page = sign_in(start_analysis_server(), "a1:analyst")
    click_controls(page, "Analyses")
    file = {"name": "sales.csv", "mimeType": "text/csv", "buffer": scripts.SALES.encode()}
    page.locator("[type=file]").set_input_files(file)
    for label in ("Question", "Another question"):
        page.get_by_label(label).fill(scripts.QUESTION)
        with page.expect_navigation():
            click_controls(page, "Analyse")
        expect(page.frame_locator("iframe").locator("body")).to_contain_text(scripts.ANSWER)
