import importlib
import re
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from handrail import Agent
from handrail.agent.grounding import check, extraction, stream_buffer
from handrail.agent.models.protocol import Turn
from handrail.gate import pipeline, results
from handrail.gate.origins import check as origins
from handrail.gate.origins import lookup, recorder
from tests.invariants.limited_process import LimitedProcess
from tests.invariants.oversized import calls, policies
from tests.invariants.oversized.probes import PROBES, REQUESTER, open_test_gate

for area in ("commands", "requests", "tables"):
    # An area's probes are skipped if its extra is not installed.
    with suppress(ModuleNotFoundError):
        importlib.import_module(f"tests.invariants.oversized.{area}")

UNITS = {"MiB": 2**20, "GB": 10**9, "million": 10**6}
PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
DOCUMENTED_LIMITS = {
    f"{area}: {subject}": int(number.replace(",", "")) * UNITS.get(unit, 1)
    for area, subject, number, unit in re.findall(
        r"(?m)^\| (.+?) \| (.+?) \| ([\d,]+) ?(\w*)", PAGE
    )
}
# These limits truncate or degrade, and raise no error.
TRUNCATION_LIMITS = {
    "Call: Stated reason": pipeline.MAX_STATED_REASON_LENGTH,
    "Service: Error message returned to the requester": results.MAX_EXPLANATION_LENGTH,
    "Origins: Trusted text per result": recorder.MAX_KEPT_CHARACTERS,
    "Origins: Messages or results that contain each word of a phrase": 2 * lookup.MAX_CANDIDATES,
    "Origins: Values reported as having no trusted origin": origins.MAX_VIOLATIONS,
    "Origins: Untrusted text per result, stored for the approver": (
        recorder._MAX_UNTRUSTED_CHARACTERS
    ),
    "Agent: Computed (not quoted) amounts per reply": check.MAX_SEARCHES,
    "Agent: Figure checks per streamed reply": stream_buffer._MAX_EAGER_CHECKS,
}


@pytest.fixture(scope="module")
def child():
    child = LimitedProcess()
    yield child
    child.close()


def test_limited_process_enforces_memory_limit(child, tmp_path):
    with pytest.raises(MemoryError):
        child.run(tmp_path / "memory", bytearray, 2**30)


def test_documented_limits_equal_code_limits():
    code_limits = TRUNCATION_LIMITS | {name: probe.limit for name, probe in PROBES.items()}
    assert {name: DOCUMENTED_LIMITS.get(name) for name in code_limits} == code_limits


@pytest.mark.parametrize("name", PROBES)
def test_oversized_input_gets_short_error_within_resource_limits(name, child, tmp_path):
    probe = PROBES[name]
    for size in [probe.oversize, probe.limit + 1] if probe.tests_boundary else [probe.oversize]:
        error = child.run(tmp_path / str(size), probe.send, size) or "(accepted)"
        assert probe.expected_error in error
        assert len(error) < 500
    if probe.tests_boundary:
        assert child.run(tmp_path / "within", probe.send, probe.limit) is None


@pytest.mark.parametrize("load", [policies.load_expanding_merges, policies.load_recursive_script])
def test_loader_rejects_small_file_with_unbounded_expansion(load, child, tmp_path):
    assert "over 500,000 values" in child.run(tmp_path / "run", load)


class EchoModel:
    """A scripted model that streams a text, two characters at a time."""

    name = "scripted"

    def __init__(self, text):
        self.text = text

    def respond(self, prompt, on_text=None):
        for start in range(0, len(self.text), 2):
            on_text(self.text[start : start + 2])
        return Turn(self.text)


def stream_reply(text):
    """Return the streamed text, and the number of calls to `extract_figures`."""
    chunks = []
    with (
        open_test_gate() as gate,
        mock.patch.object(extraction, "extract_figures", wraps=extraction.extract_figures) as spy,
    ):
        Agent(gate, EchoModel(text)).send(text, REQUESTER, on_text=chunks.append)
    return "".join(chunks), spy.call_count


@pytest.mark.parametrize("text", ["1\n" * 8000, "3/4/2027\n" * 5000], ids=["digits", "dates"])
def test_numeric_reply_streams_within_cpu_limit(text, child, tmp_path):
    streamed_text, extraction_count = child.run(tmp_path / "run", stream_reply, text)
    assert streamed_text == text
    # Without batching, there is one extraction per line.
    assert 0 < extraction_count < text.count("\n") / 10


def is_result_trusted_after_write(value_count):
    with open_test_gate(parameters=calls.TRUSTED | {"y": {"type": "array"}}) as gate:
        gate.action(lambda: "Bob", name="look", effect="read", trusted="@")
        for action, args in [
            ("act", {"y": [""] * value_count}),
            ("look", {}),
            ("act", {"x": "Bob"}),
        ]:
            call = gate.call(action, args, actor=REQUESTER, conversation="conv")
        return call.status == "done"


def test_each_write_value_counts_toward_recorded_arguments_limit(child, tmp_path):
    name = "Origins: Arguments of a write, counting at least 10 per key and value"
    max_count = DOCUMENTED_LIMITS[name] // 10 - 1
    assert child.run(tmp_path / "within", is_result_trusted_after_write, max_count) is True
    assert child.run(tmp_path / "past", is_result_trusted_after_write, max_count + 1) is False
