"""Builds each sandbox's setup cell, after which every way to load a table reads its snapshot."""

import re
from collections import Counter
from pathlib import Path

from handrail.analysis.dataset import quote_identifier, quote_literal
from handrail.analysis.tables import Table

# Maps a table's name to a query on `data`, its snapshot. Other tables are unchanged.
Variant = dict[str, str]

# The source file is not in the sandbox, because another reader could parse it differently.
# DuckDB's own `df()` is several times slower than Arrow on text.
_READERS_SOURCE = """
def _query_frame(query):
    return duckdb.sql(query).to_arrow_table().to_pandas(date_as_object=False)
def _wrap_reader(reader):
    def read(source=None, *args, **options):
        path = source or options.get("filepath_or_buffer") or options.get("path")
        name = str(path).rpartition("/")[2]
        sheet = options.get("sheet_name")
        load = _loaders.get(_sheets.get((name, str(sheet))) or _files.get(name))
        if load is None:
            return reader(*([] if source is None else [source]), *args, **options)
        frame = load()
        columns = options.get("usecols") or options.get("columns")
        frame = frame[list(columns)] if isinstance(columns, (list, tuple)) else frame
        index = options.get("index_col", False)
        if index is not False and index is not None:
            frame = frame.set_index(frame.columns[index] if isinstance(index, int) else index)
        if ignored := sorted(set(options) - _OPTIONS):
            print(f"Note: {name} is already read and typed, so {ignored} had no effect.")
        return frame.head(options["nrows"]) if options.get("nrows") else frame
    return read
_OPTIONS = {"usecols", "columns", "index_col", "nrows", "parse_dates", "sheet_name", "path"}
for _name in ("read_csv", "read_table", "read_excel", "read_json", "read_parquet"):
    setattr(pd, _name, _wrap_reader(getattr(pd, _name)))
"""


def get_input_files(tables: list[Table]) -> dict[str, Path]:
    """Map the file name in the sandbox of each of `tables` to its snapshot's path."""
    return {_get_snapshot_name(table): table.snapshot for table in tables}


def build_sql_setup(tables: list[Table], variant: Variant | None = None) -> str:
    """Return code that defines a view for each of `tables` and for its file names.

    With `variant`, it redefines only the tables' views, on altered data.
    """
    views = []
    for table in tables:
        query = f"FROM read_parquet({quote_literal(_get_snapshot_name(table))})"
        if variant and table.name in variant:
            query = f"WITH data AS NOT MATERIALIZED ({query}) {variant[table.name]}"
        views.append(f"CREATE OR REPLACE VIEW {quote_identifier(table.name)} AS {query}")
    if variant is None:
        for name, table in _index_by_filename(tables).items():
            source = quote_identifier(table.name)
            views.append(f"CREATE OR REPLACE VIEW {quote_identifier(name)} AS FROM {source}")
    return f"import duckdb\nduckdb.execute({'; '.join(views)!r});\n"


def rewrite_file_reads(sql: str, tables: list[Table]) -> str:
    """Replace calls such as `read_csv('sales.csv')` in `sql` with the views of `tables`."""
    for name, table in _index_by_filename(tables).items():
        reader = rf"\bread_(?:csv|csv_auto|parquet)\(\s*{re.escape(quote_literal(name))}\s*\)"
        sql = re.sub(reader, quote_identifier(table.name).replace("\\", r"\\"), sql, flags=re.I)
    return sql


def build_python_setup(tables: list[Table], variant: Variant | None = None) -> str:
    """Return code that loads `tables`, altered by `variant`, as views and DataFrames."""
    files = {name: table.name for name, table in _index_by_filename(tables).items()}
    sheets = {(table.source.name, table.sheet): table.name for table in tables if table.sheet}
    loaders = ", ".join(
        f"{t.name!r}: lambda: _query_frame({_build_float_query(t)!r})" for t in tables
    )
    lines = [
        build_sql_setup(tables),
        build_sql_setup(tables, variant) if variant else "",
        "import numpy as np, pandas as pd, matplotlib.pyplot as plt",
        f"_loaders, _files, _sheets = {{{loaders}}}, {files!r}, {sheets!r}",
        _READERS_SOURCE,
        "for _name in _loaders.keys() - globals().keys(): globals()[_name] = _loaders[_name]()",
    ]
    if len(tables) == 1:
        lines.append(f"df = globals()[{tables[0].name!r}].copy(deep=False)")
    return "\n".join(lines)


def _build_float_query(table: Table) -> str:
    """Cast decimals: pandas stores them as objects, which are slow and don't mix with floats."""
    decimals = [quote_identifier(c.name) for c in table.columns if c.type.startswith("DECIMAL")]
    casts = ", ".join(f"{name}::DOUBLE AS {name}" for name in decimals)
    return f"SELECT * {f'REPLACE ({casts}) ' if casts else ''}FROM {quote_identifier(table.name)}"


def _get_snapshot_name(table: Table) -> str:
    return f"{table.name}.parquet"


def _index_by_filename(tables: list[Table]) -> dict[str, Table]:
    """Index `tables` by snapshot name, and by source name if the source has only one table."""
    counts = Counter(table.source.name for table in tables)
    sources = {table.source.name: table for table in tables if counts[table.source.name] == 1}
    return sources | {_get_snapshot_name(table): table for table in tables}
