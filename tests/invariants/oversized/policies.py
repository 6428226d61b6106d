from pathlib import Path

from handrail import Gate, exact_json
from handrail.policy import limits, loader, yaml_file
from handrail.policy.expressions import evaluator
from handrail.testing import ScriptedModel
from tests.invariants.oversized.probes import (
    HUGE_BYTES,
    create_sparse_file,
    open_test_gate,
    register_probe,
)


def load_policy(text):
    Path("policy.yaml").write_text(text)
    Gate("policy.yaml", "handrail.db").close()


@register_probe(
    "Policy: Policy or script file size",
    yaml_file.MAX_BYTES,
    "limit of 4 MiB",
    HUGE_BYTES,
    False,
)
def load_large_file(size):
    Gate(create_sparse_file(size), "handrail.db")


@register_probe(
    "Policy: Total lines, commas and opening brackets",
    *(loader.MAX_VALUES, "over 500,000 lines, commas", 2_000_000, False),
)
def load_many_separators(size):
    load_policy(f"tests: [{'1,' * size}]")


@register_probe(
    "Policy: Values, with aliases and merges expanded",
    *(loader.MAX_VALUES, "over 500,000 values", 2**50, False),
)
def load_script_aliases(size):
    levels = "".join(f"&a{n + 1} [*a{n}, *a{n}], " for n in range(size.bit_length()))
    Path("script").write_text(f"- calls: [{{name: a, args: {{x: [&a0 1, {levels}]}}}}]")
    ScriptedModel.from_file(Path("script"))


def load_expanding_merges():
    keys = ", ".join(f"k{n}: 1" for n in range(2000))
    load_policy(f"tests: [&a {{{keys}}}, {{<<: [{'*a, ' * 2000}]}}]")


def load_recursive_script():
    Path("script").write_text("- calls: [{name: a, args: &a {x: *a}}]")
    ScriptedModel.from_file(Path("script"))


@register_probe(
    "Policy: Text, with aliases expanded",
    *(loader.MAX_CHARACTERS, "over 20,000,000 characters", 2 * 10**9, False),
)
def load_text_aliases(size):
    load_policy(f"tests: [&a {'x' * (size // 40_000)}, &b [{'*a,' * 200}], [{'*b,' * 200}]]")


@register_probe(
    "Policy: Nesting depth", exact_json.MAX_DEPTH, "over 64 levels of nesting", 100_000, False
)
def load_nested_policy(size):
    load_policy("- " * size)


@register_probe(
    "Policy: Expression length", evaluator.MAX_EXPRESSION_LENGTH, "at most 2000 characters", 10**7
)
def load_long_expression(size):
    open_test_gate(rules=[{"require": f"args.x == '{'a' * (size - 12)}'"}]).close()


@register_probe(
    "Policy: Length of a rate, cap or duration string",
    *(limits.MAX_TEXT_LENGTH, "at most 200 characters", 10**7),
)
def load_long_rate(size):
    open_test_gate(rate_limit=["1/" + "day".rjust(size - 2)]).close()


@register_probe(
    "Policy: Duration", limits.MAX_DURATION_SECONDS // 86_400, "at most ten years", 10**14
)
def load_long_duration(size):
    open_test_gate(expires_after=f"{size} days").close()


@register_probe("Policy: A service's `retries`", 10, "less than or equal to 10", 10**9)
def load_many_retries(size):
    service = {"base_url": "http://127.0.0.1:1", "retries": size}
    Gate({"services": {"shop": service}}, "handrail.db").close()
