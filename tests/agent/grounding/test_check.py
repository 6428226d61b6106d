import random
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from handrail import Agent, ModelError
from handrail.agent import prompts
from handrail.agent.conversation import Conversation
from handrail.agent.grounding import sources
from handrail.agent.models.protocol import Notice, Results, ToolCall, ToolResult, Turn, UserText
from handrail.testing import ScriptedModel
from tests.agent.recording_model import RecordingModel
from tests.support.shop import CUSTOMER, SUPERVISOR, build_tool_turn

ORDER = {"id": 12345, "total": 49.9, "shipping": 5, "eta": "2027-03-03"}
CORRECTED = "I can't say."


def build_text_turns(*texts):
    return [{"text": text} for text in texts]


def is_reply_accepted(gate, text, *earlier_turns, message="Well?"):
    script = [*earlier_turns, *build_text_turns(text, CORRECTED)]
    reply = Agent(gate, ScriptedModel(script)).send(message, CUSTOMER)
    assert reply.model_text in (text, CORRECTED)
    return reply.model_text == text


@pytest.fixture
def check_reply(open_gate):
    """Return a function that tells whether a reply is accepted after a read with a given result."""
    gate, results = open_gate({"agent": {"instructions": "Express is $12. Return in 30 days."}}), []
    gate.action(name="read", effect="read")(lambda query="": results.pop())

    def run_turn(result, text, query=""):
        results.append(result)
        return is_reply_accepted(gate, text, build_tool_turn("read", query=query))

    return run_turn


@pytest.mark.parametrize(
    ("result", "supported", "unsupported"),
    [
        (ORDER, "It comes on March 3.", "It comes on March 4."),
        (ORDER, "Wednesday, 3 March 2027", "Tuesday, 3 March 2027"),
        (ORDER, "Am 3. März 2027", "Am 3. März 2028"),
        (ORDER, "Wed, Mar 3", "Sat, Mar 3"),
        (ORDER, "March 3 (Wednesday)", "March 3 (Friday)"),
        (ORDER, "Wednesday 3rd", "Monday 8th"),
        (ORDER, "It is on the 2nd or 4th floor.", "It is on the 2nd or 4th."),
        (ORDER, "See https://shop.example/2024/11/05/faq", "See 2024/11/05"),
        (ORDER, "Version 2.10.2024", "From 2.10.2024"),
        (ORDER, "It weighs 61 pounds.", "It costs 61 pounds."),
        (ORDER, "Use PHP 8.2", "Send PHP 820"),
        (ORDER, "It films in 720p.", "It is 72p."),
        (ORDER, "12 Canadian dollars", "61 Canadian dollars"),
        (ORDER, "Refund 123 is on its way.", "I will refund 123."),
        (ORDER, "| Kg | Price |\n|-|-|\n| 1.25 | 49.90 |", "| Kg | Price |\n|-|-|\n| 1 | 61.25 |"),
        (ORDER, "| Total weight |\n|-|\n| 1.25 |", "| Total |\n|-|\n| 1.25 |"),
        ({"count": 17}, "Total: 17", "Total: $17"),
        ({"fees": {"seat": 35}, "seat": 14}, "$35", "$14"),
        ({"prices": {"month": 35}, "month": 11}, "$35", "$11"),
        ({"total_order": 250, "order": 77}, "$250", "$77"),
        ({"amount_on_hold": 80, "paid_on": 17}, "$80", "$17"),
        ({"next_day": 4.95, "day": 17}, "$4.95", "$17"),
        (ORDER, "By the 3rd.", "By the 4th."),
        (ORDER, "In March.", "In April."),
        (ORDER, "It was $49.90.", "It was $12,345."),
        (ORDER, "Your total is 49.90.", "Your total is 59.99."),
        (ORDER, "Twelve dollars.", "Thirty dollars."),
        (ORDER, "$54.90 or $44.90", "$55.90"),
        (ORDER, "3 of them cost $149.70.", "3 of them cost $149.90."),
        (ORDER, "About $50.", "Exactly $50."),
        (ORDER, "$49.90", "$2,027"),
        ({"total": 80, "refunded": 30}, "$50 is left.", "$55 is left."),
        ({"total": 312.75}, "3 payments of $104.25", "3 payments of $105.25"),
        (
            [{"shop": shop, "paid": 10.01 + 2**i} for i, shop in enumerate("abacadaeafag")],
            "$1,425.06",
            "$1,426.60",
        ),
        ({"total_cents": 4990}, "$49.90", "$4,990"),
        ({"amount": 4990, "currency": "usd"}, "$49.90", "$499"),
        ({"total": 1300}, "$1,300", "$13"),
        ({"created": 1804075200}, "March 3, 2027", "$1,804,075,200"),
        ({"created_ms": 1804075200000}, "March 3", "March 2"),
        ({"2027-03-03": "free"}, "March 3", "March 5"),
        ([{"price": 4.25, "qty": 6}, {"price": 8.1, "qty": 2}], "$41.70", "$42.70"),
        ('{"eta": "2027-03-03", "zip": 94110}', "March 3", "$94,110"),
        ({"total": 49.9, "log": "x" * 30_000, "fee": 7.77}, "$49.90", "$7.77"),
    ],
)
def test_figure_is_accepted_only_with_a_source(check_reply, result, supported, unsupported):
    assert (check_reply(result, supported), check_reply(result, unsupported)) == (True, False)


def test_random_amount_is_rarely_derivable_from_many_amounts(check_reply):
    generator = random.Random(1)
    totals = generator.sample(range(5, 500), 40)
    others = generator.sample(sorted(set(range(5, 500)) - set(totals)), 60)
    result = [{"total": total} for total in totals]
    assert sum(check_reply(result, f"You owe ${amount}.") for amount in others) <= 9
    a, b = totals[3], totals[17]
    assert check_reply(result, f"${a} and ${b} make ${a + b}.")
    assert check_reply(result, f"${a + b} for ${a} and ${b}.")
    assert check_reply(result, f"In all, ${sum(totals)}.")


def test_user_message_and_tool_description_are_sources(open_gate):
    gate = open_gate({})
    gate.action(name="wrap", description="Gift wrap, for $3.50.")(lambda: None)
    assert is_reply_accepted(gate, "$20 on June 5, and $3.50.", message="Send 20 on 5 June")
    assert not is_reply_accepted(gate, "$20", message="Where is order 20?")


def test_agent_escalates_after_one_failed_correction_per_message(gate):
    model = RecordingModel(
        build_text_turns("It is $7.", "Unknown.", "On May 9.", "On May 10.", "$8", "Sorry.")
    )
    agent = Agent(gate, model)
    assert agent.send("How much?", CUSTOMER, "c1").text == "Unknown."
    assert '"$7"' in model.prompts[1].messages[-1].text
    reply = agent.send("When?", CUSTOMER, "c1")
    assert (reply.status, len(model.prompts), "May" in str(reply)) == ("escalated", 4, False)
    (case,) = gate.inbox()
    assert "On May 10." in str(case.transcript)
    gate.close_case(case.id, SUPERVISOR, "Tell them to wait.")
    assert agent.resume("c1").text == "Sorry."


def test_correction_notice_is_not_a_source(gate):
    agent = Agent(gate, ScriptedModel(build_text_turns("It is $7.", "It is $7.")))
    assert agent.send("How much?", CUSTOMER).status == "escalated"


def test_reply_is_accepted_when_check_figures_is_false(open_gate):
    assert is_reply_accepted(open_gate({"agent": {"check_figures": False}}), "It is $7, on May 9.")


def test_resume_does_not_return_withheld_reply(gate, shop_gate):
    with pytest.raises(ModelError):
        Agent(gate, ScriptedModel(build_text_turns("It is $7."))).send("How much?", CUSTOMER, "c1")
    reply = Agent(shop_gate(), ScriptedModel(build_text_turns("It is $7.", "It is $8."))).resume(
        "c1"
    )
    assert (reply.status, "$" in reply.text) == ("escalated", False)


def test_send_returns_no_withheld_text_when_stopped_early(gate):
    agent = Agent(gate, model := RecordingModel(build_text_turns("It is $7.")))
    assert agent.send("How much?", CUSTOMER, until=lambda: bool(model.prompts)).text == ""


@pytest.mark.parametrize(("amount", "is_accepted"), [(7, True), (37, True), (137, False)])
def test_write_amount_is_a_source_unless_denied(gate, amount, is_accepted):
    assert (
        is_reply_accepted(
            gate, f"${amount}", build_tool_turn("refund", order_id="A1", amount=amount)
        )
        == is_accepted
    )


def test_denial_is_a_source_for_its_limit_but_not_for_quoted_arguments(shop_gate):
    parameters = {"order_id": {"type": "string"}, "amount": {"type": "number", "maximum": 70}}
    gate = shop_gate(parameters=parameters)
    assert is_reply_accepted(gate, "$70", build_tool_turn("refund", order_id="A1", amount=137))
    for sent in (137, "$137", "due 2027-03-09", "\n$137"):
        call = build_tool_turn("refund", order_id="A1", amount=sent)
        assert (
            is_reply_accepted(gate, "$137", call),
            is_reply_accepted(gate, "March 9", call),
        ) == (False, False)


def test_echoed_model_text_is_not_a_source(gate, check_reply):
    call = build_tool_turn("refund", order_id="A1", amount=37, reason="due March 9")
    agent = Agent(gate, ScriptedModel([call, *build_text_turns("Asked.", "March 9", CORRECTED)]))
    gate.approve(agent.send("Refund.", CUSTOMER, "c1").calls[0].id, by=SUPERVISOR)
    assert agent.resume("c1").text == CORRECTED
    assert not check_reply("Nothing for due March 9", "March 9", query="due March 9")
    assert not check_reply("Nothing for DUE MARCH 9", "March 9", query="due March 9")
    assert not check_reply(r"Nothing for 'a\n due March 9'", "March 9", query="a\n due March 9")
    assert not check_reply("Nothing", "March 9", query="2027-03-09")


def test_rejection_reason_and_operator_message_are_sources(gate):
    script = [
        build_tool_turn("refund", order_id="A1", amount=37),
        *build_text_turns("Asked.", "$23.17 on May 9"),
    ]
    agent = Agent(gate, ScriptedModel([*script, *build_text_turns("$61.13")]))
    call = agent.send("Refund.", CUSTOMER, "c1").calls[0]
    gate.reject(call.id, by=SUPERVISOR, reason="We pay $23.17 on 9 May.")
    assert agent.resume("c1").model_text == "$23.17 on May 9"
    conversation = Conversation(gate.ledger, "c1", "worker")
    with conversation.acquire_lease(CUSTOMER, may_create=False):
        conversation.append(prompts.build_staff_notice("You get $61.13."))
    with conversation.begin_transaction(release=True):
        pass
    assert agent.send("How much?", CUSTOMER, "c1").text == "$61.13"


def test_case_closing_note_is_a_source(gate):
    agent = Agent(
        gate,
        ScriptedModel([build_tool_turn("escalate_to_human", reason="?"), *build_text_turns("$9")]),
    )
    agent.send("Help", CUSTOMER, "c1")
    gate.close_case(gate.inbox()[0].id, SUPERVISOR, "Offer $9.")
    assert agent.resume("c1").text == "$9"


def test_calls_run_when_text_of_same_turn_is_withheld(gate, shop):
    turn = {"text": "It comes on May 9.", **build_tool_turn("refund", order_id="A1", amount=5)}
    model, chunks = RecordingModel([turn, *build_text_turns("Paid $5.")]), []
    Agent(gate, model).send("Refund.", CUSTOMER, on_text=chunks.append)
    assert ("".join(chunks), shop.paid) == ("It comes on \n\nPaid $5.", [5])
    assert [type(m) for m in model.prompts[1].messages] == [UserText, Turn, Results, Notice]
    assert not next(gate.audit.entries()).get("stated_reason")


class SummarizingModel(ScriptedModel):
    def respond(self, prompt, on_text=None):
        if prompt.purpose == "summary":
            return Turn("The total was $33.33.")
        return super().respond(prompt, on_text)


@pytest.mark.parametrize("max_length", [sources.MAX_INDEX_LENGTH, 12])
def test_sources_survive_summary_and_restart_but_exclude_summary(
    shop_gate, monkeypatch, max_length
):
    monkeypatch.setattr(sources, "MAX_INDEX_LENGTH", max_length)
    answers = ["Noted."] * 4 + ["$80 on May 9", "$33.33", CORRECTED]
    script = [build_tool_turn("lookup", order_id="A1"), *build_text_turns(*answers)]
    texts = []
    for message in ("By 9 May?", "1 June", "2 June", "3 June", "Total?", "Again?"):
        gate = shop_gate(top={"agent": {"limits": {"turns": 2}}})
        texts.append(Agent(gate, SummarizingModel(script)).send(message, CUSTOMER, "c1").text)
    assert texts[-2:] == ["$80 on May 9", CORRECTED]


def test_message_is_indexed_once_and_only_when_reply_has_figure(gate, monkeypatch):
    indexed, index_text = [], sources.index_text
    monkeypatch.setattr(
        sources, "index_text", lambda text: indexed.append(text) or index_text(text)
    )
    agent = Agent(gate, ScriptedModel(build_text_turns("Hello.", "$1", "$1 and $2")))
    agent.send("I paid $1", CUSTOMER, "c1")
    assert indexed == []
    agent.send("I paid $2", CUSTOMER, "c1"), agent.send("So?", CUSTOMER, "c1")
    assert [text for text in indexed if "paid" in text] == ["I paid $1", "I paid $2"]


def test_importing_agent_does_not_import_figure_check():
    code = "import sys; from handrail import Agent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "handrail.agent.loop" in loaded
    assert "handrail.text" not in loaded
    assert "handrail.agent.grounding.check" not in loaded


def test_indexing_is_not_exponential_in_nested_quantities(check_reply):
    result = {"price": 3}
    for _ in range(30):
        result = {"qty": 2, "price": 3, "parts": [result]}
    assert check_reply(result, "$3")


WORDS = [*"$€%-.,/ 09", "1e999", "0e999", "9" * 30, "May ", "Friday, ", "the 3rd", "about ", "2027"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=10).map("".join)
KEYS = st.sampled_from(["total", "qty", "rate", "day", "month", "year", "date", "cents", "x", "*"])
NUMBERS = st.integers(-(10**20), 10**20) | st.sampled_from([Decimal("1e-30"), Decimal("0.125")])
JSON = st.recursive(
    TEXTS | NUMBERS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(suppress_health_check=list(HealthCheck))
@given(result=JSON, text=TEXTS)
def test_unsupported_date_is_withheld_for_any_result_and_reply(check_reply, result, text):
    assert not check_reply(result, f"{text}\n$17.31 on 30 November 2031", query=text)


@pytest.mark.parametrize(
    ("result", "supported", "unsupported"),
    [
        ({"total": 49.9, "currency": "USD"}, "It is $49.90.", "It is €49.90."),
        ({"total": 49.9, "currency": "CAD"}, "It is 49.90 dollars.", "It is 49.90 USD."),
        ({"amount": 4990, "currency": "eur"}, "Es sind 49,90 €.", "It is $49.90."),
        ({"currencyCode": "GBP", "lines": [{"price": 19.5}]}, "It is £19.50.", "It is $19.50."),
        ({"currency": "EUR", "total": 49.9, "total_usd": 54.1}, "It is $54.10.", "It is £54.10."),
        ({"currency": "EUR", "note": "The fee is $7.25."}, "It is $7.25.", "It is £7.25."),
        (
            [{"total": 49.9, "currency": "USD"}, {"total": 31.5, "currency": "EUR"}],
            "They are $49.90 and €31.50.",
            "They are €49.90 and $31.50.",
        ),
    ],
)
def test_reply_is_withheld_when_currency_contradicts_the_record(
    check_reply, result, supported, unsupported
):
    assert check_reply(result, supported)
    assert not check_reply(result, unsupported)


def test_any_currency_passes_when_the_record_names_none(check_reply):
    assert check_reply([{"total": 31.5, "currency": "EUR"}, {"total": 49.9}], "It is £49.90.")


@pytest.mark.parametrize(
    ("text", "is_accepted"), [("It is $49.90.", True), ("It is $20,000.", False), ("$77.10", False)]
)
def test_truncated_result_is_a_source_only_up_to_its_marker(check_reply, text, is_accepted):
    result = {"total_cents": 4990, "note": "word " * 5000, "fee": 77.1}
    assert check_reply(result, text) == is_accepted


@pytest.mark.parametrize("prefix", ['{"total":49.90,"note":"word', '{"total":49.90,"rows":[1,'])
def test_truncated_format_1_result_is_a_source(gate, prefix):
    result = ToolResult("1", f"{prefix} [cut by Handrail: truncated to 25 of 900 characters]")
    Agent(gate, ScriptedModel(build_text_turns("Hello."))).send("Hello.", CUSTOMER, "c1")
    conversation = Conversation(gate.ledger, "c1", "worker")
    with conversation.acquire_lease(CUSTOMER, may_create=False):
        conversation.append(Turn(calls=(ToolCall("1", "lookup", "{}"),)))
        conversation.append(Results((result,)))
    conversation.commit_changes(release=True)
    model = ScriptedModel(build_text_turns("Hello.", "It is $49.90.", CORRECTED))
    assert Agent(gate, model).resume("c1").text == "It is $49.90."
