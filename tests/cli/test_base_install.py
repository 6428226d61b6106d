import subprocess
import sys

import pytest

from tests.support.extras import OPTIONAL

WITHOUT_EXTRAS = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL}))
from handrail.cli import main
sys.exit(max(main(command.split()) for command in sys.argv[1:]))
"""


def run_without_extras(directory, *commands):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *commands]
    return subprocess.run(
        command, cwd=directory, capture_output=True, text=True, input="", timeout=60
    )


def test_core_commands_run_without_extras(tmp_path):
    lookup = 'call lookup_order --args {"order_id":"1001"} --as c1'
    commands = ["--help", "init", "check", lookup, "inbox", "replay", "audit verify"]
    result = run_without_extras(tmp_path, *commands, "token create c1", "demo --scripted")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("serve --port 0", "server"),
        ("demo --serve --scripted --port 0", "server"),
        ("mcp", "mcp"),
        ("data a.csv", "analysis"),
        ("analyze a.csv -q why", "analysis"),
        ("inbox --db postgresql://127.0.0.1/none", "postgres"),
    ],
)
def test_missing_extra_error_includes_the_install_command(tmp_path, command, extra):
    (tmp_path / "a.csv").write_text("a\n1\n")
    result = run_without_extras(tmp_path, "init", command)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert f'pip install ".[{extra}]"' in result.stderr
