"""The libraries size themselves from the sandbox's limits, and not from the machine."""

import pytest

from tests.sandbox.helpers import read_status, run_successfully

SETTINGS = "select current_setting('threads'), current_setting('memory_limit')"


@pytest.mark.parametrize(
    "query",
    [
        "duckdb.sql",
        "duckdb.execute",
        "duckdb.cursor().sql",
        "duckdb.default_connection().sql",
        "duckdb.connect().sql",
        "duckdb.connect(':default:').sql",
        "duckdb.connect('own.db', config={'default_order': 'desc'}).sql",
        "duckdb.close(); duckdb.sql",
        "from duckdb import sql; sql",
    ],
)
def test_every_duckdb_entry_point_uses_sandbox_defaults(query, start_sandbox):
    sandbox = start_sandbox(memory_mb=256)
    cell = run_successfully(sandbox, f'import duckdb; {query}("{SETTINGS}").fetchall()')
    assert cell.stdout == "[(1, '128.0 MiB')]\n"
    assert read_status(sandbox.pid)["Threads"] == "1"


def test_duckdb_accepts_custom_settings_and_default_connection(sandbox):
    code = f"""
import duckdb
connection = duckdb.connect(config={{'threads': 2, 'max_memory': '100MiB'}})
duckdb.set_default_connection(connection)
duckdb.sql("{SETTINGS}").fetchall()"""
    assert run_successfully(sandbox, code).stdout == "[(2, '100.0 MiB')]\n"


def test_duckdb_default_connection_keeps_tables_and_sees_local_frames(sandbox):
    run_successfully(
        sandbox, "import duckdb, pandas as pd; duckdb.execute('create table t as select 1 a')"
    )
    code = "def total(df): return duckdb.execute('select sum(a) from (from df union from t)')"
    assert (
        run_successfully(sandbox, f"{code}\ntotal(pd.DataFrame({{'a': [2]}})).fetchone()").stdout
        == "(3,)\n"
    )


def test_duckdb_connections_fit_small_thread_limit(start_unscreened):
    code = "import duckdb; connections = [duckdb.connect().execute('select 1') for _ in range(10)]"
    run_successfully(start_unscreened(threads=2), code)


def test_duckdb_spills_to_disk_when_query_exceeds_memory(start_sandbox):
    query = "select count(*) from (select distinct md5(range::text) from range(4000000))"
    cell = run_successfully(
        start_sandbox(memory_mb=256), f"import duckdb; duckdb.sql('{query}').fetchall()"
    )
    assert cell.stdout == "[(4000000,)]\n"


def test_duckdb_query_timeout_keeps_variables(start_unscreened):
    sandbox = start_unscreened()
    run_successfully(sandbox, "import duckdb; duckdb.sql('select 1').fetchall()")
    slow_query = "duckdb.sql('select sum(hash(range)) from range(100000000000)').fetchall()"
    cell = sandbox.run(slow_query, timeout=0.2)
    assert (cell.stopped_by, cell.variables_kept) == ("timeout", True)
    assert run_successfully(sandbox, "duckdb.sql('select 1').fetchall()").stdout == "[(1,)]\n"


@pytest.mark.parametrize("limits", [{}, {"threads": 8}, {"memory_mb": 128}], ids=str)
def test_arrow_pools_fit_limits_with_many_cpus(limits, start_sandbox):
    sandbox = start_sandbox(screen=False, **limits)
    code = f"""
import os, pandas as pd, pyarrow
from handrail.sandbox.guest import patches
os.sched_getaffinity = lambda _: range(8)
patches.apply_limits(patches.Limits(**{limits}))
table = pd.DataFrame({{"part": range(20_000), "value": 1.5}}) % 40
table.to_parquet(".tmp/parts", partition_cols=["part"])
assert len(pd.read_parquet(".tmp/parts")) == 20_000
pyarrow.cpu_count() + pyarrow.io_thread_count()"""
    assert int(run_successfully(sandbox, code).stdout) <= sandbox.limits.threads // 4
