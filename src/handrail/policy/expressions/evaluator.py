"""Policy expressions: validated at load, and evaluated by simpleeval.

The operators and functions use exact arithmetic, and raise where Python would silently coerce a
value or give a misleading result.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal, localcontext
from typing import Any

import simpleeval

from handrail.exact_json import format_value, is_number
from handrail.policy.errors import (
    EvaluationError,
    PolicyValidationError,
    check_choice,
    suggest_name,
)
from handrail.policy.expressions import paths
from handrail.policy.expressions.field_paths import FieldPath, find_field_paths

Operator = Callable[[Any, Any], Any]
# The JSON Schema of a name's value, as far as it is known at load.
ValueSchema = Mapping[str, Any]
Scope = Mapping[str, ValueSchema]
Names = Mapping[str, Any]

MAX_EXPRESSION_LENGTH = 2000
_NUMERAL = re.compile(r"\s*[-+]?[0-9]+(\.[0-9]+)?\s*")
# Wide enough that sums and products of any arguments are exact.
_EXACT_CONTEXT = Context(prec=220)
_TIME_FIELDS = ("year", "month", "day", "hour", "minute")
_CONSTANTS = {"true": True, "false": False, "null": None}
# Not an identifier, so only the compiler can emit a call to it.
_REQUIRE_BOOLEAN_NAME = "?"


def _build_closed_schema(*fields: str) -> ValueSchema:
    properties: ValueSchema = {name: {} for name in fields}
    return {"properties": properties, "required": fields, "additionalProperties": False}


BASE_SCOPE: Scope = {
    "actor": _build_closed_schema("id", "roles", "attributes"),
    "now": _build_closed_schema(*_TIME_FIELDS),
}
# In scope for rules and conditions only, so facts and requests can't depend on it.
CONVERSATION_SCHEMA: ValueSchema = {
    **_build_closed_schema("tainted", "called"),
    "properties": {"tainted": {"type": "boolean"}, "called": {"type": "array"}},
}


class Expression:
    """The expression `text`, compiled against the names in `scope`.

    Set `is_condition` if it must be a boolean, and `allows_when_true` if a true result permits the
    call instead of restricting it. Raises PolicyValidationError if `text` is invalid.
    """

    def __init__(
        self, text: str, scope: Scope, is_condition: bool = False, allows_when_true: bool = True
    ) -> None:
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise PolicyValidationError(
                f"An expression can have at most {MAX_EXPRESSION_LENGTH} characters."
            )
        self.text = " ".join(text.split())
        # The brackets let an expression span lines.
        source = f"(\n{text}\n)"
        compiler = _Compiler(source, scope)
        try:
            tree = ast.parse(source, mode="eval").body
            self.normal_form = ast.unparse(tree)
            self.field_paths = find_field_paths(tree)
            self.called_actions = frozenset(_find_called_actions(tree))
            self._tree = compiler.compile_condition(tree) if is_condition else compiler.visit(tree)
            paths.select_path_variants(self._tree, allows_when_true if is_condition else None)
        except (SyntaxError, RecursionError, MemoryError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
            raise PolicyValidationError(
                f"`{self.text}` is not an expression: {cause}. "
                "Write it as in Python, with `==`, `and`, `or` and `not`."
            ) from None
        self.names = frozenset(compiler.names)
        self.arguments = frozenset(compiler.arguments)

    def evaluate(self, names: Names) -> Any:
        """Return the value for the variables `names`. Raises EvaluationError if there is none."""
        try:
            evaluator = _idle_evaluators.pop()
        except IndexError:
            evaluator = _Evaluator(operators=_OPERATORS, functions=dict(_CALLABLES))
        evaluator.names = names
        try:
            with localcontext(_EXACT_CONTEXT):
                return evaluator.eval(self.text, self._tree)
        except EvaluationError:
            raise
        except Exception as error:
            # Python's own message may quote a fact.
            cause = type(error).__name__
            raise EvaluationError(f"a value is missing or invalid ({cause})") from None
        finally:
            evaluator.names = None
            _idle_evaluators.append(evaluator)

    def is_true(self, names: Names) -> bool:
        """Evaluate a condition on `names`. Raises EvaluationError if it is not a boolean."""
        return _require_boolean(self.evaluate(names))


def find_paths_under(root: str, expressions: Iterable[Expression]) -> frozenset[FieldPath]:
    """Return the paths that `expressions` read under the name `root`, without that name."""
    return frozenset(path[1:] for e in expressions for path in e.field_paths if path[0] == root)


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    def _check_disallowed_items(self, item: Any) -> None:
        """Skip simpleeval's scan of each value for modules: values are JSON, and it is slow.

        The method is private and has no public equivalent, so a test covers this override.
        """


# A pool: an evaluator is slow to create, and its `names` must not be shared between threads.
_idle_evaluators: list[_Evaluator] = []


class _Field(ast.operator):
    """The `.` in `value.name`. simpleeval applies an operator faster than it calls a function."""


class _OptionalField(ast.operator):
    """The `.` before a declared field that may be absent."""


class _Compiler(ast.NodeTransformer):
    """Validates names and fields, and rewrites fields as operators and methods as functions."""

    def __init__(self, source: str, scope: Scope) -> None:
        self._source = source
        self._scope = dict(scope)
        self._schemas: dict[ast.AST, ValueSchema] = {}
        self.names: set[str] = set()
        self.arguments: set[str] = set()

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _ALLOWED_NODES):
            syntax = type(node).__name__
            raise PolicyValidationError(f"An expression can't use Python's {syntax} syntax.")
        return super().generic_visit(node)

    def compile_condition(self, node: ast.expr) -> ast.expr:
        """Compile `node` so that it raises unless its value is a boolean."""
        if isinstance(node, ast.BoolOp):
            return ast.BoolOp(node.op, [self.compile_condition(value) for value in node.values])
        label = f"`{ast.unparse(node)}`"
        value: ast.expr = self.visit(node)
        if isinstance(node, ast.Compare):
            return value
        kind = self._schemas.get(value, {}).get("type")
        if kind == "boolean":
            # An optional boolean that is absent is false.
            value = ast.BoolOp(ast.Or(), [value, ast.Constant(False)])
        elif kind and "boolean" not in kind:
            raise PolicyValidationError(f"{_describe_non_boolean(label)}.")
        return _build_call(_REQUIRE_BOOLEAN_NAME, value, ast.Constant(label))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        # Outside a condition, `or` may give a default: `(args.count or 1) * 2`.
        if isinstance(node.op, ast.Or):
            return self.generic_visit(node)
        return self.compile_condition(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return ast.UnaryOp(node.op, self.compile_condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        test = self.compile_condition(node.test)
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, float):
            exact: Any = Decimal(ast.get_source_segment(self._source, node) or "")
            return ast.Constant(exact)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in _CONSTANTS:
            return ast.Constant(_CONSTANTS[node.id])
        if node.id not in self._scope:
            raise PolicyValidationError(
                f"`{node.id}` is not a name here. {suggest_name(node.id, self._scope)} "
                f"For plain text, write \"'{node.id}'\"."
            )
        self.names.add(node.id)
        self._schemas[node] = self._scope[node.id]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._compile_field(node.value, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
            return self._compile_field(node.value, node.slice.value)
        node.value, node.slice = self.visit(node.value), self.visit(node.slice)
        if not isinstance(node.slice, ast.Slice):
            self._schemas[node] = self._get_item_schema(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if node.keywords:
            raise PolicyValidationError("Functions in an expression take no keyword arguments.")
        if isinstance(node.func, ast.Attribute):
            name = node.func.attr
            check_choice(name, _METHODS, f"`.{name}()` is not a method here.")
            return _build_call(f".{name}", *map(self.visit, [node.func.value, *node.args]))
        name = ast.unparse(node.func)
        check_choice(name, _FUNCTIONS, f"`{name}()` is not a function here.")
        return _build_call(name, *map(self.visit, node.args))

    def visit_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> ast.AST:
        outer_scope = dict(self._scope)
        for loop in node.generators:
            if not isinstance(loop.target, ast.Name) or loop.target.id in self._scope:
                raise PolicyValidationError(
                    "Each `for` in an expression needs one new name, such as `item`."
                )
            loop.iter = self.visit(loop.iter)
            self._scope[loop.target.id] = self._get_item_schema(loop.iter)
            loop.ifs = [self.compile_condition(condition) for condition in loop.ifs]
        node.elt = self.visit(node.elt)
        self._scope = outer_scope
        return node

    visit_ListComp = visit_GeneratorExp

    def _compile_field(self, owner: ast.expr, name: str) -> ast.AST:
        path = ast.unparse(owner)
        value = self.visit(owner)
        schema = self._schemas.get(value, {})
        declared = schema.get("properties", {})
        if name not in declared and schema.get("additionalProperties") is False:
            hint = suggest_name(name, declared, f"{path}.")
            raise PolicyValidationError(f"`{path}.{name}` does not exist. {hint}")
        if path == "args":
            self.arguments.add(name)
        is_optional = name in declared and name not in schema.get("required", ())
        node = ast.BinOp(value, _OptionalField() if is_optional else _Field(), ast.Constant(name))
        self._schemas[node] = _coerce_schema(declared.get(name))
        return node

    def _get_item_schema(self, sequence: ast.AST) -> ValueSchema:
        return _coerce_schema(self._schemas.get(sequence, {}).get("items"))


def _find_called_actions(tree: ast.AST) -> Iterator[str]:
    """Yield each NAME of `"NAME" in conversation.called` in `tree`."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(
                ast.Constant(str(name)), _, [ast.Attribute(ast.Name("conversation"), "called")]
            ):
                yield name


def _coerce_schema(schema: Any) -> ValueSchema:
    return schema if isinstance(schema, Mapping) else {}


def _build_call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function), list(arguments), [])


def _is_numeral(value: Any) -> bool:
    return isinstance(value, str) and _NUMERAL.fullmatch(value) is not None


def _describe_non_boolean(label: str) -> str:
    return f"{label} is neither true nor false; compare it, as in `== 0` or `is None`"


def _require_boolean(value: Any, label: str = "a value") -> bool:
    # In Python, the string "false" is truthy and a missing value is falsy.
    if not isinstance(value, bool):
        raise EvaluationError(_describe_non_boolean(label))
    return value


def _is_equal(left: Any, right: Any) -> bool:
    # Otherwise `"7" != 7` would pass a rule that is meant to deny order 7.
    if (is_number(left) and _is_numeral(right)) or (_is_numeral(left) and is_number(right)):
        raise EvaluationError("it compares a number with text; use decimal() or str() on one side")
    return bool(left == right)


def _is_member(item: Any, collection: Any) -> bool:
    if isinstance(collection, list | tuple | set):
        return any(_is_equal(item, member) for member in collection)
    return item in collection


def _wrap_comparison(compare: Operator) -> Operator:
    def compare_values(left: Any, right: Any) -> Any:
        # As text, "9" is more than "80".
        if _is_numeral(left) or _is_numeral(right):
            raise EvaluationError("it compares a numeric string; use decimal() on it")
        return compare(left, right)

    return compare_values


def _wrap_arithmetic(calculate: Operator) -> Operator:
    def calculate_exactly(left: Any, right: Any) -> Any:
        if not (is_number(left) and is_number(right)):
            raise EvaluationError("an arithmetic operand is not a number")
        return calculate(Decimal(left), Decimal(right))

    return calculate_exactly


def _wrap_min_max(choose: Callable[[Any], Any]) -> Callable[..., Any]:
    def choose_value(*values: Any) -> Any:
        candidates = list(values[0] if len(values) == 1 else values)
        if any(map(_is_numeral, candidates)):
            raise EvaluationError("it compares a numeric string; use decimal() on it")
        return choose(candidates)

    return choose_value


def _convert_to_decimal(value: Any) -> Decimal:
    if not (is_number(value) or _is_numeral(value)):
        raise EvaluationError("a function's argument is not a number")
    return Decimal(value)


def _round_half_up(value: Any, digit_count: int = 0) -> Decimal:
    return _convert_to_decimal(value).quantize(Decimal(1).scaleb(-digit_count), ROUND_HALF_UP)


def _convert_to_datetime(value: Any) -> datetime:
    if is_number(value):
        return datetime.fromtimestamp(float(value), UTC)
    parsed = datetime.fromisoformat(value)
    return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def _convert_to_text(value: Any) -> str:
    if value is None:
        raise EvaluationError("the argument of str() is None")
    return format_value(value)


def _get_field(value: Any, name: str, is_optional: bool = False) -> Any:
    """Evaluate `value.name` as a JSON field, and never as a dict's method."""
    if isinstance(value, dict):
        if is_optional or name in value:
            return value.get(name)
    elif isinstance(value, datetime) and name in _TIME_FIELDS:
        return getattr(value, name)
    elif isinstance(value, timedelta) and name == "days":
        return value.days
    raise EvaluationError(f"the field `{name}` is missing")


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: simpleeval.safe_add,
    ast.Sub: operator.sub,
    ast.Mult: _wrap_arithmetic(operator.mul),
    ast.Div: _wrap_arithmetic(operator.truediv),
    ast.FloorDiv: _wrap_arithmetic(operator.floordiv),
    ast.Mod: _wrap_arithmetic(operator.mod),
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: _is_equal,
    ast.NotEq: lambda left, right: not _is_equal(left, right),
    ast.Lt: _wrap_comparison(operator.lt),
    ast.LtE: _wrap_comparison(operator.le),
    ast.Gt: _wrap_comparison(operator.gt),
    ast.GtE: _wrap_comparison(operator.ge),
    ast.In: _is_member,
    ast.NotIn: lambda item, collection: not _is_member(item, collection),
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    _Field: _get_field,
    _OptionalField: lambda value, name: _get_field(value, name, is_optional=True),
}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "all": lambda values: all(map(_require_boolean, values)),
    "any": lambda values: any(map(_require_boolean, values)),
    "len": len,
    "sum": sum,
    "max": _wrap_min_max(max),
    "min": _wrap_min_max(min),
    "round": _round_half_up,
    "int": lambda value: int(_convert_to_decimal(value).quantize(Decimal(1), ROUND_DOWN)),
    "decimal": _convert_to_decimal,
    "str": _convert_to_text,
    "datetime": _convert_to_datetime,
    "days": lambda count: timedelta(days=float(count)),
    "hours": lambda count: timedelta(hours=float(count)),
    "minutes": lambda count: timedelta(minutes=float(count)),
    "inside": paths.inside,
    "outside": paths.outside,
    "apart": paths.apart,
}

_METHODS: dict[str, Callable[..., Any]] = {
    "lower": str.lower,
    "upper": str.upper,
    "strip": str.strip,
    "split": str.split,
    "startswith": str.startswith,
    "endswith": str.endswith,
    "get": dict.get,
    "weekday": datetime.weekday,
    "isoformat": datetime.isoformat,
}

_ALLOWED_NODES = (
    *(ast.BoolOp, ast.And, ast.Or, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp),
    *(ast.List, ast.Tuple, ast.Set, ast.Slice, ast.Load, *_OPERATORS),
)

_CALLABLES = {
    **_FUNCTIONS,
    **paths.PATH_VARIANTS,
    _REQUIRE_BOOLEAN_NAME: _require_boolean,
    **{f".{name}": call for name, call in _METHODS.items()},
}
