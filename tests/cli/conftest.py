import io
import json
import sys
from dataclasses import dataclass

import pytest
import typer

from handrail.cli import main
from tests.support.shop import build_shop_policy


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def handrail(tmp_path, monkeypatch, capsys):
    """Runs a command in a temporary directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def handrail(command_line, *arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        code = main([*command_line.split(), *arguments])
        return CommandResult(code, *capsys.readouterr())

    yield handrail
    sys.modules.pop("shop_actions", None)


@pytest.fixture
def bold_lines(monkeypatch):
    """The lines printed in bold. Captured output has no styles."""
    lines, secho = [], typer.secho

    def record_line(line, bold):
        lines.extend([line] if bold else [])
        secho(line, bold=bold)

    monkeypatch.setattr(typer, "secho", record_line)
    return lines


@pytest.fixture
def write_policy(tmp_path, shop):
    def write_policy(script=(), **changes):
        top = {"agent": {"model": "script:script.json"}}
        policy = build_shop_policy(shop.url, top=top, **changes)
        (tmp_path / "handrail.yaml").write_text(json.dumps(policy))
        (tmp_path / "script.json").write_text(json.dumps(list(script)))

    write_policy()
    return write_policy
