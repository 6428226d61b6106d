"""The generated command reference in docs/cli.md."""

from typer.main import get_command

from handrail.cli import build_app
from handrail.sandbox.settings import Limits
from scripts.generate_cli_reference import PAGE, update_page, walk_commands


def test_reference_matches_the_application():
    text = PAGE.read_text(encoding="utf-8")
    assert update_page(text) == text, "Run: python scripts/generate_cli_reference.py"


def test_update_page_restores_a_stale_default():
    text = update_page(PAGE.read_text(encoding="utf-8"))
    stale_text = text.replace("| `1000` |", "| `50` |")
    assert stale_text != text
    assert update_page(stale_text) == text


def test_exec_help_states_the_sandbox_defaults():
    help_texts = {p.name: p.help for p in get_command(build_app()).commands["exec"].params}
    for name in ("timeout", "memory_mb", "output_chars"):
        assert help_texts[name].endswith(f"Default: {getattr(Limits(), name)}.")


def test_every_parameter_has_help_text():
    commands = walk_commands("handrail", get_command(build_app()))
    missing = [(name, p.name) for name, command in commands for p in command.params if not p.help]
    assert missing == []
