"""Whatever a sandbox sends, the host uses bounded resources and returns a result."""

import json
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.sandbox import ipc
from handrail.sandbox.host import supervisor
from handrail.sandbox.truncation import TruncatingBuffer, truncate_text
from tests.sandbox.helpers import read_status, run_successfully

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


def frame_body(body):
    return struct.pack("!I", len(body)) + body


@seeded
@given(st.dictionaries(st.text(), json_values, max_size=3), st.integers(1, 9))
def test_decoder_reassembles_message_from_any_chunk_size(message, size):
    data, decoder = ipc.encode_message(message), ipc.Decoder()
    *partial, last = [
        decoder.feed(data[offset : offset + size]) for offset in range(0, len(data), size)
    ]
    assert (partial, last) == ([None] * len(partial), message)


@seeded
@given(
    st.binary()
    | st.binary().map(frame_body)
    | json_values.map(lambda value: frame_body(json.dumps(value).encode()))
    | st.fixed_dictionaries({"cell": st.just(1) | json_values, "error": json_values}).map(
        ipc.encode_message
    )
)
def test_arbitrary_bytes_give_valid_reply_or_protocol_error(data):
    with suppress(ipc.ProtocolError):
        if (message := ipc.Decoder().feed(data)) is not None:
            assert isinstance(ipc.parse_reply(message, 1), str | None)


@seeded
@given(st.lists(st.text("ab\n")), st.integers(2, 30))
def test_truncating_buffer_keeps_start_and_end_for_any_chunking(chunks, limit):
    buffer, text = TruncatingBuffer(limit), "".join(chunks)
    for chunk in chunks:
        buffer.append(chunk)
    if len(text) > limit:
        marker = f"\n[... truncated: {len(text) - limit} characters omitted ...]\n"
        text = text[: limit // 2] + marker + text[limit // 2 - limit :]
    assert str(buffer) == text


@seeded
@given(st.text(st.characters(categories=["Cc", "Cs", "Lu"])))
def test_truncate_text_removes_control_characters_and_surrogates(text):
    assert truncate_text(text, 100).replace("\n", "").replace("\t", "").isprintable()


INVALID_MESSAGES = {
    "a huge length": b"\xff\xff\xff\xff",
    "a pickle": frame_body(b"\x80\x04K\x01."),
    "deep nesting": frame_body(b"[" * 30_000),
    "a huge number": frame_body(b"9" * 30_000),
    "invalid fields": ipc.encode_message({"cell": 1, "error": ["x"]}),
    "another cell's number": ipc.encode_message({"cell": 7, "error": None}),
    "two replies": ipc.encode_message({"cell": 1, "error": None}) * 2,
}


@pytest.mark.parametrize("case", INVALID_MESSAGES)
def test_protocol_violation_kills_sandbox(case, start_sandbox):
    sandbox = start_sandbox(screen=False)
    pid = sandbox.pid
    cell = sandbox.run(f"import os, time; os.write(3, {INVALID_MESSAGES[case]!r}); time.sleep(20)")
    assert (cell.stopped_by, cell.variables_kept) == ("crash", False)
    assert cell.error.startswith("The sandbox sent")
    assert not read_status(pid)
    run_successfully(sandbox, "1")


def test_forged_reply_pauses_process_and_does_not_block_host(start_sandbox, monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0.05)
    sandbox = start_sandbox(screen=False)
    reply = ipc.encode_message({"cell": 1, "error": None})
    ignore_sigint = "import os, signal, time; signal.signal(2, signal.SIG_IGN)"
    run_successfully(sandbox, f"{ignore_sigint}; os.write(3, {reply!r}); time.sleep(60)")
    assert read_status(sandbox.pid)["State"].startswith("T")
    assert sandbox.run("#" + "😀" * 140_000, timeout=0.05).stopped_by == "timeout"


def test_closing_channel_or_output_does_not_block_host(start_sandbox):
    sandbox = start_sandbox(screen=False)
    assert sandbox.run("import os, time; os.close(3); time.sleep(60)").stopped_by == "crash"
    run_successfully(sandbox, "import os, time; os.close(1); os.close(2); time.sleep(0.03)")


def test_unbounded_output_is_truncated_and_times_out(start_sandbox):
    cell = start_sandbox(output_chars=200).run("while True: print('x' * 100_000)", timeout=0.2)
    assert cell.stopped_by == "timeout"
    assert len(cell.stdout) < 300


def test_escape_codes_and_invalid_text_are_replaced(start_sandbox):
    code = r"import os; os.write(1, b'\x1b[2J\xff\0\r\n'); raise ValueError('\x1b]0;\ud800')"
    cell = start_sandbox(screen=False).run(code)
    assert cell.stdout == "\ufffd[2J\ufffd\ufffd\n"
    assert cell.error.endswith("ValueError: \ufffd]0;\ufffd")
