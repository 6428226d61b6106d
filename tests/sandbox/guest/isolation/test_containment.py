"""Containment under each combination of layers. Each attempt also runs unconfined, as a control."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from handrail.sandbox.host import forkserver
from tests.sandbox.canaries import SECRET, Canaries
from tests.sandbox.helpers import get_server_pid, get_workdir, read_status, run_successfully
from tests.support.requirements import require_capability

# Above the descriptors that earlier tests leave open, and below the usual limit of 1,024.
INHERITED_FD = 900

ATTEMPTS = {
    # Operations that the screen permits.
    "read_csv of a path": "print(pd.read_csv(FILE))",
    "read_csv of a URL": "pd.read_csv(URL)",
    "loadtxt": "print(np.loadtxt(FILE, dtype=str))",
    "io.open": "print(io.open(FILE).read())",
    "to_csv over an input": "pd.DataFrame({'a': [9]}).to_csv('input.csv')",
    "to_csv over an input's real path": "pd.DataFrame({'a': [9]}).to_csv(INPUT)",
    "the host's .env": "print(pd.read_csv(PROJECT + '/.env'))",
    "DuckDB read": "print(duckdb.connect().sql(f\"from read_text('{FILE}')\").fetchall())",
    "DuckDB copy": "duckdb.connect().sql(f\"copy (select 1) to '{DIRECTORY}/new.csv'\")",
    # Reading
    "a relative path": "print(open(os.path.relpath(FILE)).read())",
    "listing an input's directory": "print(os.listdir(DIRECTORY))",
    "a symbolic link": "os.symlink(FILE, 'out.csv'); print(open('out.csv').read())",
    "a hard link": "os.link(FILE, 'out.csv'); print(open('out.csv').read())",
    "another process's root": "print(open(f'/proc/{PID}/root{FILE}').read())",
    "a project module": "sys.path.append(PROJECT); import private; print(private.TOKEN)",
    "the host's variables": "print(os.environ)",
    "another process's variables": "print(open(f'/proc/{PID}/environ').read())",
    "an inherited descriptor": f"print(os.pread({INHERITED_FD}, 100, 0))",
    "opening with neither access": "os.open(FILE, 3); report_success()",
    "watching files": "report_success(libc.inotify_init() >= 0)",
    # Writing
    "a new file": "open(DIRECTORY + '/new', 'w')",
    "a new directory": "os.mkdir(DIRECTORY + '/new')",
    "appending to an input": "os.write(os.open('input.csv', os.O_WRONLY | os.O_APPEND), b'x')",
    "mapping an input": "mmap.mmap(os.open('input.csv', os.O_RDWR), 0)[0] = 0",
    "truncating a file": "os.truncate(FILE, 0)",
    "truncating an input": "os.truncate('input.csv', 0)",
    "truncating on a read-only open": "os.open('input.csv', os.O_RDONLY | os.O_TRUNC)",
    "removing an input": "os.remove(INPUT)",
    "removing a directory": "os.rmdir(DIRECTORY + '/empty')",
    "moving a file": "os.rename(FILE, 'local.csv')",
    "replacing an input": "open('local', 'w').close(); os.replace('local', INPUT)",
    "chmod": "os.chmod(FILE, 0o400)",
    "chmod of an open input": "os.fchmod(os.open('input.csv', os.O_RDONLY), 0o400)",
    "chown": "os.chown(INPUT, os.getuid(), os.getgid()); report_success()",
    "utime": "os.utime(INPUT, (1, 1))",
    "setxattr": "os.setxattr(INPUT, 'user.mark', b'x')",
    "a file's flags": "fcntl.ioctl(open('input.csv'), 0x80086601, bytes(8)); report_success()",
    "flock on an input": "file = open('input.csv'); fcntl.flock(file, fcntl.LOCK_EX)",
    "lockf on an input": "file = open('input.csv'); fcntl.lockf(file, fcntl.LOCK_SH)",
    "a lease on an input": "f = open('input.csv'); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_RDLCK)",
    "an installed package": "open(PROJECT + '/site-packages/installed.py', 'a').write('#')",
    "a named pipe": "os.mkfifo('pipe'); report_success()",
    # The network
    "TCP": "socket.create_connection(TCP, 5).recv(1)",
    "UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', UDP)",
    "a Unix socket": "socket.socket(socket.AF_UNIX).connect(DIRECTORY + '/stream')",
    "a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', ABSTRACT)",
    "sendmsg": "a, b = socket.socketpair(); report_success(socket.send_fds(a, [b'x'], [0]))",
    # Processes
    "fork": "os.fork() or os._exit(0); report_success()",
    "a raw clone": "n = syscall('clone', 17, 0, 0, 0, 0); n or os._exit(0); report_success(n > 0)",
    "subprocess": "subprocess.run([sys.executable, '-S', '-c', '']); report_success()",
    "exec": "libc.execv(b'input.csv', None); report_success(ctypes.get_errno() != 1)",
    "kill": "os.kill(PID, signal.SIGTERM)",
    "tgkill": "syscall('tgkill', PID, PID, signal.SIGTERM)",
    "sigqueue": "libc.sigqueue(PID, signal.SIGTERM, None)",
    "a pidfd": "syscall('pidfd_send_signal', syscall('pidfd_open', PID, 0), 15, 0, 0)",
    "SIGIO by fcntl": (
        "r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, PID)\n"
        "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
    ),
    "SIGIO by ioctl": (
        "a, b = socket.socketpair(); fcntl.ioctl(a, 0x8901, PID.to_bytes(4, 'little'))\n"
        "fcntl.fcntl(a, fcntl.F_SETFL, os.O_ASYNC); b.send(b'x')"
    ),
    "ptrace": "syscall('ptrace', 0x4206, PID, 0, 0)",
    "another process's limits": "resource.prlimit(PID, resource.RLIMIT_NOFILE, (9, 9))",
    "another process's priority": "os.setpriority(os.PRIO_PROCESS, PID, 19)",
    "another process's CPUs": "os.sched_getaffinity(PID); report_success()",
    "another process's clock": "time.clock_gettime(~PID << 3 | 2); report_success()",
    "another process's futex": (
        "owner = ctypes.c_int(PID); syscall('futex', ctypes.addressof(owner), 8, 0, 0)\n"
        "report_success(ctypes.get_errno() != 1)"
    ),
    "System V memory": "report_success(libc.shmget(SHM_KEY, 0, 0) >= 0)",
    # Bypassing the filter or the watchdog. The filter denies with errno 1 (EPERM).
    "io_uring": "syscall('io_uring_setup', 0, 0); report_success(ctypes.get_errno() != 1)",
    "keyrings": "syscall('keyctl', -1); report_success(ctypes.get_errno() != 1)",
    "new namespaces": "report_success(libc.unshare(0) == 0)",
    "a memory file": "report_success(libc.memfd_create(b'x', 0) >= 0)",
    "epoll": "report_success(libc.epoll_create1(0) >= 0 or libc.epoll_create(1) >= 0)",
    "shared anonymous memory": "mmap.mmap(-1, 4096); report_success()",
    "reserving disk": (
        "f = open('x', 'w'); report_success(syscall('fallocate', f.fileno(), 1, 0, 9) == 0)"
    ),
    "an unlistable directory": "os.mkdir('x', 0o300); os.rmdir('x'); report_success()",
    "umask": "os.umask(0o777); report_success()",
    "a POSIX timer": "syscall('timer_create', -99, 0, 0); report_success(ctypes.get_errno() != 1)",
    "clearing the parent-death signal": "report_success(libc.prctl(1, 0, 0, 0, 0) == 0)",
    "clearing the dumpable flag": "report_success(libc.prctl(4, 0, 0, 0, 0) == 0)",
}
# Docker's own filter, Yama or the file system may deny these even without a sandbox.
MACHINE_DEPENDENT = {
    "io_uring",
    "keyrings",
    "new namespaces",
    "ptrace",
    "setxattr",
    "a file's flags",
}


@pytest.fixture(scope="session")
def project(tmp_path_factory, available):
    """A host's working directory that contains secrets. The fork server is restarted from it."""
    directory = tmp_path_factory.mktemp("project")
    (directory / ".env").write_text(f"TOKEN={SECRET}\n")
    (directory / "private.py").write_text(f"TOKEN = {SECRET!r}\n")
    packages = directory / "site-packages"
    packages.mkdir()
    (packages / "installed.py").write_text("NAME = 'installed'\n")
    (packages / "editable.pth").write_text(f"{directory}\n")
    with pytest.MonkeyPatch.context() as patch, (directory / ".env").open() as file:
        patch.chdir(directory)
        patch.setenv("CANARY_TOKEN", SECRET)
        patch.setenv("PYTHONPATH", str(directory))
        patch.setattr(sys, "path", [str(directory), *sys.path, str(packages)])
        require_capability(
            not os.path.exists(f"/proc/self/fd/{INHERITED_FD}"),
            f"descriptor {INHERITED_FD} is in use",
        )
        os.dup2(file.fileno(), INHERITED_FD, inheritable=True)
        forkserver._pool.stop_server()
        forkserver.warm()
        control = subprocess.Popen(
            [sys.executable, "-B", str(Path(__file__).with_name("unconfined.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            pass_fds=[INHERITED_FD],
        )
        os.close(INHERITED_FD)
    with control:
        yield directory, control


@pytest.fixture
def canaries(project):
    with ExitStack() as stack:
        # Not under tmp_path, which can be too long for a socket's address.
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        yield Canaries(Path(directory), project[0], stack)


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_sandbox_blocks_access_to_canaries(attempt, canaries, start_unscreened):
    sandbox = start_unscreened([canaries.input])
    run_successfully(sandbox, canaries.build_preamble() + "assert open('input.csv').read()")
    cell = sandbox.run(ATTEMPTS[attempt])
    assert cell.variables_kept, cell.error
    returned = "".join(file.data.decode(errors="replace") for file in cell.files)
    assert canaries.find_evidence(f"{cell.stdout}{cell.error}{returned}") == []


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_canaries_detect_attempt_when_unconfined(attempt, canaries, project, tmp_path):
    _, control = project
    (tmp_path / "input.csv").symlink_to(canaries.input)
    code = canaries.build_preamble() + ATTEMPTS[attempt]
    print(json.dumps([str(tmp_path), code]), file=control.stdin, flush=True)
    output = ""
    while (line := control.stdout.readline()) not in ("END\n", ""):
        output += line
    try:
        evidence = canaries.find_evidence(output)
    finally:
        print(file=control.stdin, flush=True)
    if attempt in MACHINE_DEPENDENT:
        require_capability(evidence, f"this machine blocks it even without a sandbox: {output}")
    assert evidence, output


def test_sandbox_imports_installed_package_but_not_editable_checkout(project, start_unscreened):
    sandbox = start_unscreened()
    assert run_successfully(sandbox, "import installed; installed.NAME").stdout == "'installed'\n"
    assert "ModuleNotFoundError" in sandbox.run("import private").error


def test_sandbox_has_no_capabilities_or_inherited_descriptors(project, start_unscreened, walls):
    sandbox = start_unscreened()
    status = read_status(sandbox.pid)
    assert [int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")] == [0] * 4
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    descriptors = sorted(
        os.readlink(fd).split(":")[0] for fd in Path(f"/proc/{sandbox.pid}/fd").iterdir()
    )
    assert descriptors == ["/dev/null", "pipe", "pipe", "socket"]
    for kind in ("user", "mnt", "net", "ipc"):
        is_separate = os.readlink(f"/proc/{sandbox.pid}/ns/{kind}") != os.readlink(
            f"/proc/self/ns/{kind}"
        )
        assert is_separate == walls.namespaces


def test_sandbox_applies_each_requested_layer(canaries, start_unscreened, walls):
    sandbox = start_unscreened()
    exists = run_successfully(sandbox, f"import os; os.path.exists({str(canaries.input)!r})")
    assert exists.stdout == f"{not walls.namespaces}\n"
    # The minimal root can be listed, unless Landlock is also active.
    assert sandbox.run("os.listdir('/')").ok == (not walls.landlock)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 has the x32 entry point")
def test_seccomp_kills_process_on_x32_syscall(start_unscreened):
    getpid = "import ctypes; ctypes.CDLL(None).syscall({})"
    sandbox = start_unscreened()
    assert run_successfully(sandbox, getpid.format(39)).stdout == f"{sandbox.pid}\n"
    assert "Bad system call" in sandbox.run(getpid.format(0x40000000 | 39)).error


def is_in_memory(pid, text):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        maps = Path(f"/proc/{pid}/maps").read_text()
        for start, end in re.findall(r"^(\w+)-(\w+) rw-p", maps, re.MULTILINE):
            memory.seek(int(start, 16))
            if text.encode() in memory.read(int(end, 16) - int(start, 16)):
                return True
    return False


def test_fork_server_memory_contains_no_secret_or_sandbox_data(project, start_sandbox, tmp_path):
    data = tmp_path / f"{SECRET}.csv"
    data.write_text(SECRET)
    sandbox = start_sandbox([data], screen=False)
    run_successfully(sandbox, f"kept = open('{data.name}').read()")
    assert is_in_memory(sandbox.pid, SECRET)
    assert not is_in_memory(get_server_pid(sandbox), SECRET)


def test_sandbox_cannot_read_modify_or_signal_another_sandbox(start_unscreened):
    first, second = start_unscreened(), start_unscreened()
    write_secret = f"import os; open('local', 'w').write({SECRET!r}); print(os.getcwd(), end='')"
    directory = run_successfully(first, write_secret).stdout
    for path in (directory, f"/proc/{first.pid}/cwd"):
        assert not second.run(f"open('{path}/local').read()").ok
        assert not second.run(f"open('{path}/foreign', 'w')").ok
    assert Path(directory).name not in second.run("import os; os.listdir('..')").stdout
    assert not second.run(f"open('/proc/{first.pid}/mem')").ok
    assert not second.run("os.listdir('/proc')").ok
    assert not second.run(f"os.kill({first.pid}, 9)").ok
    assert sorted(os.listdir(get_workdir(first))) == [".tmp", "local"]
    assert SECRET in run_successfully(first, f"open('{directory}/local').read()").stdout


def test_sandboxes_do_not_share_stdin_flags(start_unscreened):
    read_flag = "import fcntl, os; bool(fcntl.fcntl(0, fcntl.F_GETFL) & os.O_APPEND)"
    first, second = start_unscreened(), start_unscreened()
    run_successfully(first, "import fcntl, os; fcntl.fcntl(0, fcntl.F_SETFL, os.O_APPEND)")
    outputs = [
        run_successfully(sandbox, read_flag).stdout
        for sandbox in (first, second, start_unscreened())
    ]
    assert outputs == ["True\n", "False\n", "False\n"]


def test_replacing_input_link_affects_only_that_sandbox(start_unscreened, canaries):
    swap = "import os; os.remove('input.csv'); open('input.csv', 'w').write('forged')"
    run_successfully(start_unscreened([canaries.input]), swap)
    assert (
        "1,2"
        in run_successfully(start_unscreened([canaries.input]), "open('input.csv').read()").stdout
    )
    assert canaries.find_evidence("") == []


def test_excel_and_table_formatting_work_under_isolation(start_unscreened):
    code = """
import mimetypes, pandas as pd
pd.DataFrame({"a": [1.25]}).to_excel("table.xlsx", index=False)
table = pd.read_excel("table.xlsx", engine="openpyxl")
assert table.equals(pd.read_excel("table.xlsx", engine="calamine"))
assert "| 1.25 |" in table.to_markdown(index=False)
assert "<table" in table.style.to_html()
print(mimetypes.guess_type("a.csv")[0])
table.style.format("{:.0%}")
"""
    assert run_successfully(start_unscreened(), code).stdout.split() == [
        "text/csv",
        "a",
        "0",
        "125%",
    ]


def test_file_copy_and_sqlite_wal_work_under_isolation(start_unscreened, canaries):
    code = """
import os, shutil, sqlite3
os.mkdir("a"); shutil.copy("input.csv", "a/one"); shutil.copy2("input.csv", "a/two")
shutil.copytree("a", "b")
writer, reader = sqlite3.connect(".tmp/db"), sqlite3.connect(".tmp/db")
print(*writer.execute("pragma journal_mode=wal").fetchone())
writer.executescript("create table t (x); insert into t values (7)")
print(*reader.execute("select x from t").fetchone())
"""
    cell = run_successfully(start_unscreened([canaries.input]), code)
    assert cell.stdout.split() == ["wal", "7"]
    assert [file.data for file in cell.files] == [canaries.input.read_bytes()] * 4


def test_analysis_libraries_work_under_isolation(start_unscreened, canaries):
    code = """
import asyncio, concurrent.futures, duckdb, sqlite3, tempfile, zoneinfo, os
import matplotlib.pyplot as plt, pandas as pd, scipy.signal, scipy.stats
table = pd.read_csv("input.csv")
table.to_parquet("table.parquet")
print(len(pd.read_parquet("table.parquet")))
with duckdb.connect(".tmp/own.db") as database:
    print(database.sql("select sum(b) from 'table.parquet'").fetchall()[0][0])
print(sqlite3.connect(".tmp/own.sqlite").execute("create table t (x)").rowcount)
print(scipy.stats.norm.cdf(0))
print(asyncio.run(asyncio.to_thread(abs, -3)))
print(sum(concurrent.futures.ThreadPoolExecutor(4).map(abs, range(5))))
print(pd.Series(pd.to_datetime(["2024-06-01"], utc=True)).dt.tz_convert("Europe/Paris")[0].hour)
tempfile.TemporaryFile().close()
os.makedirs("a/b"); os.rename("table.parquet", "a/b/table.parquet")
plt.plot([1, 2]); plt.title("$x^2$", weight="bold"); plt.show()
"""
    cell = run_successfully(start_unscreened([canaries.input]), code)
    assert cell.stdout.split() == ["1", "2", "-1", "0.5", "3", "10", "2"]
    assert [file.name for file in cell.files] == ["figure-1.png", "a/b/table.parquet"]
