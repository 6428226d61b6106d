"""Concurrency, cancellation, and cleanup after a process dies."""

import asyncio
import errno
import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from handrail.errors import SandboxError
from handrail.sandbox import Sandbox
from handrail.sandbox.host import supervisor
from handrail.sandbox.host.watchdog import Watchdog
from tests.sandbox.helpers import (
    get_server_pid,
    get_workdir,
    is_running,
    read_status,
    run_successfully,
    start_host,
    wait_until,
)

SLEEPING_CELL = "import time; open('started', 'w').close(); time.sleep(60)"


def list_children(pid):
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [child for child in pids if read_status(child).get("PPid") == str(pid)]


def test_sandboxes_run_concurrently_from_threads(available):
    barrier = threading.Barrier(12, timeout=60)

    def run_cells(number):
        with Sandbox() as sandbox:
            run_successfully(sandbox, f"value = {number}")
            barrier.wait()
            return int(run_successfully(sandbox, "value").stdout)

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(run_cells, range(12))) == list(range(12))


def test_shared_sandbox_returns_each_thread_its_own_result(sandbox):
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda n: sandbox.run(f"print({n})").stdout, range(40))
    assert list(outputs) == [f"{n}\n" for n in range(40)]


def test_arun_preserves_submission_order(available):
    async def main():
        async with Sandbox() as sandbox:
            codes = ["seen = []", *(f"seen.append({n})" for n in range(20)), "seen"]
            return await asyncio.gather(*map(sandbox.arun, codes))

    assert asyncio.run(main())[-1].stdout == f"{list(range(20))}\n"


def test_cancelling_concurrent_arun_calls_keeps_variables(start_sandbox):
    sandboxes = [start_sandbox(screen=False) for _ in range(10)]

    async def main():
        tasks = [
            asyncio.create_task(sandbox.arun(f"kept = 1; {SLEEPING_CELL}", timeout=90))
            for sandbox in sandboxes
        ]
        async with asyncio.timeout(25):
            while not all((get_workdir(sandbox) / "started").exists() for sandbox in sandboxes):
                await asyncio.sleep(0.005)
            for task in tasks:
                task.cancel()
            return [(await sandbox.arun("kept")).stdout for sandbox in sandboxes]

    assert asyncio.run(main()) == ["1\n"] * 10


def test_next_cell_reports_state_loss_after_cancelled_cell_is_killed(start_unscreened, monkeypatch):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0.05)
    sandbox = start_unscreened()
    started = get_workdir(sandbox) / "started"

    async def main():
        ignore_sigint = f"import signal; signal.signal(2, signal.SIG_IGN); {SLEEPING_CELL}"
        task = asyncio.create_task(sandbox.arun(ignore_sigint))
        assert await asyncio.to_thread(wait_until, started.exists)
        task.cancel()
        return await sandbox.arun("1"), await sandbox.arun("1")

    first, second = asyncio.run(main())
    assert (first.variables_kept, second.variables_kept) == (False, True)
    assert "restarted" in first.notes[0]


def test_queued_cell_does_not_run_when_cancelled(start_sandbox):
    sandbox = start_sandbox(screen=False)
    blocking_code = "import os, time; open('started', 'w').close()\n"
    blocking_code += "while os.path.exists('started'): time.sleep(0.005)"
    started = get_workdir(sandbox) / "started"

    async def main():
        blocking_task = asyncio.create_task(asyncio.to_thread(sandbox.run, blocking_code))
        assert await asyncio.to_thread(wait_until, started.exists)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sandbox.arun("ran = True"), 0.1)
        started.unlink()
        await blocking_task
        return await sandbox.arun("ran")

    assert "NameError" in asyncio.run(main()).error


def test_close_cancels_running_cell_and_rejects_later_cells(start_sandbox):
    sandbox = start_sandbox(screen=False)
    pid = sandbox.pid
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(sandbox.run, SLEEPING_CELL)
        assert wait_until((get_workdir(sandbox) / "started").exists)
        sandbox.close()
    assert running.result().stopped_by == "cancelled"
    assert not read_status(pid)
    with pytest.raises(SandboxError, match="closed"):
        sandbox.run("1")
    with pytest.raises(SandboxError, match="closed"):
        asyncio.run(sandbox.arun("1"))


def test_keyboard_interrupt_in_host_kills_running_cell(start_sandbox, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    sandbox = start_sandbox(screen=False)
    pid = sandbox.pid
    with monkeypatch.context() as patch:
        patch.setattr(Watchdog, "check_running_process", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            sandbox.run(SLEEPING_CELL)
    assert not read_status(pid)
    assert not run_successfully(sandbox, "1").variables_kept


def test_start_raises_when_max_live_is_reached(start_sandbox):
    first, _ = start_sandbox(max_live=2), start_sandbox(max_live=2)
    with pytest.raises(SandboxError, match="2 sandboxes are live"):
        start_sandbox(max_live=2)
    first.close()
    run_successfully(start_sandbox(max_live=2), "1")


def test_sandbox_leaks_no_descriptor_when_closed_or_collected(walls):
    Sandbox(walls=walls).run("1")
    gc.collect()
    initial_fd_count = len(os.listdir("/proc/self/fd"))
    with Sandbox(walls=walls, screen=False) as sandbox:
        sandbox.run("import os; os._exit(1)")
        run_successfully(sandbox, "1")
    unreferenced = Sandbox(walls=walls)
    run_successfully(unreferenced, "1")
    pid = unreferenced.pid
    del unreferenced
    assert not read_status(pid)
    assert len(os.listdir("/proc/self/fd")) == initial_fd_count


def test_pool_leaks_no_process_when_spare_creation_fails(sandbox, monkeypatch):
    def raise_emfile():
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    gc.collect()
    initial_fd_count = len(os.listdir("/proc/self/fd"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "pipe", raise_emfile)
        with pytest.raises(SandboxError, match="Too many open files"):
            Sandbox().run("1")
    with Sandbox() as other:
        run_successfully(other, "1")
    assert len(os.listdir("/proc/self/fd")) == initial_fd_count
    assert wait_until(lambda: len(list_children(get_server_pid(sandbox))) == 2)


def test_pool_replaces_dead_spare(sandbox):
    server_pid = get_server_pid(sandbox)
    assert wait_until(lambda: len(list_children(server_pid)) == 2)
    (spare,) = set(list_children(server_pid)) - {sandbox.pid}
    os.kill(spare, signal.SIGKILL)
    with Sandbox() as other:
        run_successfully(other, "1")


def test_fork_server_death_kills_sandboxes_and_next_cell_restarts_it(sandbox):
    run_successfully(sandbox, "kept = 1")
    pid, server_pid = sandbox.pid, get_server_pid(sandbox)
    os.kill(server_pid, signal.SIGKILL)
    assert wait_until(lambda: not is_running(pid))
    cell = run_successfully(sandbox, "1")
    assert not cell.variables_kept
    assert "restarted" in cell.notes[0]
    assert get_server_pid(sandbox) != server_pid
    assert run_successfully(sandbox, "1").variables_kept


HOST = """
import os, sys, threading
from handrail.sandbox import Sandbox, Walls, available_walls, warm
starter = threading.Thread(target=warm)  # the fork server must outlive this thread
starter.start(), starter.join()
walls = available_walls()
landlock_only = Walls(False, walls.landlock)
idle = Sandbox(walls=landlock_only if landlock_only.sufficient else walls)
busy = Sandbox(screen=False)
assert idle.run("kept = 1").ok and busy.run("import signal, time").ok
ignore_sigint = "signal.signal(2, signal.SIG_IGN); open('started', 'w').close(); time.sleep(60)"
threading.Thread(target=busy.run, args=[ignore_sigint], daemon=True).start()
print(idle.pid, busy.pid)
sys.stdin.readline()
if not os.fork():
    try:
        idle.run("1")
    except Exception as error:
        print(error)
    idle.close()
    sys.exit()
os.wait()
print(idle.run("kept").stdout, end="")
"""


@pytest.fixture
def host(tmp_path, available):
    """A host with one idle and one busy sandbox, and the pids of its fork server and children."""
    with start_host(HOST, tmp_path) as process:
        try:
            idle, busy = map(int, process.stdout.readline().split())
            assert wait_until(Path(f"/proc/{busy}/cwd/started").exists)
            server_pid = int(read_status(idle)["PPid"])
            assert list(tmp_path.iterdir())
            yield process, [server_pid, *list_children(server_pid)]
        finally:
            process.kill()


def test_killing_host_leaves_no_process_or_directory(host, tmp_path):
    process, pids = host
    process.kill()
    assert wait_until(lambda: not any(map(is_running, pids)))
    assert not list(tmp_path.iterdir())


def test_host_fork_does_not_affect_sandboxes_and_exit_cleans_up(host, tmp_path):
    process, pids = host
    error, kept = process.communicate("\n", timeout=60)[0].splitlines()
    assert f"belongs to process {process.pid}" in error
    assert (kept, process.returncode) == ("1", 0)
    assert not any(map(is_running, pids))
    assert not list(tmp_path.iterdir())


def test_next_start_removes_directory_when_host_and_server_were_killed(host, tmp_path):
    process, pids = host
    os.kill(pids[0], signal.SIGSTOP)  # so that it can't clean up
    process.kill()
    process.wait()
    os.kill(pids[0], signal.SIGKILL)
    assert wait_until(lambda: not any(map(is_running, pids)))
    assert list(tmp_path.iterdir())
    with start_host("from handrail.sandbox import warm; warm()", tmp_path) as next_host:
        assert next_host.wait(60) == 0
    assert not list(tmp_path.iterdir())
