"""Each limit, under each combination of layers, against a cell that tries to exceed it."""

import os
import time
from pathlib import Path

import pytest

from handrail.sandbox import Walls
from handrail.sandbox.host import supervisor, watchdog
from tests.sandbox.helpers import get_workdir, is_running, read_status, run_successfully, wait_until
from tests.support.requirements import require_capability

MB = 1024 * 1024
LIBC = """
import ctypes, os, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
"""
SLEEP = "\nimport time; time.sleep(20)"


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0.05)


def test_timeout_interrupts_cell_and_keeps_output_and_variables(start_unscreened):
    sandbox = start_unscreened()
    run_successfully(sandbox, "kept = 1")
    cell = sandbox.run("print('so far', end='')\nwhile True: pass", timeout=0.15)
    assert (cell.ok, cell.stopped_by, cell.variables_kept) == (False, "timeout", True)
    assert cell.stdout == "so far"
    assert "timed out after 0.15 s" in cell.error
    assert "variables survived" in cell.error
    assert run_successfully(sandbox, "kept").stdout == "1\n"


def test_timeout_kills_cell_that_ignores_sigint(start_unscreened, short_grace):
    sandbox = start_unscreened()
    run_successfully(sandbox, "import signal; kept = 1")
    pid = sandbox.pid
    ignore_sigint = (
        "signal.signal(signal.SIGINT, signal.SIG_IGN); print('so far')\nwhile True: pass"
    )
    cell = sandbox.run(ignore_sigint, timeout=0.15)
    assert (cell.stopped_by, cell.variables_kept, cell.stdout) == ("timeout", False, "so far\n")
    assert "are lost" in cell.error
    assert not read_status(pid)
    assert "NameError" in sandbox.run("kept").error


def test_threads_are_stopped_between_cells(start_unscreened):
    sandbox = start_unscreened()
    writer = "lambda: [os.write(f, b'x') and time.sleep(0.001) for _ in range(20_000)]"
    start = "import os, threading, time; f = os.open('log', os.O_CREAT | os.O_WRONLY)\n"
    run_successfully(sandbox, f"{start}threading.Thread(target={writer}).start()")
    log = get_workdir(sandbox) / "log"
    size = log.stat().st_size
    time.sleep(0.03)
    assert log.stat().st_size == size
    assert wait_until(
        lambda: run_successfully(sandbox, "time.sleep(0.005)") and log.stat().st_size > size
    )


def test_large_allocation_raises_memory_error_and_keeps_variables(start_unscreened):
    sandbox = start_unscreened(memory_mb=100)
    run_successfully(sandbox, f"import numpy as np; fits = np.ones({50 * MB}, 'u1')")
    cell = sandbox.run(f"np.ones({80 * MB}, 'u1')")
    assert "MemoryError" in cell.error
    assert "100 MB" in cell.error
    assert run_successfully(sandbox, "int(fits[0])").stdout == "1\n"


@pytest.mark.parametrize(
    "workload",
    [
        "while True: x.append({'a': len(x), 'b': str(len(x))})",
        "while True: x.append(str(len(x)) * 300)",
        "while True: x = (x, [])",
        "x = [(i, j) for i in range(10**5) for j in range(10**5)]",
    ],
)
def test_gradual_allocation_raises_memory_error_and_keeps_variables(workload, start_unscreened):
    sandbox = start_unscreened(memory_mb=64)
    # Reserving most of the limit at once leaves less to fill one object at a time.
    run_successfully(sandbox, f"kept = 1; x = []; reserved = bytes({48 * MB})")
    for _ in range(2):
        cell = sandbox.run(workload)
        assert cell.error.count("MemoryError") == 1
        assert "memory limit is 64 MB" in cell.error
    assert run_successfully(sandbox, "del x; kept").stdout == "1\n"


def test_crash_near_memory_limit_is_reported_as_memory(start_unscreened):
    sandbox = start_unscreened(memory_mb=64)
    run_successfully(sandbox, f"import os; x = bytes({62 * MB})")
    cell = sandbox.run("os.abort()")
    assert cell.stopped_by == "memory"
    assert "memory limit of 64 MB" in cell.error


def test_watchdog_limits_mapping_count(start_unscreened):
    # Adjacent mappings with the same protection would merge into one.
    mappings = f"for n in range({watchdog.MAX_MAPPINGS + 5000}): "
    mappings += "libc.mmap(None, 4096, n % 2, 0x22, -1, 0)"
    assert "too many memory mappings" in start_unscreened().run(LIBC + mappings + SLEEP).error


def test_linear_algebra_works_under_minimum_memory_limit(start_sandbox):
    code = (
        "import numpy as np, scipy.linalg; a = np.random.rand(500, 500); scipy.linalg.inv(a @ a);"
    )
    run_successfully(start_sandbox(memory_mb=64), code)


def test_watchdog_counts_memory_that_rlimit_data_ignores(start_unscreened):
    # MAP_GROWSDOWN makes it a stack, which RLIMIT_DATA ignores.
    allocate = LIBC + "ctypes.memset(libc.mmap(None, {0}, 3, 0x122, -1, 0), 1, {0})"
    sandbox = start_unscreened(memory_mb=64)
    run_successfully(sandbox, allocate.format(16 * MB))
    cell = sandbox.run(allocate.format(96 * MB) + SLEEP)
    assert (cell.stopped_by, cell.variables_kept) == ("memory", False)


def test_cell_cannot_raise_its_rlimits(start_unscreened):
    sandbox = start_unscreened(open_files=20)
    assert not sandbox.run("import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (99, 99))").ok
    run_successfully(sandbox, "files = [open('x', 'w') for _ in range(10)]")
    assert "limit is 20 open files" in sandbox.run("[open('x') for _ in range(10)]").error


DISK_WORKLOADS = {
    "one file": f"open('x', 'wb').write(bytes({8 * MB}))",
    "many files": f"for n in range(8): open(str(n), 'wb').write(bytes({MB}))",
    "deleted but open": f"""
import tempfile
files = [tempfile.TemporaryFile() for _ in range(8)]
for file in files: file.write(bytes({MB}))""",
    "deleted but mapped": f"""{LIBC}
for _ in range(8):
    file = os.open('x', os.O_CREAT | os.O_RDWR)
    while os.fstat(file).st_size < {MB}: os.write(file, bytes({MB}))
    libc.mmap(None, 4096, 1, 1, file, 0), os.close(file), os.remove('x')""",
}


@pytest.mark.parametrize("workload", DISK_WORKLOADS)
def test_disk_limit_is_enforced_for_each_workload(workload, start_unscreened):
    sandbox = start_unscreened(disk_mb=4)
    run_successfully(
        sandbox, f"import os; open('fits', 'wb').write(bytes({3 * MB})); os.remove('fits')"
    )
    assert "disk limit" in sandbox.run(DISK_WORKLOADS[workload] + SLEEP).error


def test_file_count_error_does_not_mention_disk_limit(start_unscreened):
    error = start_unscreened().run("for n in range(1100): open(str(n), 'w').close()" + SLEEP).error
    assert "1000 files" in error
    assert "disk limit" not in error


def test_deleted_mapped_file_is_measured_or_reported(start_unscreened, walls):
    code = """
open('other', 'w').write('x')
file = os.open('x', os.O_CREAT | os.O_RDWR); os.write(file, b'x')
libc.mmap(None, 4096, 1, 1, file, 0), os.close(file), os.remove('x'), time.sleep(0.3)"""
    cell = start_unscreened().run(LIBC + code)
    if walls.namespaces or os.path.exists(next(Path("/proc/self/map_files").iterdir())):
        assert cell.ok, cell.error
    else:
        assert "deleted a file that it still had memory-mapped" in cell.error


def test_disk_limit_is_enforced_across_cells_shorter_than_poll_interval(start_unscreened):
    sandbox = start_unscreened(disk_mb=1)
    cells = [sandbox.run(f"open('{n}', 'wb').write(bytes({MB * 3 // 10}))") for n in range(4)]
    assert [cell.ok for cell in cells] == [True, True, True, False]


def test_watchdog_bounds_size_of_maps_read(start_sandbox, available):
    require_capability(available.landlock >= 3, "Landlock ABI 3 is not available")
    sandbox = start_sandbox(walls=Walls(False, 3), screen=False)
    long_path = "os.makedirs(directory := '/'.join(['d' * 250] * 12))\n"
    file = "file = os.open(directory + '/x', os.O_CREAT | os.O_RDWR)\n"
    mappings = "for _ in range(4000): libc.mmap(None, 4096, 1, 1, file, 0)"
    assert (
        "too many memory mappings" in sandbox.run(LIBC + long_path + file + mappings + SLEEP).error
    )


def test_thread_limit_is_enforced_at_exact_count(start_unscreened, walls):
    start = "for _ in range({}): threading.Thread(target=time.sleep, args=[60]).start()"
    sandbox = start_unscreened(threads=8)
    run_successfully(sandbox, "import threading, time\n" + start.format(7))
    assert read_status(sandbox.pid)["Threads"] == "8"
    cell = sandbox.run(start.format(1))
    if walls.namespaces and os.geteuid() != 0:
        assert "can't start new thread" in cell.error
    else:
        assert cell.stopped_by == "threads"


def test_watchdog_kills_process_when_main_thread_exits(start_unscreened):
    sandbox = start_unscreened()
    pid = sandbox.pid
    other = "import threading; threading.Thread(target=time.sleep, args=[60]).start()\n"
    exit_thread = "import pyseccomp; libc.syscall(pyseccomp.resolve_syscall(0, 'exit'), 0)"
    assert sandbox.run(LIBC + other + exit_thread).stopped_by == "crash"
    assert not is_running(pid)


def test_long_output_keeps_start_and_end(start_unscreened):
    cell = run_successfully(
        start_unscreened(output_chars=100), "print('start' + 'é' * 1_000_000 + 'end')"
    )
    omitted = "\n[... truncated: 999,909 characters omitted ...]\n"
    assert cell.stdout == "start" + "é" * 45 + omitted + "é" * 46 + "end\n"


def test_output_is_complete_when_watchdog_pauses_cell(start_unscreened, monkeypatch):
    monkeypatch.setattr(watchdog, "INTERVAL_SECONDS", 0.0005)
    cell = run_successfully(start_unscreened(output_chars=MB), "print('x' * 1_000_000)")
    assert len(cell.stdout) == 1_000_001


def test_close_removes_process_and_deeply_nested_workdir(start_unscreened):
    sandbox = start_unscreened()
    pid, directory = (
        sandbox.pid,
        run_successfully(sandbox, "import os; print(os.getcwd(), end='')").stdout,
    )
    sandbox.run("for _ in range(100): os.mkdir('d' * 200); os.chdir('d' * 200)")
    sandbox.close()
    assert not read_status(pid)
    assert not os.path.exists(directory)
