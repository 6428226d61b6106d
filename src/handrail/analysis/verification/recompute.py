"""Runs each recomputation in a fresh sandbox, and checks that its result is meaningful.

A result must change on some altered view of the data, and a top-ranked label must not be tied.
"""

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import Any

from handrail.analysis import bootstrap
from handrail.analysis.bootstrap import Variant
from handrail.analysis.dataset import get_column_kind, is_named, quote_identifier, quote_literal
from handrail.analysis.result import Claim, Computation, Language
from handrail.analysis.tables import Column, Table
from handrail.analysis.verification import comparison
from handrail.errors import HandrailError
from handrail.exact_json import is_number, loads, normalize_json
from handrail.sandbox import Sandbox
from handrail.text.numbers import find_numerals

MAX_LABEL_LENGTH = 300
_MAX_THREADS = 4
_TIE_RULE = re.compile(r"\bties?\b|\btied\b|tie-?break|alphabetic", re.I)
_NUMBER = re.compile(r"(?<![\w.])\d[\d_]{0,40}(?:\.\d{1,40})?(?:e[-+]?\d{1,2})?(?!\w)", re.I)

# It runs in the sandbox, where it sends one row as JSON.
_SETUP_SOURCE = """
import datetime as _time, decimal as _decimal, json as _json, numpy as _numpy, duckdb as _duckdb
def _use_threads(count):
    _duckdb.execute(f"SET threads = {count}; SET parquet_metadata_cache = true")
def _encode_value(value):
    if isinstance(value, (bool, str)) or value is None:
        return ["label", value]
    if isinstance(value, (int, float, _decimal.Decimal)):
        return ["number", str(value)]
    if isinstance(value, _time.date) or type(value).__name__ in ("Period", "time", "UUID"):
        return ["label", str(value).removesuffix("+00:00").removesuffix(" 00:00:00")]
    raise TypeError("The result must be a number or a label, not " + type(value).__name__)
def _send_row(names, row):
    print(_json.dumps({f"{n} {name}": _encode_value(row[n]) for n, name in enumerate(names)}))
def _run_query(sql):
    statements = _duckdb.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != _duckdb.StatementType.SELECT:
        raise ValueError("Write one SELECT statement.")
    cursor = _duckdb.execute(sql)
    rows = cursor.fetchmany(2)
    if len(rows) != 1:
        raise ValueError("The query must give one row, and gave " + ("more." if rows else "none."))
    _send_row([column[0] for column in cursor.description], rows[0])
def _send_result():
    value = globals().get("_value")
    value = globals().get("result") if value is None else value
    value = value.squeeze() if hasattr(value, "squeeze") else value
    _send_row(["result"], [value.item() if isinstance(value, _numpy.generic) else value])
"""
# Model-written SQL is parsed only in the sandbox. `_query_tied_label` runs the query
# again, with `label` last among the rows that tie with it. Without a tie, it is still the result.
_TIE_CHECK_SOURCE = """
def _parse_select(sql):
    (document,) = _duckdb.execute("SELECT json_serialize_sql(?)", [sql]).fetchone()
    tree = _json.loads(document)
    select = tree["statements"][0]["node"]
    (keys,) = [part["orders"] for part in select["modifiers"] if part["type"] == "ORDER_MODIFIER"]
    return tree, select["select_list"], keys
def _strip_locations(node):
    if isinstance(node, dict):
        ignored = ("query_location", "query_location_length", "alias")
        return {key: _strip_locations(item) for key, item in node.items() if key not in ignored}
    return list(map(_strip_locations, node)) if isinstance(node, list) else node
def _query_tied_label(sql, index, label):
    tree, columns, keys = _parse_select(sql)
    if any(column["class"] == "STAR" for column in columns):
        raise ValueError("With a star, the label's expression is unknown.")
    column, literal = columns[index], label.replace("'", "''")
    _, (is_label,), (label_key, position_key) = _parse_select(
        f"SELECT CAST(x AS VARCHAR) IN ('{literal}', '{literal} 00:00:00') AS _is_label "
        f"ORDER BY _is_label NULLS LAST, {index + 1}"
    )
    is_label["children"][0]["child"] = {**column, "alias": ""}
    references = _strip_locations([column, position_key["expression"]])
    # Sorting by the label itself only hides a tie.
    sorts_by_label = [
        _strip_locations(key["expression"]) in references
        or key["expression"].get("column_names") == [column["alias"]]
        for key in keys
    ]
    if sorts_by_label[0]:
        raise ValueError("The query sorts by the label first, so no other label can tie.")
    keys.insert([*sorts_by_label, True].index(True), label_key)
    columns.append(is_label)
    (tied,) = _duckdb.execute("SELECT json_deserialize_sql(?)", [_json.dumps(tree)]).fetchone()
    _run_query(f"SELECT #{index + 1} FROM ({tied})")
"""
# Row count and relative position. Small samples change a maximum, a top label or a boolean.
_SAMPLES = ((7, 0), (1, 0.67), (40, 0.83), (3, 0.31), (1000, 0.5), (200, 0.13))
# A sample is quick to take only near the start.
_SAMPLED_ROWS = 20_000
MAX_ALTERED_COLUMNS = 8
_QUOTED = re.compile(r"""'([^'\n]{1,100})'|"([^"\n]{1,100})\"""")


class RecomputationError(HandrailError):
    """A recomputation failed or proves nothing. The message never contains its result."""


class Recomputer:
    """Runs recomputations on `tables`, in sandboxes with the settings `sandbox`."""

    def __init__(self, tables: list[Table], sandbox: Mapping[str, Any]) -> None:
        self.tables = tables
        self._sandbox_settings = sandbox
        self._background = ThreadPoolExecutor(1, "handrail-recompute")
        self._spare: Future[Sandbox] | None = None

    def prestart_sandbox(self) -> None:
        """Start the next sandbox in the background."""
        self._spare = self._spare or self._background.submit(self._create_sandbox)

    def close(self) -> None:
        """Wait for the background work, and stop any unused sandbox."""
        self._background.shutdown()
        if self._spare and not self._spare.exception():
            self._spare.result().close()

    def compute(
        self, claim: Claim, language: Language, code: str, pinned: bool = False
    ) -> Computation:
        """Run `code` in `language` for `claim`. Raises `RecomputationError` if it is rejected.

        `pinned` code is the user's own, so it skips the tie, constant and data dependence checks.
        """
        with ExitStack() as stack:
            run = partial(self._run_python, claim, code)
            if language == "sql":
                # A SELECT changes no state, so its variants can share its sandbox.
                sandbox = stack.enter_context(self._acquire_sandbox())
                sql = bootstrap.rewrite_file_reads(code, self.tables)
                run = partial(self._run_sql, sandbox, claim, sql)
                row = _parse_row(_run_cell(sandbox, f"_run_query({sql!r})"))
                value = _select_value(row, claim)
                if not (pinned or _TIE_RULE.search(claim.definition)):
                    _reject_tie(sandbox, claim, sql, [*row.values()].index(value), value)
            else:
                value = run(None)
            if not (pinned or self._depends_on_data(value, code, run)):
                raise RecomputationError(
                    "The result doesn't depend on the data. Compute it from the tables."
                )
        if not pinned and _adds_constant(code, claim.definition):
            raise RecomputationError(
                "The code adds a constant that is not in the definition. Remove it."
            )
        return Computation(language, code, value, pinned)

    def _depends_on_data(self, value: Any, code: str, run: Callable[[Variant], Any]) -> bool:
        if _is_literal_in(value, code):
            return False
        for variant in _iter_variants(self.tables, code):
            # An error or an empty result proves nothing: `SELECT 7 FROM t WHERE ...` does that.
            with suppress(RecomputationError):
                if _has_changed(value, run(variant)):
                    return True
        return False

    def _run_sql(self, sandbox: Sandbox, claim: Claim, sql: str, variant: Variant | None) -> Any:
        views = bootstrap.build_sql_setup(self.tables, variant)
        return _select_value(_parse_row(_run_cell(sandbox, f"{views}_run_query({sql!r})")), claim)

    def _run_python(self, claim: Claim, code: str, variant: Variant | None) -> Any:
        with self._acquire_sandbox() as sandbox:
            _run_cell(sandbox, bootstrap.build_python_setup(self.tables, variant))
            stdout = _run_cell(sandbox, _capture_last_expression(code)).strip()
            row = _parse_row(_run_cell(sandbox, "_send_result()"))
        if list(row.values()) == [None] and stdout:
            last = stdout.splitlines()[-1].strip()
            is_numeric = _NUMBER.fullmatch(last.lstrip("-"))
            row = {"0 printed": _parse_number(last) if is_numeric else last}
        return _select_value(row, claim)

    @contextmanager
    def _acquire_sandbox(self) -> Iterator[Sandbox]:
        spare, self._spare = self._spare, None
        sandbox = spare.result() if spare else self._create_sandbox()
        try:
            yield sandbox
        finally:
            self._background.submit(sandbox.close)

    def _create_sandbox(self) -> Sandbox:
        sandbox = Sandbox(bootstrap.get_input_files(self.tables), **self._sandbox_settings)
        threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
        source = bootstrap.build_sql_setup(self.tables) + _SETUP_SOURCE + _TIE_CHECK_SOURCE
        _run_cell(sandbox, f"{source}_use_threads({threads})")
        return sandbox


def _run_cell(sandbox: Sandbox, code: str) -> str:
    cell = sandbox.run(code)
    if cell.error:
        # The frames are our own cell's, and the cause comes after them.
        raise RecomputationError(re.sub(r"\ATraceback.*\n(?:  .*\n)*", "", cell.error))
    return cell.stdout


def _reject_tie(sandbox: Sandbox, claim: Claim, sql: str, column_index: int, value: Any) -> None:
    """Raise `RecomputationError` if the label `value` ties with another in `sql`'s ORDER BY."""
    if not isinstance(value, str):
        return
    try:
        output = _run_cell(sandbox, f"_query_tied_label({sql!r}, {column_index}, {value!r})")
        tied = _select_value(_parse_row(output), claim)
    except RecomputationError:
        return  # The query is not a ranking.
    if tied != value:
        raise RecomputationError(
            "Several labels tie for that rank. Return them all, as with "
            "string_agg(label, ', ' ORDER BY label)."
        )


def _capture_last_expression(code: str) -> str:
    try:
        tree = ast.parse(code)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            tree.body[-1] = ast.Assign([ast.Name("_value", ast.Store())], last.value, lineno=0)
        return ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code  # The sandbox reports the error.


def _parse_row(stdout: str) -> dict[str, Any]:
    """Parse the last line of `stdout`, which the verifier's code could have written."""
    try:
        row = loads(stdout.splitlines()[-1])
        return {
            column: _parse_number(value) if kind == "number" else normalize_json(value)
            for column, (kind, value) in row.items()
        }
    except (ValueError, TypeError, AttributeError, IndexError):
        raise RecomputationError("The result is too long, or is not a number or a label.") from None


def _parse_number(text: str) -> int | Decimal | None:
    try:
        number = Decimal(text)
        # A p-value can be smaller than any number that a claim can state.
        is_below_min_exponent = number.is_finite() and number.adjusted() < -30
        exact: int | Decimal = 0 if is_below_min_exponent else normalize_json(number)
    except (ValueError, ArithmeticError):
        return None
    return exact


def _select_value(row: dict[str, Any], claim: Claim) -> Any:
    """Return the only column of `row`, or else the one with the name or type of `claim`."""
    expects_number = comparison.parse_figure(claim.value) is not None
    named = [value for column, value in row.items() if column.partition(" ")[2] == claim.name]
    same_type = [value for value in row.values() if is_number(value) == expects_number]
    candidates = [*row.values()] if len(row) == 1 else named or same_type
    if len(candidates) != 1:
        raise RecomputationError(
            "The query returned several columns. Select only the claim's value."
        )
    value = candidates[0]
    if value is None or isinstance(value, list | dict):
        raise RecomputationError(
            "The code returned no value: the result is null, or not a finite number."
        )
    if len(str(value)) > MAX_LABEL_LENGTH:
        raise RecomputationError(f"The result is over {MAX_LABEL_LENGTH} characters long.")
    return value


def _is_literal_in(value: Any, code: str) -> bool:
    """Detect `least(sum(x), 7658010.7)`, which changes with the data but returns a literal."""
    if not is_number(value) or value in range(1900, 2200):
        return False
    literals = (Decimal(literal.replace("_", "")) for literal in _NUMBER.findall(code))
    return any(_count_digits(n) > 3 and not _has_changed(abs(value), n, 6) for n in literals)


def _adds_constant(code: str, definition: str) -> bool:
    """Detect `sum(x) - 10615305.62`, which changes with the data but can equal any value."""
    defined = {abs(numeral.interpretations[0].value) for numeral in find_numerals(definition)}
    for match in _NUMBER.finditer(code):
        number = Decimal(match[0].replace("_", ""))
        neighbors = code[: match.start()].rstrip(" (")[-1:], code[match.end() :].lstrip(" )")[:1]
        is_quoted = code.count("'", 0, match.start()) % 2
        is_long = _count_digits(number) > 5
        if is_long and {"+", "-"} & {*neighbors} and not is_quoted and number not in defined:
            return True
    return False


def _count_digits(number: Decimal) -> int:
    return len(number.normalize().as_tuple().digits)


def _has_changed(before: Any, after: Any, digits: int = 3) -> bool:
    if is_number(before) and is_number(after):
        return bool(abs(after - before) > abs(before) * Decimal(10) ** -digits)
    return bool(before != after)


def _iter_variants(tables: list[Table], code: str) -> Iterator[Variant]:
    """Yield altered views of `tables`, cheapest first. Most results change on the first two."""
    for size, position in _SAMPLES:
        yield {table.name: _build_sample_query(table, size, position) for table in tables}
    # These change what no sample does: one row's value, or a count that is zero.
    quoted = sorted({single or double for single, double in _QUOTED.findall(code)})[:20]
    named = [(t, column) for t in tables for column in t.columns if is_named(column.name, code)]
    for table, column in named[:MAX_ALTERED_COLUMNS]:
        yield {table.name: _build_altered_query(column, quoted)}
    yield {table.name: _build_padded_query(table) for table in tables}


def _build_sample_query(table: Table, size: int, position: float) -> str:
    size = max(min(size, table.rows // 2), 1)
    start = int(max(min(table.rows, _SAMPLED_ROWS) - size + 1, 0) * position)
    return f"FROM data LIMIT {size} OFFSET {start}"


def _build_altered_query(column: Column, quoted: list[str]) -> str:
    name = quote_identifier(column.name)
    # Repeatable, and different for each row.
    noise = "(hash(row_number() OVER ()) % 1000)::INTEGER"
    choices = ", ".join([*map(quote_literal, quoted), f"{name} || '~'", "NULL"])
    factor = f"power(10, {noise} % 13 - 3) * if({noise} % 5 = 0, -1, 1)"
    changed = {
        "number": f"({name}::DOUBLE + 1) * {factor}",
        "date": f"{name} + INTERVAL ({noise} * 7 - 3501) DAY",
        "boolean": f"NOT {name}",
        "text": f"[{choices}][1 + {noise} % {len(quoted) + 2}]",
    }.get(get_column_kind(column), "NULL")
    return f"SELECT * REPLACE ({changed} AS {name}) FROM data"


def _build_padded_query(table: Table) -> str:
    nulls = ", ".join("NULL" for _ in table.columns)
    sample = f"(FROM data LIMIT {_SAMPLED_ROWS})"
    return f"{sample} UNION ALL {sample} UNION ALL SELECT {nulls}"
