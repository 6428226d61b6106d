"""Reads data files into typed, read-only Parquet snapshots.

Importing this package needs no extra; reading a file needs `analysis`. Decimal numbers are stored
as DECIMAL, so SQL on a snapshot is exact.

On a cache miss, `builder` runs four stages: `formats` parses the bytes into a grid of text,
`layout` finds the header and the data rows, `inference` types each column, and `profile` computes
the statistics.
"""

from collections.abc import Iterable
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from handrail.analysis.tables.options import ReadOptions, TableError
from handrail.analysis.tables.table import Column, Oddity, Table
from handrail.errors import build_missing_extra_error

__all__ = ["Column", "Oddity", "ReadOptions", "Table", "TableError", "read_tables"]

_DEFAULT_OPTIONS = ReadOptions()
_REQUIRED_MODULES = ("chardet", "duckdb", "numpy", "platformdirs", "pyarrow", "python_calamine")


def read_tables(
    paths: Iterable[str | PathLike[str]],
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    cache: Path | None = None,
) -> list[Table]:
    """Read the files at `paths` with `options` and return their tables in order.

    If `cache` is set, snapshots are stored in that directory instead of the user's cache.
    Raises TableError if a file is unreadable, malformed, ambiguous or too large.
    """
    if isinstance(paths, str | PathLike):
        raise TypeError(f"paths must be a list of paths, not the single path {paths!r}.")
    if not all(map(find_spec, _REQUIRED_MODULES)):
        raise build_missing_extra_error("analysis", "Reading tables")
    from handrail.analysis.tables.reader import read_files

    return read_files(paths, options, cache)
