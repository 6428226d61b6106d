"""The generated docs/policy-reference.md."""

import pytest

from handrail.policy.spec import Spec
from scripts.generate_policy_reference import OUTPUT_PATH, render_reference, render_sections


class UndocumentedSpec(Spec):
    retries: int = 1


def test_reference_page_is_up_to_date():
    assert OUTPUT_PATH.read_text(encoding="utf-8") == render_reference(), (
        "Run: python scripts/generate_policy_reference.py"
    )


def test_generator_raises_when_key_has_no_meaning():
    with pytest.raises(KeyError, match=r"example\.retries"):
        list(render_sections("example", UndocumentedSpec))
