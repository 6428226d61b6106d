"""The `data` command, and the options for reading tables that it shares with `analyze`."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from handrail.analysis.tables import ReadOptions, Table, read_tables
from handrail.cli.options import CommandSet, Json, build_option
from handrail.cli.output import print_diagnostic, print_json, print_line
from handrail.escaping import escape_line
from handrail.exact_json import format_value

commands = CommandSet()


@dataclass
class ReadFlags:
    """The fields of `ReadOptions`, as command-line options."""

    sheet: Annotated[
        str | None, build_option("--sheet", "NAME", "Read only this sheet of a workbook.")
    ] = None
    range: Annotated[
        str | None,
        build_option(
            "--range", "A3:F90", "The table's cells, with header. Also SHEET!A3:F90, FILE!A3:F."
        ),
    ] = None
    header_row: Annotated[
        int | None,
        build_option("--header-row", "N", "The line or row of the column names, or 0 for none."),
    ] = None
    separator: Annotated[
        str | None, build_option("--separator", "CHAR", "One character, tab or space.")
    ] = None
    encoding: Annotated[
        str | None, build_option("--encoding", "NAME", "For example, cp1251 or shift_jis.")
    ] = None
    decimal_mark: Annotated[
        str | None, build_option("--decimal-mark", ".|,", "For ambiguous numbers such as 1,234.")
    ] = None
    date_order: Annotated[
        str | None, build_option("--date-order", "dmy|mdy|ymd", "For ambiguous dates like 03/04.")
    ] = None
    text_columns: Annotated[
        str | None, build_option("--text-columns", "NAME,NAME", "Keep these columns as text.")
    ] = None
    totals: Annotated[
        str | None,
        build_option("--totals", "keep|drop", "Keep all rows, or drop suspected totals too."),
    ] = None
    missing: Annotated[
        str | None, build_option("--missing", "TEXT,TEXT", "Read these values as null.")
    ] = None
    hidden_rows: Annotated[
        str | None,
        build_option("--hidden-rows", "keep|drop", "A sheet's hidden rows. Default: keep."),
    ] = None


@commands.command("data")
def show_tables(
    read_flags: ReadFlags,
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="CSV, TSV, Excel, Parquet or JSON Lines."),
    ],
    sql: Annotated[
        str | None, build_option("--sql", "QUERY", "Run a DuckDB query on the tables.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show how files are read as tables, or run SQL on them."""
    tables = read_tables(files, ReadOptions(**asdict(read_flags)))
    if sql is not None:
        _print_query_result(tables, sql, as_json)
    elif as_json:
        print_json({"tables": [_describe_table(table) for table in tables]})
    else:
        for index, table in enumerate(tables):
            if index:
                print_line()
            title, *details = table.profile().split("\n")
            print_line(title, bold=True)
            for line in details:
                print_line(line)


def _describe_table(table: Table) -> dict[str, Any]:
    return {
        "name": table.name,
        "rows": table.rows,
        "columns": [{"name": column.name, "type": column.type} for column in table.columns],
        "notes": table.notes,
        "oddities": [asdict(oddity) for oddity in table.oddities],
    }


def _print_query_result(tables: list[Table], sql: str, as_json: bool) -> None:
    from handrail.analysis.tables.query import run_query

    columns, rows = run_query(tables, sql)
    for table in tables:
        for note in table.notes:
            print_diagnostic(f"{table.name}: {note}", "note")
    if as_json:
        print_json({"columns": columns, "rows": rows})
        return
    lines = [[escape_line(_format_cell(value)) for value in row] for row in [columns, *rows]]
    widths = [min(max(map(len, cells)), 60) for cells in zip(*lines, strict=True)]
    aligners = [
        str.rjust if any(type(row[index]) in (int, float, Decimal) for row in rows) else str.ljust
        for index, _ in enumerate(columns)
    ]
    for line_index, line in enumerate(lines):
        cells = [aligners[index](cell, widths[index]) for index, cell in enumerate(line)]
        print_line("  ".join(cells).rstrip(), bold=line_index == 0)


def _format_cell(value: Any) -> str:
    if value is None:
        return "NULL"
    return format_value(value) if isinstance(value, Decimal | bool | list | dict) else str(value)
