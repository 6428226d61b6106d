"""The path functions `inside`, `outside` and `apart`.

Servers differ in how they resolve a path, so each function computes every location that one could
reach, and is true only if it holds for all of them. It is therefore false both for a path that
fails the test and for an ambiguous one. That is safe only where false restricts the call, so
`select_path_variants` substitutes a fail-closed variant at any other position.
"""

import ast
import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from handrail.policy.errors import EvaluationError

Location = tuple[str, ...]
PathFunction = Callable[..., bool]

MAX_LENGTH = 4096
MAX_DEPTH = 100
MAX_LINKS = 40
MAX_STEPS = 50_000
_URL = re.compile(r"\s*(file:|[a-z][a-z0-9+.-]+://)", re.I)


def inside(paths: Any, directory: Any, base: Any = None) -> bool:
    """Whether all `paths` are `directory` or within it. Relative ones start at `base`."""
    resolver = _PathResolver(base)
    directories = resolver.expand_directories(directory)
    roots = {root for entry in directories for root in resolver.resolve_path(entry, is_fuzzy=False)}
    return all(
        any(_is_within(location, root) for root in roots)
        for path in resolver.expand_paths(paths)
        for location in resolver.resolve_path(path)
    )


def outside(paths: Any, directory: Any, base: Any = None) -> bool:
    """Whether none of `paths` is `directory` or within it. Relative ones start at `base`."""
    return not any(_is_within(*pair) for pair in _pair_locations(paths, directory, base))


def apart(paths: Any, directory: Any, base: Any = None) -> bool:
    """Whether none of `paths` is `directory`, within it or above it. See `inside` for `base`."""
    return not any(
        _is_within(location, root) or _is_within(root, location)
        for location, root in _pair_locations(paths, directory, base)
    )


def _pair_locations(paths: Any, directory: Any, base: Any) -> Iterator[tuple[Location, Location]]:
    resolver = _PathResolver(base)

    def fold_locations(path: str) -> set[Location]:
        literal = PurePath(os.path.normpath(path)).parts
        locations = (literal, *resolver.resolve_path(path))
        return {tuple(map(_fold_name, location)) for location in locations}

    roots = set().union(*map(fold_locations, resolver.expand_directories(directory)))
    for path in resolver.expand_paths(paths):
        yield from ((location, root) for location in fold_locations(path) for root in roots)


def _is_within(location: Location, ancestor: Location) -> bool:
    return location[: len(ancestor)] == ancestor


def _fold_name(name: str) -> str:
    """Return one form for the names that some file system or server treats as equal."""
    if not name.isascii():
        letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
        name = "".join(c for c in letters if unicodedata.category(c) != "Cf")
    return name.lower().rstrip(". ")


class _PathResolver:
    def __init__(self, base: Any) -> None:
        bases = [] if base is None else [os.path.expanduser(b) for b in _flatten_strings(base)]
        if not all(map(os.path.isabs, bases)):
            raise EvaluationError("its base must be an absolute path")
        # A server may follow its base's links first, and `..` then leads somewhere else.
        self._bases = {
            variant
            for entry in bases
            for variant in (entry, *map(os.path.realpath, {entry, os.path.normpath(entry)}))
        }
        self._listings: dict[Location, dict[str, list[str]]] = {}
        self._read_link = cache(_read_link)
        self._step_count = 0

    def expand_directories(self, value: Any) -> list[str]:
        directories = map(os.path.expanduser, _flatten_strings(value))
        return [path for directory in directories for path in self._build_absolute_paths(directory)]

    def expand_paths(self, value: Any) -> Iterator[str]:
        for raw_path in _flatten_strings(value):
            # A server may trim a path or percent-decode it.
            unquoted = unquote(raw_path)
            variants = dict.fromkeys((raw_path, raw_path.strip(), unquoted, unquoted.strip()))
            for text in _flatten_strings(list(variants)):
                # The server's home directory may differ from this process's.
                if _URL.match(text) or (text.startswith("~") and not text.startswith("~$")):
                    raise EvaluationError(
                        "a path can't start with `~` or be a URL; write it in full"
                    )
                yield from self._build_absolute_paths(text)

    def resolve_path(self, path: str, is_fuzzy: bool = True) -> Iterator[Location]:
        """Yield each resolution of `path`. Node removes `..` before links, the kernel after."""
        for variant in {path, os.path.normpath(path)}:
            root, *names = PurePath(variant).parts
            yield from self._follow_links((root,), names, is_fuzzy)
            if names and names[-1] != "..":
                # Moving or deleting a link acts on the link, and not on its target.
                parents = self._follow_links((root,), names[:-1], is_fuzzy)
                yield from ((*parent, names[-1]) for parent in parents)

    def _build_absolute_paths(self, text: str) -> list[str]:
        if not (os.path.isabs(text) or self._bases):
            raise EvaluationError("a path must be absolute")
        joined = [text] if os.path.isabs(text) else [os.path.join(b, text) for b in self._bases]
        # pathlib keeps exactly two leading slashes as a root of their own.
        return [re.sub(r"^/+", "/", path) for path in joined]

    def _follow_links(
        self, start: Location, names: list[str], is_fuzzy: bool
    ) -> Iterator[Location]:
        pending = [(start, names[::-1], 0)]
        while pending:
            location, remaining, link_count = pending.pop()
            while remaining:
                self._step_count += 1
                is_too_deep = len(location) > MAX_DEPTH or link_count > MAX_LINKS
                if is_too_deep or self._step_count > MAX_STEPS:
                    raise EvaluationError("the paths are too many or too deep, or their links loop")
                name = remaining.pop()
                if name == "..":
                    location = location[:-1] or location
                    continue
                target, exists = self._read_link((*location, name))
                if target is not None:
                    if location[1:2] == ("proc",):
                        raise EvaluationError("a link under /proc differs from process to process")
                    root, *rest = PurePath(re.sub(r"^/+", "/", target)).parts or (".",)
                    is_absolute = os.path.isabs(target)
                    location, link_count = (root,) if is_absolute else location, link_count + 1
                    remaining += reversed(rest if is_absolute or root == "." else [root, *rest])
                    continue
                if is_fuzzy and not exists:
                    pending += [
                        (location, [*remaining, similar], link_count)
                        for similar in self._find_similar_entries(location, name)
                    ]
                location = (*location, name)
            yield location

    def _find_similar_entries(self, directory: Location, name: str) -> list[str]:
        """The MCP filesystem server matches a missing `name` to other Unicode forms of it."""
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            try:
                entries = os.listdir(_join_location(directory))
            except (FileNotFoundError, NotADirectoryError):
                entries = []
            for entry in entries:
                listing.setdefault(_fold_name(entry), []).append(entry)
        matches = self._listings[directory].get(_fold_name(name), ())
        return [entry for entry in matches if entry != name]


def _read_link(location: Location) -> tuple[str | None, bool]:
    """Return the link target, if any, and whether `location` exists. Other errors propagate."""
    path = _join_location(location)
    try:
        is_link = stat.S_ISLNK(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return None, False
    return os.readlink(path) if is_link else None, True


def _join_location(location: Location) -> str:
    return location[0] + os.sep.join(location[1:])


def _flatten_strings(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flatten_strings(item)
    elif isinstance(value, str) and "\0" not in value and len(value) <= MAX_LENGTH:
        yield value
    else:
        raise EvaluationError(
            f"a path must be text of at most {MAX_LENGTH} characters, with no NUL"
        )


# Each function, and one that proves it false for every path and every resolution.
_OPPOSITES: dict[str, tuple[PathFunction, PathFunction]] = {
    "inside": (inside, outside),
    "outside": (outside, inside),
    "apart": (apart, inside),
}
# Calls that are true at least as often when their first argument is. "?" checks a condition's type.
_MONOTONIC_CALLS = ("any", "all", "?")


def _is_possible(opposite: PathFunction, *arguments: Any) -> bool:
    return not opposite(*arguments)


def _evaluate_unambiguous(function: PathFunction, opposite: PathFunction, *arguments: Any) -> bool:
    if function(*arguments):
        return True
    if opposite(*arguments):
        return False
    raise EvaluationError("the paths may lead both inside and outside the directory")


# An expression's source can't contain these names.
PATH_VARIANTS: dict[str, PathFunction] = {
    **{f"possibly {name}": partial(_is_possible, pair[1]) for name, pair in _OPPOSITES.items()},
    **{f"exactly {name}": partial(_evaluate_unambiguous, *p) for name, p in _OPPOSITES.items()},
}


def select_path_variants(node: ast.AST, allows_when_true: bool | None) -> None:
    """Rename the path functions in a compiled expression, in place.

    `allows_when_true` is True if a true `node` permits the call, False if it restricts it, and
    None if it may do either.
    """
    operands: list[ast.expr] = []
    match node:
        case ast.Call(ast.Name(name) as function) if name in _OPPOSITES and not allows_when_true:
            function.id = f"{'exactly' if allows_when_true is None else 'possibly'} {name}"
        case ast.Call(ast.Name(name), arguments) if name in _MONOTONIC_CALLS:
            operands = arguments[:1]
        case ast.UnaryOp(ast.Not(), operand):
            operands = [operand]
            allows_when_true = None if allows_when_true is None else not allows_when_true
        case ast.BoolOp(_, values) | ast.List(values) | ast.Tuple(values):
            operands = values
        case ast.IfExp(_, body, orelse):
            operands = [body, orelse]
        case ast.GeneratorExp(element) | ast.ListComp(element):
            operands = [element]
    for child in ast.iter_child_nodes(node):
        select_path_variants(child, allows_when_true if child in operands else None)
