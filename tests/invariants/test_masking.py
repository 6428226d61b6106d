import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Actor
from handrail.masking import Mask, list_encodings
from handrail.policy.policy import Policy

ESCAPES = [
    str,
    quote_plus,
    lambda character: quote(character, safe="").lower(),
    lambda character: json.dumps(character)[1:-1],
    lambda character: f"\\u{ord(character):04X}" if ord(character) < 0x10000 else character,
    html.escape,
    lambda character: f"&#{ord(character):03};",
    lambda character: f"&#x{ord(character):X};",
]
punctuation = st.sampled_from(" !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~é€😀")


@given(st.lists(st.tuples(punctuation, st.sampled_from(ESCAPES)), min_size=1, max_size=6))
def test_mask_replaces_credential_with_any_characters_escaped(escaped):
    secret = "k3y" + "".join(character for character, _ in escaped) + "Zq"
    echo = "k3y" + "".join(escape(character) for character, escape in escaped) + "Zq"
    masked = Mask([secret], "#")({echo: [f"a {echo} b", "k3y and Zq"]})
    assert masked == {"#": ["a # b", "k3y and Zq"]}


def test_mask_matches_model_supplied_value_literally():
    """Treating each backslash as a possible escape would take exponential time."""
    value = "\\" * 200 + "x"
    assert Mask([value], "#", max_search_count=1)("\\" * 300 + "y" + value) == "\\" * 300 + "y#"


TOKEN = "tk_live_51HxQz8KpLmN4vTb7YwRc2Ae"


def build_policy_mask(**service):
    return Policy({"services": {"shop": {"base_url": "http://127.0.0.1", **service}}}).mask


@given(st.integers(0, 16), st.integers(16, 32), st.sampled_from([str, str.lower, str.upper]))
def test_mask_replaces_any_half_of_a_token_in_any_case(start, length, change_case):
    fragment = change_case(TOKEN[start : start + length])
    masked = Mask(list_encodings(TOKEN), "#")({fragment: f"İ {fragment}... and {fragment}"})
    assert masked == {"#": "İ #... and #"}


@pytest.mark.parametrize("echo", [TOKEN[:-1], TOKEN.lower(), TOKEN.encode().hex()])
def test_policy_mask_replaces_transformed_bearer_token(echo):
    mask = build_policy_mask(headers={"Authorization": f"Bearer {TOKEN}"})
    assert mask(f"Invalid key: {echo}.") == "Invalid key: [credential]."


def test_policy_mask_replaces_proxy_password():
    mask = build_policy_mask(proxy="http://user:pass%40word@127.0.0.1:3128")
    assert mask("Wrong password pass@word") == "Wrong password [credential]"


@pytest.mark.parametrize(
    ("name", "value", "result"),
    [
        ("Authorization", f"Bearer {TOKEN}", "tk_live_ keys start with 51HxQz"),
        ("Tenant", "6f1d2c3a-0001-11ee-be56-0242ac120002", "7a9b8c7d-0002-11ee-be56-0242ac120002"),
        ("X-Auth-Domain", "first.shops.example", "second.shops.example"),
        ("X-Auth-Email", "ana@Company-24.example", "bob@Company-24.example"),
    ],
)
def test_policy_mask_keeps_result_that_only_resembles_a_header(name, value, result):
    assert build_policy_mask(headers={name: value})(result) == result


@pytest.mark.parametrize(
    ("value", "echo"),
    [
        ("4242 4242 4242 4242", "4242424242424242"),
        ("4242 4242 4242 4242", 4242424242424242),
        ("123456789", "123-45-6789"),
        ("gb29nwbk60161331926819", "GB29 NWBK 6016 1331 9268 19"),
    ],
)
def test_audit_entry_masks_reformatted_sensitive_value(open_gate, value, echo):
    parameters = {"account": {"type": "string", "sensitive": True}}
    action = {"effect": "write", "requires_approval": False, "parameters": parameters}
    gate = open_gate({"actions": {"save": action}})
    gate.action(name="save")(lambda account: {"saved": echo, "status": "ok"})

    gate.call("save", {"account": value}, actor=Actor("c1"), stated_reason=f"Save {echo}.")

    entry = list(gate.audit.entries())[-1]
    assert entry["result"] == {"saved": "[sensitive]", "status": "ok"}
    assert entry["stated_reason"] == "Save [sensitive]."


def test_mask_searches_values_beyond_max_search_count():
    values = [f"pin-{number}" for number in range(100, 1100)]
    assert Mask(values, "#", max_search_count=200)("Use pin-100 now.") == "Use # now."


def test_mask_replaces_all_text_when_search_budget_is_exceeded():
    values = [f"pin-{number}" for number in range(100, 1100)]
    document = ["Use pin-100 now." + " " * 50_000, {"pin-101 key": 1}, 7]
    assert Mask(values, "#", max_search_count=200)(document) == ["#", "#", 7]
