"""Adapts the libraries whose defaults would fail under a sandbox's isolation or limits."""

import mimetypes
import os
import selectors
import shutil
from contextlib import suppress
from typing import Any

import duckdb
import pandas as pd
import pyarrow

from handrail.sandbox.settings import Limits

_STACK_MB = 8  # a thread's usual reservation, which counts against the memory limit
_POOL_DIVISOR = 8
_DUCKDB_ALIASES = {"worker_threads": "threads", "max_memory": "memory_limit"}

_original_connect = duckdb.connect
_original_set_default = duckdb.set_default_connection
# Each database would start five threads for each CPU. And only a query that runs in the cell's own
# thread ends promptly when the cell is interrupted.
_duckdb_defaults: dict[str, Any] = {"threads": 1, "async_threads": 0}
_deferred_functions: dict[str, Any] = {}
_default_connection: duckdb.DuckDBPyConnection | None = None


def patch_libraries() -> None:
    """Apply the patches that don't depend on limits. Called once, in the fork server."""
    # asyncio's selector was chosen on import, when epoll was still allowed.
    selectors.DefaultSelector = selectors.PollSelector  # type: ignore[misc,assignment]
    # With Landlock alone these files exist but can't be opened. openpyxl reads them on import.
    mimetypes.knownfiles.clear()
    # seccomp denies changes to a file's mode and times, and a copy is useful without them.
    shutil.copymode = shutil.copystat = lambda *_, **__: None
    _patch_duckdb()


def apply_limits(limits: Limits) -> None:
    """Size thread pools and DuckDB's memory from `limits`. Called before the first cell."""
    # Arrow has two thread pools and pandas has one. Each gets a fraction of both limits.
    max_threads = min(limits.threads, limits.memory_mb // _STACK_MB)
    pool_size = max(max_threads // _POOL_DIVISOR, 1)
    cpu_pool_size = min(pool_size, len(os.sched_getaffinity(0)))
    pyarrow.set_cpu_count(cpu_pool_size)
    pyarrow.set_io_thread_count(min(pool_size, pyarrow.io_thread_count()))
    with suppress(KeyError):  # older releases have no pool
        pd.set_option("mode.max_threads", cpu_pool_size)
    # The other half is for the cell's variables, the query's result and what DuckDB doesn't count.
    _duckdb_defaults["memory_limit"] = f"{limits.memory_mb // 2}MiB"


def connect(
    database: Any = ":memory:", read_only: bool = False, config: dict[str, Any] | None = None
) -> duckdb.DuckDBPyConnection:
    """Call `duckdb.connect`, with the sandbox's defaults for the options that `config` omits."""
    config = config or {}
    if database == ":default:":  # it takes no options
        _open_default_connection()
        return _original_connect(database, read_only, config)
    overridden = {_DUCKDB_ALIASES.get(name.lower(), name.lower()) for name in config}
    defaults = {name: value for name, value in _duckdb_defaults.items() if name not in overridden}
    return _original_connect(database, read_only, defaults | config)


def _patch_duckdb() -> None:
    """Move the module's functions behind `__getattr__`, which opens the default connection.

    It takes 10 ms to open, and DuckDB has no way to configure it beforehand. The functions can't
    be wrapped, because a query looks for a DataFrame among its caller's variables.
    """
    module = vars(duckdb)
    for name, value in list(module.items()):
        is_function = callable(value) and not isinstance(value, type)
        if is_function and not name.startswith("_"):
            _deferred_functions[name] = module.pop(name)
    module["__dir__"] = lambda: sorted({*module, *_deferred_functions})
    module["__getattr__"] = _get_deferred_function
    module.update(connect=connect, set_default_connection=_set_default_connection)


def _get_deferred_function(name: str) -> Any:
    if name not in _deferred_functions:
        raise AttributeError(f"module 'duckdb' has no attribute {name!r}")
    _open_default_connection()
    return _deferred_functions[name]


def _set_default_connection(connection: duckdb.DuckDBPyConnection) -> None:
    global _default_connection
    _original_set_default(connection)
    _default_connection = connection


def _open_default_connection() -> None:
    if _default_connection is None or _is_closed(_default_connection):
        _set_default_connection(connect())


def _is_closed(connection: duckdb.DuckDBPyConnection) -> bool:
    try:
        connection.query_progress()
    except duckdb.ConnectionException:
        return True
    return False
