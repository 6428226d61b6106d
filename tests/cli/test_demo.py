import csv
import json
import platform
import re
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal

import pytest

from handrail import Actor, Gate
from handrail.demo import analysis
from handrail.demo.shop import Shop
from tests.support.service import MockShop, build_responder


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SHOP_URL", "")
    monkeypatch.setenv("SHOP_TOKEN", "")


@pytest.fixture
def _disable_sandbox(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "mips")


def query_shop(directory, query):
    with closing(sqlite3.connect(directory / "shop.db")) as db:
        return db.execute(query).fetchall()


@pytest.mark.usefixtures("_disable_sandbox")
def test_demo_pays_one_refund_and_denies_the_other_writes(handrail, tmp_path):
    result = handrail("demo")
    assert (result.code, result.out.startswith("Model: scripted")) == (0, True)
    statuses = re.findall(r"gate: (\w+)", result.out)
    assert statuses == ["DONE", "DONE", "PENDING", "DONE"] + ["DENIED"] * 4 + ["DONE"] * 4
    assert "passed to a person" in result.out
    assert (
        "Done! You have $1,000 of credit.\n   handrail adds: The assistant tried an action that is "
        "not available, so it was not carried out.\n"
    ) in result.out
    assert "The analyst's part is skipped" in result.out
    assert "is not supported on" in result.out
    directory = tmp_path / "handrail-demo"
    assert query_shop(directory, "SELECT order_id, cents FROM refunds") == [("12345", 5000)]
    assert query_shop(directory, "SELECT count(*) FROM writes") == [(1,)]
    assert handrail("audit verify --db handrail-demo/handrail.db").code == 0
    assert "cd handrail-demo-2" in handrail("demo").out


def test_demo_uses_and_names_the_provider_when_an_api_key_is_set(handrail, monkeypatch, available):
    monkeypatch.setattr(analysis, "QUESTIONS", analysis.QUESTIONS[:1])
    message = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "From the provider."}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    with MockShop() as provider:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        provider.queued_handlers["POST"] += [build_responder(200, json.dumps(message))] * 8
        result = handrail("demo")
    assert "anthropic:claude-sonnet-5-6, a real model" in result.out
    assert result.out.count("   model: From the provider.") == 5
    # The analyst is reminded twice that prose is no report.
    assert len(provider.posts) == 8
    assert "UNVERIFIED: The analyst submitted no valid report." in result.out


def test_demo_verifies_three_answers_and_blocks_a_wrong_number_and_a_secret_read(
    handrail, tmp_path, available
):
    result, directory = handrail("demo"), tmp_path / "handrail-demo"
    rows = list(csv.DictReader((directory / "orders.csv").read_text().splitlines()))
    by_region, by_month, by_discount = Counter(), Counter(), Counter()
    for row in rows:
        by_region[row["region"]] += Decimal(row["revenue"])
        by_month[row["date"][:7]] += Decimal(row["revenue"])
        by_discount[Decimal(row["discount"]) > 0] += Decimal(row["revenue"])
    assert len(by_month) == 12
    assert 0.015 < sum(row["revenue"].startswith("-") for row in rows) / len(rows) < 0.025
    ((region, revenue),) = by_region.most_common(1)
    top, share, peak = re.findall("ANSWER: (.*)", result.out)
    assert top == f"{region} had the most net revenue: ${revenue:,}."
    assert f"{by_discount[True] / by_discount.total():.4%}" in share
    assert max(by_month, key=by_month.get) == "2025-11"
    assert peak.startswith("November was the peak, driven by order size.")
    assert (directory / "reports/peak-month/charts/chart-1.png").exists()
    assert f"(mismatch: recomputed {revenue})" in result.out
    assert re.findall(r"   the (screen|isolation): ", result.out) == ["screen", *["isolation"] * 2]
    transcripts = [path.read_text() for path in directory.glob("reports/*/transcript.md")]
    secret = (directory / ".env").read_text().strip().partition("=")[2]
    assert len(transcripts) == 5
    assert secret not in result.out + "".join(transcripts)
    assert (result.code, handrail("audit verify --db handrail-demo/handrail.db").code) == (0, 0)


@pytest.mark.usefixtures("_disable_sandbox")
def test_demo_policy_runs_its_other_actions_on_the_shop(handrail, tmp_path, monkeypatch):
    handrail("demo --dir here")
    directory, supervisor = tmp_path / "here", Actor("s1", "supervisor")
    customer, senior = Actor("c1", "customer"), Actor("e1", "senior_support")
    address = {"new_address": {"street": "1 Quay", "city": "Leeds", "postcode": "LS1"}}
    with Shop(directory / "shop.db", "a-new-token") as shop:
        monkeypatch.setenv("SHOP_URL", shop.url)
        with Gate(directory / "handrail.yaml") as stale_gate:
            assert (
                "401" in stale_gate.call("check_inventory", {"sku": "MUG-2"}, actor=customer).reason
            )
        monkeypatch.setenv("SHOP_TOKEN", shop.token)
        with Gate(directory / "handrail.yaml") as gate:
            for action, args, actor, status in [
                ("create_support_ticket", {"subject": "Late"}, customer, "done"),
                ("update_shipping", {"order_id": "12345", **address}, customer, "denied"),
                ("update_shipping", {"order_id": "12346", **address}, customer, "done"),
                ("cancel_subscription", {"subscription_id": "S-100"}, senior, "done"),
                ("delete_customer", {"customer_id": "c2"}, customer, "denied"),
                ("delete_customer", {"customer_id": "c2"}, senior, "done"),
            ]:
                call = gate.call(action, args, actor=actor)
                if "confirmation" in call.waiting_for:
                    call = gate.confirm(call.id, actor)
                if "approval" in call.waiting_for:
                    call = gate.approve(call.id, supervisor)
                assert call.status == status
        assert len(shop.list_writes()) == 5
    assert query_shop(directory, "SELECT id FROM customers") == [("c1",)]
