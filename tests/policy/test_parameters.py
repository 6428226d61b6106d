import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.exact_json import dumps, loads, normalize_json
from handrail.policy.parameters import Parameters

CARD = {"number": {"type": "string", "required": True, "sensitive": True}, "holder": "string"}
PER_PARAMETER = {
    "card": {"type": "object", "required": True, "properties": CARD},
    "type": {"type": "string", "default": "debit"},
}
OBJECT_SCHEMA = {
    "type": "object",
    "required": ["card"],
    "properties": {"card": {"$ref": "#/$defs/card"}, "type": PER_PARAMETER["type"]},
    "$defs": {"card": {"type": "object", "properties": CARD}},
}
both_forms = pytest.mark.parametrize(
    "parameters", [Parameters(PER_PARAMETER), Parameters(OBJECT_SCHEMA)]
)


@both_forms
def test_nested_parameters_are_required_optional_and_closed(parameters):
    assert parameters.describe_errors({"card": {"number": "1"}}) is None
    assert "number" in parameters.describe_errors({"card": {}})
    assert "pin" in parameters.describe_errors({"card": {"number": "1", "pin": 2}})
    assert "more" in parameters.describe_errors({"card": {"number": "1"}, "more": 2})


@both_forms
def test_apply_defaults_treats_null_as_absent(parameters):
    args = {"card": {"number": "1", "holder": None}, "type": None}
    assert parameters.apply_defaults(args) == {"card": {"number": "1"}, "type": "debit"}


@both_forms
@pytest.mark.parametrize(
    "args",
    [
        {"card": {"number": "4111", "holder": "kept"}},
        {"card": {"numbr": "4111", "holder": "kept"}},
        {"card": {"number": ["4111"], "holder": "kept"}},
        {"card": "4111", "type": "kept"},
        {"card": ["4111"], "type": "kept"},
        {"card": {"holder": "kept"}, "number": 4111},
    ],
)
def test_mask_arguments_masks_misplaced_sensitive_value(parameters, args):
    masked, secrets = parameters.mask_arguments(args)
    assert (secrets, "4111" in dumps(masked), "kept" in dumps(masked)) == (["4111"], False, True)


@pytest.mark.parametrize("keyword", ["items", "unevaluatedItems"])
def test_mask_arguments_masks_sensitive_list_items(keyword):
    parameters = Parameters({"pins": {"type": "array", keyword: {"sensitive": True}}})
    assert parameters.mask_arguments({"pins": ["4111"]}) == ({"pins": ["[sensitive]"]}, ["4111"])


@both_forms
def test_model_schema_omits_custom_keywords(parameters):
    assert "sensitive" not in json.dumps(parameters.model_schema)


def test_all_of_accepts_only_the_fields_of_its_subschemas():
    parts = [{"properties": {"a": "integer"}}, {"properties": {"b": "integer"}}]
    parameters = Parameters({"both": {"allOf": parts}})
    assert parameters.describe_errors({"both": {"a": 1, "b": 2}}) is None
    assert parameters.describe_errors({"both": {"a": 1, "c": 2}})


@given(st.integers(1, 10**12))
def test_multiple_of_is_exact_for_cents(cents):
    parameters = Parameters({"amount": {"type": "number", "multipleOf": Decimal("0.01")}})
    assert parameters.describe_errors(normalize_json({"amount": cents / 100})) is None
    assert parameters.describe_errors({"amount": Decimal(cents) / 100 + Decimal("0.001")})


@given(st.decimals(-(10**20), 10**20, places=8), st.integers(0, 5))
def test_normalized_number_has_one_form_and_keeps_its_value(number, zeros):
    padded = loads(f"{number:.8f}{'0' * zeros}")
    assert normalize_json(padded) == number
    assert dumps(normalize_json(padded)) == dumps(normalize_json(number))
