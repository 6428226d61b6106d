"""What an analysis takes from the policy and the machine: models, limits and the ledger."""

import json
import sys
from decimal import Decimal

import pytest

from handrail import Actor, Gate, HandrailError, ModelError, PolicyError
from handrail.analysis import analyze
from handrail.analysis.settings import Settings
from handrail.testing import ScriptedModel
from tests.analysis.scripts import (
    DONE,
    QUESTION,
    RecordingModel,
    build_call,
    build_cell,
    build_claim,
    build_report,
    build_verifier_turns,
)
from tests.support.service import MockShop, build_responder
from tests.support.shop import build_shop_policy


@pytest.mark.parametrize(
    ("sql", "status"), [("sum(revenue)", "verified"), ("sum(x)", "unverified")]
)
def test_metric_expression_verifies_and_invalid_metric_does_not(run_analysis, sql, status):
    total = build_report("It is 6,295.16.", [build_claim("net", 6295.16)])
    verifier = build_verifier_turns(net="SELECT sum(revenue) FROM sales")
    assert run_analysis([total], verifier, policy={"metrics": {"net": sql}}).status == status


def test_analyze_audits_every_call_and_excludes_user_actions(run_analysis, shop, db):
    refund = build_call("initiate_refund", order_id="12345", amount=5, reason="x")
    analyst, verifier = (
        RecordingModel([refund, build_cell("1"), build_report()]),
        RecordingModel([build_cell("2"), *build_verifier_turns()]),
    )
    policy, actor = build_shop_policy(shop.url), Actor("c1", ["customer"])
    assert run_analysis(analyst, verifier, policy=policy, db=db, actor=actor).status == "verified"
    assert analyst.tools == ["run_python", "report", "escalate_to_human"]
    assert verifier.tools == ["recompute", "judge", "escalate_to_human"]
    assert shop.posts == []
    with Gate(policy, db) as gate:
        done = [entry["action"] for entry in gate.audit.entries(status="done", actor="c1")]
        assert done == ["run_python", "run_python", "report", "recompute", "recompute", "judge"]
        assert gate.audit.verify().ok
        gate.freeze()
    with pytest.raises(HandrailError, match="frozen"):
        run_analysis(db=db)


def test_analyze_enforces_policy_limits_and_run_python_settings(run_analysis):
    rule = {"require": "'secret' not in args.code", "message": "Not that."}
    cells = {"roles": ["analyst"], "rules": [rule], "sandbox": {"allow_imports": ["os"]}}
    policy = {"agent": {"limits": {"cost_usd": 0.05}}, "actions": {"run_python": cells}}
    with pytest.raises(HandrailError, match="role analyst"):
        run_analysis(policy=policy)
    turns = [{**build_cell(code), "cost_usd": 0.03} for code in ("secret = 1", "import os")]
    analysis = run_analysis(
        [*turns, build_report()], policy=policy, actor=Actor("ana", ["analyst"])
    )
    assert [(cell_record.code, cell_record.error) for cell_record in analysis.cells] == [
        ("import os", None)
    ]
    assert (analysis.answer, analysis.cost_usd) == (None, Decimal("0.06"))
    assert "cost limit" in analysis.reasons[-1]
    with pytest.raises(PolicyError, match="can't wait for approvals"):
        run_analysis(policy={"actions": {"run_python": {"requires_approval": True}}})


def test_verifier_can_use_another_provider(run_analysis):
    def build_response(turn):
        blocks = [
            {
                "type": "tool_use",
                "id": f"t{n}",
                "name": tool_call["name"],
                "input": tool_call["args"],
            }
            for n, tool_call in enumerate(turn["calls"])
        ]
        usage = {"input_tokens": 1000, "output_tokens": 100}
        message = {"type": "message", "content": blocks, "stop_reason": "tool_use", "usage": usage}
        return build_responder(200, json.dumps(message))

    with MockShop() as provider:
        provider.queued_handlers["POST"] += map(build_response, build_verifier_turns())
        policy = {"agent": {"base_url": provider.url, "api_key": "dummy-key"}}
        analysis = run_analysis(verifier="anthropic:claude-sonnet-5-6", policy=policy)
    assert (analysis.status, analysis.cost_usd > 0) == ("verified", True)
    assert analysis.models == {"analyst": "scripted", "verifier": "anthropic:claude-sonnet-5-6"}
    assert "3734" not in str(provider.posts)


def test_choose_models_does_not_share_base_url_between_vendors(monkeypatch):
    chosen = []
    monkeypatch.setattr(
        "handrail.analysis.settings.choose_model", lambda _, *arguments: chosen.append(arguments)
    )
    settings, url = Settings(None, Actor("a")), "http://127.0.0.1:1"
    settings.choose_models("openai-chat:small", "anthropic:large", url, None)
    settings.choose_models("openai-chat:small", "openai-chat:large", url, None)
    assert chosen[1::2] == [("anthropic:large", None), ("openai-chat:large", url)]


def test_analyze_raises_and_leaves_no_files_when_model_never_responds(run_analysis, sales):
    with pytest.raises(ModelError, match="no turn 1"):
        run_analysis(ScriptedModel([]), out="report")
    assert [*sales.parent.iterdir()] == [sales]


def test_analyze_names_install_command_when_extra_is_missing(sales, monkeypatch, available):
    monkeypatch.setitem(sys.modules, "nbformat", None)
    with pytest.raises(HandrailError, match=r"\.\[analysis\]"):
        analyze(sales, QUESTION, model=ScriptedModel([]))


@pytest.mark.parametrize("side", ["analyst", "verifier"])
@pytest.mark.parametrize(
    "turns", [[build_call("escalate_to_human", reason="Stuck."), DONE], [build_call("nothing")] * 3]
)
def test_stopped_session_leaves_no_case_in_inbox(run_analysis, db, side, turns):
    policy = {"agent": {"limits": {"iterations": 2}}}
    analysis = run_analysis(**{side: turns}, db=db, policy=policy)
    assert f"The {side} stopped, because" in analysis.reasons[-1]
    assert "carried out" not in analysis.reasons[-1]
    with Gate(policy, db) as gate:
        assert gate.inbox() == []
        assert gate.audit.verify().ok
