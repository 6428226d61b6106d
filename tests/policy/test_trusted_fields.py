"""`TrustedFields` rewrites JMESPath's syntax tree, which is not a stable API of that library."""

from decimal import Decimal

import jmespath
import pytest

from handrail.policy.errors import PolicyValidationError
from handrail.policy.origins import TrustedFields


def test_jmespath_tree_has_the_node_format_that_trusted_fields_rewrites():
    assert jmespath.compile("max(`0.1`)").parsed == {
        "type": "function_expression",
        "value": "max",
        "children": [{"type": "literal", "value": 0.1, "children": []}],
    }


def test_nested_float_literal_matches_the_equal_decimal():
    items = [{"sku": "A", "price": Decimal("0.1")}, {"sku": "B", "price": Decimal("0.2")}]
    assert jmespath.search("[?price == `0.1`].sku", items) == []
    assert TrustedFields(["[?price == `0.1`].sku"]).extract_texts(items) == {"A"}


def test_slice_with_integer_children_is_preserved():
    assert TrustedFields(["[1:]"]).extract_texts(["A", "B", "C"]) == {"B", "C"}


@pytest.mark.parametrize(
    "path", ["lenght(@)", "items[?lenght(sku)]", "{size: lenght(@)}", "map(&lenght(@), items)"]
)
def test_unknown_function_is_rejected_at_any_depth(path):
    with pytest.raises(PolicyValidationError, match="JMESPath has no function `lenght`"):
        TrustedFields([path])
