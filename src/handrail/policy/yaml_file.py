"""A YAML 1.2 and JSON reader that keeps exact numbers and line numbers."""

import re
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from handrail.errors import PolicyError
from handrail.exact_json import MAX_DEPTH
from handrail.policy.errors import KeyPath, PolicyValidationError
from handrail.policy.loader import MAX_VALUES, Document, check_size

MAX_BYTES = 4 * 1024 * 1024
_TAG = "tag:yaml.org,2002:"
_COMMENT_PROBLEM = "a `//` or `/*` comment is not valid in JSON or YAML. Remove it"
# Causes that the parser reports as some other error, often on another line.
_SYNTAX_ERROR_CAUSES = (
    # Text pasted from a web page has these, where YAML needs a space.
    (rb"(?m)(^ *-?|:)\xc2\xa0", "there is a non-breaking space. Type an ordinary one"),
    (rb"(?m)(^[ \t]*|[,{\[][ \t]*)(//|/\*)", _COMMENT_PROBLEM),
)
_TEXT_SETTINGS = {
    ("headers",),
    ("query",),
    *(("mcp", key) for key in ("headers", "env", "command")),
}


class _Constructor(SafeConstructor):
    _entry_count = 0

    def construct_decimal(self, node: Any) -> Any:
        try:
            return Decimal(node.value)
        except InvalidOperation:
            return self.construct_yaml_float(node)

    def construct_text(self, node: Any) -> str:
        text: str = self.construct_scalar(node)
        # YAML reads a comment in a JSON file as the start of the next string.
        if node.style is None and text.startswith(("//", "/*")) and '"' in text:
            raise ConstructorError(None, None, _COMMENT_PROBLEM, node.start_mark)
        # JSON escapes a character above U+FFFF as a surrogate pair.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def flatten_mapping(self, node: Any) -> None:
        # Called again for each merge of a mapping, since a merge copies its entries.
        self._entry_count += len(node.value)
        if self._entry_count > MAX_VALUES:
            problem = f"this has over {MAX_VALUES:,} values, counting each merge"
            raise ConstructorError(None, None, problem, node.start_mark)
        # The library's own check quotes both values, and skips a mapping that has a merge key.
        if not getattr(node, "merge", None):
            lines: dict[str, int] = {}
            for key, _ in node.value:
                if not isinstance(key, ScalarNode):
                    raise ConstructorError(None, None, "a key must be a name", key.start_mark)
                if key.value in lines:
                    problem = (
                        f"duplicate key `{key.value}`, first used on line {lines[key.value]}. "
                        "Remove one, or join the two"
                    )
                    raise ConstructorError(None, None, problem, key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        super().flatten_mapping(node)
        if getattr(node, "merge", None):
            # Merges of merges would otherwise double in length at each level.
            node.merge = list({key.value: (key, value) for key, value in node.merge}.values())
            node.value = list({key.value: (key, value) for key, value in node.value}.values())


_Constructor.add_constructor(_TAG + "str", _Constructor.construct_text)
_Constructor.add_constructor(_TAG + "float", _Constructor.construct_decimal)
_Constructor.add_constructor(_TAG + "timestamp", _Constructor.construct_yaml_str)


def read_yaml(path: Path) -> Document:
    """Parse the file at `path`. Raises PolicyError if it is unreadable, invalid or too large."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    # The parser takes a kilobyte for each value, so they are estimated before it starts.
    if sum(map(data.count, (b"\n", b",", b"[", b"{"))) > MAX_VALUES:
        raise PolicyError(f"{path} has over {MAX_VALUES:,} lines, commas and opening brackets.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(data)
        content = root and yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        raise PolicyError(_describe_syntax_error(path, error, data)) from None
    except YAMLError as error:
        cause = str(error).splitlines()[0]
        raise PolicyError(f"{path} is not readable text ({cause}). Save it as UTF-8.") from None
    except ValueError:
        raise PolicyError(f"{path} has a number that can't be read.") from None
    document = Document(content, str(path), path.resolve().parent, partial(_find_line, root))
    try:
        check_size(content)
    except PolicyValidationError as error:
        raise document.build_error(error) from None
    return replace(document, content=_restore_numerals(content, root, ()))


def _restore_numerals(value: Any, node: Any, path: tuple[Any, ...]) -> Any:
    """Keep a service's unquoted `7.0` or `007` as written, where it is sent as text.

    Returns a copy, because an alias may share `value` with a place where it must stay a number.
    """
    if path[:1] not in ((), ("services",)):
        return value
    if isinstance(value, dict) and isinstance(node, MappingNode):
        nodes = {key.value: child for key, child in node.value}
        return {k: _restore_numerals(v, nodes.get(k), (*path, k)) for k, v in value.items()}
    if isinstance(value, list) and isinstance(node, SequenceNode):
        pairs = zip(value, node.value, strict=True)
        return [_restore_numerals(item, child, (*path, None)) for item, child in pairs]
    is_number = isinstance(node, ScalarNode) and node.tag in (_TAG + "int", _TAG + "float")
    return node.value if is_number and path[2:-1] in _TEXT_SETTINGS else value


def _describe_syntax_error(path: Path, error: Any, data: bytes) -> str:
    # The library's message quotes the line, which may hold a credential.
    problem = str(error.problem or error.context).strip().splitlines()[0]
    mark = error.problem_mark or error.context_mark
    if isinstance(error, MaxDepthExceededError):
        return f"{path}, line {mark.line + 1}: this has over {MAX_DEPTH} levels of nesting."
    message = f"{path}, line {mark.line + 1}: {problem}."
    if "\\t" in problem:
        return f"{message} YAML is indented with spaces, not tabs."
    if isinstance(error, ConstructorError):
        return message
    if "`" in problem:
        return f"{message} Remove the Markdown fence, or put quotes around the value."
    for pattern, cause in _SYNTAX_ERROR_CAUSES:
        if match := re.search(pattern, data):
            line = data.count(b"\n", 0, match.end()) + 1
            return f"{path}, line {line}: {cause}."
    return (
        f"{message} Check the indentation here and on the line before, and put quotes around "
        "a value containing `: ` or `{`, or that starts with a quote."
    )


def _find_line(node: Any, key_path: KeyPath) -> int:
    mark = node.start_mark if node else None
    for step in key_path:
        if isinstance(node, MappingNode):
            for key, value in reversed(node.value):
                if key.value == step:
                    node, mark = value, key.start_mark
                    break
        elif isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            mark = node.start_mark
    return int(mark.line) + 1 if mark else 1
