"""The screen: a static check that gives a model quick feedback. It is not a security boundary."""

import ast
from collections.abc import Container, Iterator

IPYTHON_HINT = "There is no IPython here. display() is built in, and needs no import."

_LIBRARIES = "pandas numpy matplotlib mpl_toolkits scipy pyarrow duckdb dateutil openpyxl tabulate"
_STANDARD_MODULES = """
    __future__ abc array asyncio bisect calendar cmath collections concurrent contextlib copy csv
    dataclasses datetime decimal difflib enum fractions functools hashlib heapq io itertools json
    math numbers operator pathlib pprint random re statistics string textwrap threading time typing
    unicodedata warnings zoneinfo
"""
ALLOWED_IMPORTS = frozenset(f"{_LIBRARIES} {_STANDARD_MODULES}".split())

_DENIED_BUILTINS = {"open", "eval", "exec", "compile", "input", "breakpoint"}
_ATTRIBUTE_FUNCTIONS = {"getattr", "setattr", "delattr", "hasattr"}
_DUNDER_STEMS = "name qualname doc version all slots init post_init len iter next contains getitem "
_DUNDER_STEMS += "setitem repr str eq lt hash enter exit"
_ALLOWED_DUNDERS = {f"__{stem}__" for stem in _DUNDER_STEMS.split()}
_MAX_REASONS = 10


def check_cell(
    tree: ast.Module, allowed_imports: set[str], variables: Container[str]
) -> str | None:
    """Return why `tree` is rejected given `allowed_imports` and existing `variables`, or None."""
    violations = sorted(set(_find_violations(tree, allowed_imports, variables)))[:_MAX_REASONS]
    if not violations:
        return None
    lines = [
        f"line {line}: {'importing ' if is_import else ''}{name} is not allowed."
        for line, name, is_import in violations
    ]
    packages = {name.partition(".")[0] for _, name, is_import in violations if is_import}
    if "IPython" in packages:
        lines.append(IPYTHON_HINT)
    if packages:
        lines.append(f"Allowed imports: {', '.join(sorted(allowed_imports))}.")
    return "REJECTED before execution: " + "\n".join(lines)


def _find_violations(
    tree: ast.Module, allowed_imports: set[str], variables: Container[str]
) -> Iterator[tuple[int, str, bool]]:
    """Yield the line number and name of each violation, and whether it is an import."""
    nodes = list(ast.walk(tree))
    # `open` and `input` are also natural names for a price or an argument.
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    assigned |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    called = {n.func for n in nodes if isinstance(n, ast.Call)}
    name_owners = {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == "__name__"}

    def is_allowed(module: str) -> bool:
        return any(f"{module}.".startswith(f"{allowed}.") for allowed in allowed_imports)

    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                for alias in aliases:
                    if not is_allowed(alias.name):
                        yield node.lineno, alias.name, True
            case ast.ImportFrom(module=module, names=aliases, level=level):
                source = "." * level + (module or "")
                if not all(is_allowed(f"{source}.{alias.name}") for alias in aliases):
                    yield node.lineno, source, True
            case ast.alias(name=name) if _is_denied_dunder(name) and name != "__future__":
                yield node.lineno, name, False
            case ast.Name(id=name) if name in _DENIED_BUILTINS:
                if node in called or not (name in assigned or name in variables):
                    yield node.lineno, name, False
            case ast.Attribute(attr="__class__") if node in name_owners:
                pass
            case ast.Name(id=name) | ast.Attribute(attr=name) if _is_denied_dunder(name):
                yield node.end_lineno or node.lineno, name, False
            case ast.Call(func=ast.Name(id=function), args=[_, ast.Constant(str(name)), *_]):
                if function in _ATTRIBUTE_FUNCTIONS and _is_denied_dunder(name):
                    yield node.lineno, name, False


def _is_denied_dunder(name: str) -> bool:
    is_dunder = len(name) > 4 and name.startswith("__") and name.endswith("__")
    return is_dunder and name not in _ALLOWED_DUNDERS
