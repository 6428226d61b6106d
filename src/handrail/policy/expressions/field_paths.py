"""Static analysis of which fields an expression reads."""

import ast
from collections.abc import Iterable, Iterator, Mapping

# Field names from the root of a value, without list indexes: `args.lines[0].price` reads
# ("args", "lines", "price"). Reading a path reads everything below it.
FieldPath = tuple[str, ...]
_LoopVariables = Mapping[str, FieldPath | None]


def find_field_paths(tree: ast.AST) -> frozenset[FieldPath]:
    """The paths that the expression `tree` reads. Each starts with a name of its scope."""
    return frozenset(_walk_paths(tree, {}))


def overlaps_any(path: FieldPath, others: Iterable[FieldPath]) -> bool:
    """Whether `path` equals, contains or lies within one of `others`."""
    return any(path[: len(other)] == other[: len(path)] for other in others)


def _walk_paths(node: ast.AST, variables: _LoopVariables) -> Iterator[FieldPath]:
    if path := _resolve_path(node, variables):
        yield path
    elif isinstance(node, ast.GeneratorExp | ast.ListComp):
        yield from _walk_comprehension(node, dict(variables))
    elif isinstance(node, ast.Call):
        # A function's name is not a field, and a method reads its receiver.
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        for child in (*receiver, *node.args):
            yield from _walk_paths(child, variables)
    else:
        for other in ast.iter_child_nodes(node):
            yield from _walk_paths(other, variables)


def _walk_comprehension(
    node: ast.GeneratorExp | ast.ListComp, variables: dict[str, FieldPath | None]
) -> Iterator[FieldPath]:
    paths: list[FieldPath] = []
    iterated: list[FieldPath] = []
    for loop in node.generators:
        if source := _resolve_path(loop.iter, variables):
            iterated.append(source)
        else:
            paths += _walk_paths(loop.iter, variables)
        variables[ast.unparse(loop.target)] = source
        paths += [path for condition in loop.ifs for path in _walk_paths(condition, variables)]
    paths += _walk_paths(node.elt, variables)
    yield from paths
    # A loop that ignores its items still depends on how many there are.
    yield from (source for source in iterated if not overlaps_any(source, paths))


def _resolve_path(node: ast.AST, variables: _LoopVariables) -> FieldPath | None:
    """The path of a plain chain of field accesses, or None for any other expression."""
    match node:
        case ast.Name(name):
            return variables.get(name, (name,))
        case (
            ast.Attribute(owner, name)
            | ast.Subscript(owner, ast.Constant(str(name)))
            | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(name))])
            | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(name)), ast.Constant()])
        ):
            parent = _resolve_path(owner, variables)
            return (*parent, name) if parent else None
        case ast.Subscript(owner, ast.Constant() | ast.UnaryOp(_, ast.Constant())):
            return _resolve_path(owner, variables)
    return None
