"""The benchmarks don't run in CI, so a rename could break them unnoticed."""

import ast
import importlib.util
from pathlib import Path

import pytest

SCRIPTS = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("benchmarks/*.py"))}


def is_importable(module_name, name):
    if module_name in SCRIPTS:
        # Parsed and not imported, since a script may need its peers.
        nodes = ast.walk(ast.parse(SCRIPTS[module_name].read_text()))
        return any(name in (getattr(node, "name", ""), getattr(node, "id", "")) for node in nodes)
    module = importlib.import_module(module_name)
    return hasattr(module, name) or importlib.util.find_spec(f"{module_name}.{name}") is not None


@pytest.mark.parametrize("script", SCRIPTS)
def test_benchmark_imports_only_names_that_exist(script):
    imports = [
        (node.module, alias.name)
        for node in ast.walk(ast.parse(SCRIPTS[script].read_text()))
        if isinstance(node, ast.ImportFrom)
        and node.module.partition(".")[0] in {"handrail", "tests", *SCRIPTS}
        for alias in node.names
    ]
    assert [pair for pair in imports if not is_importable(*pair)] == []
