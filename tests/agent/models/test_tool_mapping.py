"""A strict mock provider accepts any policy's tools, and calls reach the gate as declared."""

import json
from decimal import Decimal

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Agent, ModelError
from handrail.agent.models.protocol import Prompt, Tool, UserText
from handrail.agent.models.tool_mapping import ToolMapping
from handrail.policy.parameters import Parameters
from handrail.testing import ScriptedModel
from tests.agent.models.schema_cases import (
    ALTERNATIVES,
    CASES,
    SIZE,
    STRING,
    TAGGED,
    build_object,
    build_policy,
)
from tests.agent.models.strict_provider import find_violations, get_tool_schemas
from tests.agent.models.wire import ANTHROPIC, CHAT
from tests.support.shop import CUSTOMER, build_tool_turn


@pytest.fixture
def db(tmp_path):
    return str(tmp_path / "handrail.db")


def build_mapping(parameters):
    return ToolMapping([Tool("submit", "Submit.", Parameters(parameters).model_schema)])


def send_call(gate, provider, arguments_text, name="submit", render=None):
    wire = provider.wire
    provider.set_replies(
        (render or wire.build_json)(calls=[("c1", name, arguments_text)]), wire.build_json("Done.")
    )
    return Agent(gate, provider.create_model(wire.prefix)).send("Go.", CUSTOMER)


def get_replayed_calls(provider):
    history = provider.wire.parse_history(provider.requests[-1].body)
    return [entry[2:] for entry in history if entry[0] == "call"]


@pytest.mark.parametrize("case", CASES)
def test_call_reaches_service_with_declared_names(open_gate, shop, strict_provider, wire, case):
    parameters, model_arguments, gate_arguments = CASES[case]
    gate = open_gate(build_policy(shop.url, parameters))
    reply = send_call(gate, strict_provider, json.dumps(model_arguments))
    assert (reply.text, [request.json for request in shop.posts]) == ("Done.", [gate_arguments])
    assert get_replayed_calls(strict_provider) == [("submit", model_arguments)]
    assert len(strict_provider.requests) == 2


@pytest.mark.parametrize("case", CASES)
def test_adapted_schema_accepts_valid_arguments_and_original_is_rejected(case):
    parameters, _, gate_arguments = CASES[case]
    assert list(find_violations({"submit": Parameters(parameters).model_schema}))
    mapping = build_mapping(parameters)
    _, model_arguments = mapping.adapt_call("submit", gate_arguments)
    jsonschema_rs.validate(mapping.tools[0].parameters, model_arguments)


def test_renamed_number_stays_exact(open_gate, shop, strict_provider, render):
    gate = open_gate(build_policy(shop.url, {"größe": "number", "id": "integer"}))
    text = '{"grosse": 0.10000000000000000001, "id": 123456789012345678901234567890}'
    [call] = send_call(gate, strict_provider, text, render=render).calls
    size, identifier = Decimal("0.10000000000000000001"), 123456789012345678901234567890
    assert (call.status, call.args) == ("done", {"größe": size, "id": identifier})
    assert get_replayed_calls(strict_provider) == [("submit", {"grosse": size, "id": identifier})]


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        '{"id": 1, "by_email": "a"}',
        '{"by_email": 5}',
        '{"by_email": "a", "by[email]": "b"}',
        '{"by_email": "a"',
    ],
)
def test_gate_denies_what_the_original_schema_forbids(open_gate, shop, strict_provider, text):
    gate = open_gate(build_policy(shop.url, build_object(oneOf=ALTERNATIVES)))
    reply = send_call(gate, strict_provider, text, render=strict_provider.wire.build_stream)
    assert ([call.status for call in reply.calls], shop.received) == (["denied"], [])


def test_turn_of_another_model_is_replayed_with_aliases(open_gate, shop, strict_provider, wire):
    gate = open_gate(build_policy(shop.url, {"größe": STRING}))
    script = [build_tool_turn("submit", größe="L"), {"text": "Done."}]
    Agent(gate, ScriptedModel(script)).send("Go.", CUSTOMER, "chat-1")
    strict_provider.set_replies(wire.build_json("Hello."))
    Agent(gate, strict_provider.create_model(wire.prefix)).send("Hello.", CUSTOMER, "chat-1")
    assert get_replayed_calls(strict_provider) == [("submit", {"grosse": "L"})]


def test_flattened_schema_lists_properties_and_describes_constraint():
    shared = {"properties": {"kind": {"const": "a"}}, "required": ["kind"]}
    other = {"properties": {"kind": {"const": "b"}, "n": STRING}, "required": ["kind", "n"]}
    [tool] = build_mapping(build_object(oneOf=[shared, other])).tools
    kinds = {"anyOf": [{"const": "a"}, {"const": "b"}]}
    assert tool.parameters["properties"] == {"kind": kinds, "n": STRING}
    assert tool.parameters["required"] == ["kind"]
    assert json.loads(tool.description.partition("JSON Schema: ")[2]) == {"oneOf": [shared, other]}


def test_long_constraint_moves_to_schema_description():
    alternatives = [{"required": [f"parameter_{index}"]} for index in range(100)]
    [tool] = build_mapping(build_object(anyOf=alternatives)).tools
    assert tool.description == "Submit."
    assert "parameter_99" in tool.parameters["description"]


def test_default_and_dependent_names_use_aliases():
    size = build_object(properties={"größe": STRING}, default={"größe": "L"})
    parameters = build_object(
        properties={"size": size, "a b": STRING}, dependentRequired={"a b": ["size"]}
    )
    schema = build_mapping(parameters).tools[0].parameters
    assert schema["properties"]["size"]["default"] == {"grosse": "L"}
    assert schema["dependentRequired"] == {"a_b": ["size"]}
    assert "`a b`" in schema["properties"]["a_b"]["description"]


NAMES = st.text("a_[] é名", max_size=3) | st.text("ab", max_size=2).map(lambda s: "n" * 64 + s)
VALUES = st.recursive(
    st.integers(0, 9),
    lambda child: st.dictionaries(NAMES, child, max_size=5) | st.lists(child, max_size=2),
    max_leaves=12,
)


def infer_schema(value):
    if isinstance(value, dict):
        properties = {name: infer_schema(child) for name, child in value.items()}
        return build_object(properties=properties, required=list(value))
    if isinstance(value, list):
        prefix = {"prefixItems": [infer_schema(child) for child in value]} if value else {}
        return {"type": "array", **prefix}
    return {"const": value}


@given(st.dictionaries(NAMES, VALUES, max_size=6))
def test_aliases_round_trip_for_colliding_and_long_names(arguments):
    mapping = build_mapping(infer_schema(arguments))
    schema = mapping.tools[0].parameters
    assert list(find_violations({"submit": schema})) == []
    _, model_arguments = mapping.adapt_call("submit", arguments)
    jsonschema_rs.validate(schema, model_arguments)
    assert mapping.restore_call("submit", model_arguments) == ("submit", arguments)


@pytest.mark.parametrize("case", ["anyOf", "recursive", "root reference"])
def test_action_past_the_tool_limit_is_callable(open_gate, shop, strict_provider, wire, case):
    parameters, model_arguments, gate_arguments = CASES[case]
    gate = open_gate(build_policy(shop.url, parameters, filler_count=140))
    name = "submit" if wire is ANTHROPIC else "more_tools"
    arguments = model_arguments if wire is ANTHROPIC else {"submit": model_arguments}
    reply = send_call(gate, strict_provider, json.dumps(arguments), name)
    assert [(call.action, call.status) for call in reply.calls] == [("submit", "done")]
    assert [request.json for request in shop.posts] == [gate_arguments]
    schemas = get_tool_schemas(wire, json.loads(strict_provider.requests[0].text))
    jsonschema_rs.validate(schemas[name], arguments)
    grouped_names = schemas.pop("more_tools", {}).get("properties", {})
    assert [*schemas, *grouped_names] == [tool["name"] for tool in gate.tools(CUSTOMER)]


@pytest.mark.parametrize("wire", [CHAT])
@pytest.mark.parametrize("text", ["{}", '{"submit": {}, "action_139": {}}', '{"submit": "{}"}'])
def test_ambiguous_group_call_is_denied(open_gate, shop, strict_provider, text):
    gate = open_gate(build_policy(shop.url, {}, filler_count=140))
    reply = send_call(gate, strict_provider, text, "more_tools")
    assert ([call.status for call in reply.calls], shop.received) == (["denied"], [])


def test_group_is_used_only_past_the_limit_and_takes_an_unused_name():
    tools = [Tool(name, "", build_object(properties={})) for name in ("more_tools", "b", "c")]
    assert ToolMapping(tools, 3).tools == tools
    mapping = ToolMapping(tools, 2)
    assert [tool.name for tool in mapping.tools] == ["more_tools", "more_tools_"]
    assert mapping.adapt_call("c", "{}") == ("more_tools_", '{"c":{}}')
    assert mapping.restore_call("more_tools_", {"b": None, "c": {}}) == ("c", {})


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (Tool("get order", "", build_object()), "name must match"),
        (Tool("get", "", {"type": "array"}), "must be `object`"),
        (Tool("get", "", build_object(properties={"a": {"$ref": "#/$defs/b"}})), "has no target"),
    ],
)
def test_unadaptable_tool_raises_before_any_request(provider, model, tool, cause):
    with pytest.raises(ModelError, match=f"{tool.name}.*{cause}"):
        model.respond(Prompt("", [tool], [UserText("Hello")]))
    assert provider.requests == []


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
@pytest.mark.parametrize("key", ["a b", "a_b"])
def test_key_of_free_form_alternative_is_not_renamed(keyword, draft, key):
    union = {keyword: [{"$ref": "#/definitions/tagged"}, build_object(additionalProperties=True)]}
    schema = build_object(properties={"v": union}, definitions={"tagged": TAGGED}, **draft)
    mapping = ToolMapping([Tool("submit", "", schema)])
    call = ("submit", f'{{"v": {{"{key}": 0.10000000000000000001}}}}')
    assert mapping.restore_call(*call) == mapping.adapt_call(*call) == call


def test_nested_key_of_free_form_alternative_is_not_renamed():
    tagged = build_object(properties={"kind": {"const": "x"}, "size": SIZE}, required=["kind"])
    mapping = build_mapping({"v": {"anyOf": [tagged, build_object()]}})
    for kind, expected_key in (("x", "größe"), ("y", "grosse")):
        _, arguments = mapping.restore_call("submit", {"v": {"kind": kind, "size": {"grosse": 1}}})
        assert arguments["v"]["size"] == {expected_key: 1}


def test_deeply_nested_unions_are_restored_without_exponential_work():
    alternatives = [build_object(properties={"a b": {"$ref": "#/properties/v"}}), STRING]
    mapping = build_mapping({"v": {"anyOf": alternatives}})
    text = '{"v":' + '{"a_b":' * 40 + '"x"' + "}" * 41
    assert mapping.restore_call("submit", text) == ("submit", text.replace("a_b", "a b"))
