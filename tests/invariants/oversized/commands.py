import importlib
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from handrail import Sandbox
from handrail.cli import audit, mcp
from handrail.gate.gate import MAX_MESSAGE_LENGTH
from handrail.mcp import pipes
from handrail.sandbox import ipc, settings
from tests.invariants.oversized.probes import (
    HUGE_BYTES,
    create_sparse_file,
    register_probe,
    run_command,
)


def create_project():
    Path("handrail.yaml").write_text("actions: {}")
    Path("script").write_text("- text: Hello.")


@register_probe(
    "Command line: Line piped to `chat`", MAX_MESSAGE_LENGTH, "100,000 characters", HUGE_BYTES
)
def pipe_long_line(size):
    create_project()
    with create_sparse_file(size, "Hello").open() as piped, patch.object(sys, "stdin", piped):
        return run_command("chat", "--as", "ana", "--model", "script:script")


@register_probe(
    "Command line: Checkpoint file",
    audit.MAX_CHECKPOINT_LENGTH,
    "10,000 characters",
    HUGE_BYTES,
)
def verify_large_checkpoint(size):
    create_project()
    run_command("freeze", "--as", "ana")
    assert run_command("audit", "checkpoint", "--out", "saved") is None
    padded = Path("saved").read_text().ljust(audit.MAX_CHECKPOINT_LENGTH)
    return run_command("audit", "verify", "--checkpoint", create_sparse_file(size, padded))


@register_probe(
    "Command line: Token file",
    mcp.MAX_TOKEN_FILE_LENGTH,
    "10,000 characters",
    HUGE_BYTES,
    False,
)
def read_large_token_file(size):
    return run_command(
        "mcp", "--url", "http://127.0.0.1:1", "--token-file", create_sparse_file(size)
    )


@register_probe(
    "MCP: Client message size", pipes.MAX_MESSAGE_BYTES, "at most 4,194,304 bytes", 2**27, False
)
def send_large_mcp_message(size):
    importlib.import_module("mcp")
    create_project()
    with create_sparse_file(size).open() as piped:
        arguments = [sys.executable, "-m", "handrail", "mcp", "--as", "ana"]
        return subprocess.run(
            arguments, stdin=piped, capture_output=True, text=True, timeout=60
        ).stdout


@register_probe(
    "Sandbox: Cell code, or the file for `exec`",
    *(ipc.MAX_TEXT_CHARS, "limit of 150,000 characters", HUGE_BYTES, False),
)
def execute_large_file(size):
    return run_command("exec", create_sparse_file(size))


@register_probe("Sandbox: Input files", settings.MAX_INPUTS, "at most 256 input files", 5000, False)
def pass_many_inputs(size):
    path = create_sparse_file(1)
    Sandbox({f"file{n}": path for n in range(size)})
