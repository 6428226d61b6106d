"""The host's handles on the fork server and its children.

The fork server is a process with the libraries preloaded, and every sandbox is a fork of it.
"""

import atexit
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from handrail.backoff import compute_poll_delay
from handrail.errors import SandboxError
from handrail.sandbox import ipc, tempdir
from handrail.sandbox.host.watchdog import Violation, Watchdog
from handrail.sandbox.host.workdir import InputTracker, WorkingDirectory
from handrail.sandbox.platform import KernelSupport, require_dependencies, require_platform
from handrail.sandbox.procfs import ProcDirectory
from handrail.sandbox.settings import Limits, Walls

_START_TIMEOUT_SECONDS = 180  # the first start after an install compiles the libraries
_STEP_TIMEOUT_SECONDS = 30  # for steps that take milliseconds on an idle machine
_PAUSE_TIMEOUT_SECONDS = 5

# The import root is on the path only for this import: it may be a checkout with a `.env`.
_IMPORT_ROOT = Path(__file__).parents[__name__.count(".")]
_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); from handrail.sandbox.guest import forkserver; "
    "sys.path.pop(); forkserver.main(*sys.argv[2:])"
)
# What the interpreter or its libraries may need in order to load. No other variable is inherited.
_INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_FIXED_VARIABLES = {
    # A thread doesn't survive a fork, but any lock that it holds does. So the server starts none.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    # Arrow's own allocator reserves a gigabyte at a time, and RLIMIT_DATA counts reservations.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MPLBACKEND": "agg",
    "MPL_IGNORE_SYSTEM_FONTS": "1",  # a sandbox can't read them
    "LC_CTYPE": "C.UTF-8",
    "TZ": "UTC",
}


def warm() -> None:
    """Start the fork server and a spare process in the background, and return immediately.

    Raises SandboxError on another OS or without the extra. Other errors surface on first use.
    """
    with _translate_os_errors():
        _pool.start_spare()


def available_walls() -> Walls:
    """Return this machine's isolation layers. Raises SandboxError if they are insufficient."""
    return get_kernel_support().select_isolation(None)


def get_kernel_support() -> KernelSupport:
    """Return the fork server's probe results. Raises SandboxError if it cannot start."""
    with _translate_os_errors():
        return _pool.get_kernel_support()


def start_process(requested: Walls | None, limits: Limits, config: ipc.Message) -> "Process":
    """Return a process confined by `requested`, `limits` and `config`, or raise SandboxError."""
    with _translate_os_errors():
        # The spare or the fork server may have died since the last check, or still be exiting.
        for delay in (0, 0.1):
            with suppress(ConnectionError):
                return _confine_spare(requested, limits, config)
            time.sleep(delay)
        return _confine_spare(requested, limits, config)


def build_environment(home: Path) -> dict[str, str]:
    """Return the fork server's entire environment, with HOME set to `home`."""
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    return {**inherited, **_FIXED_VARIABLES, "HOME": str(home)}


class _ForkServer:
    """One fork server process. It receives process names and layers, never code, data or paths."""

    def __init__(self) -> None:
        require_dependencies()
        tempdir.remove_stale_directories()
        self.directory = tempdir.get_temp_directory()
        self._support: KernelSupport | None = None
        self._log = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115 (closed by `stop`)
        # Packets are atomic, so any thread or finalizer may send one without a lock.
        self._control, child_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(True)
        with child_control:
            # -I ignores the environment and the working directory. -S skips .pth files, which run
            # code and put editable checkouts on the path.
            command = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, str(_IMPORT_ROOT)]
            self._process = subprocess.Popen(
                [*command, str(child_control.fileno()), *_list_package_directories()],
                env=build_environment(self.directory),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[child_control.fileno()],
                start_new_session=True,  # no controlling terminal, and so no Ctrl-C
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> KernelSupport:
        if self._support is None:
            try:
                self._control.settimeout(_START_TIMEOUT_SECONDS)
                report = ipc.receive_message(self._control)
            except OSError as error:
                self._process.kill()
                self._process.wait()
                self._log.seek(0)
                cause = self._log.read()[-2000:].decode(errors="replace").strip() or error
                raise SandboxError(f"The sandbox's fork server didn't start: {cause}") from None
            self._support = KernelSupport(Walls(**report["walls"]), report["errors"])
        return self._support

    def send_request(self, request: ipc.Message, fds: Sequence[int] = ()) -> None:
        # If the server is dead, the caller detects that when the child's channel closes.
        with suppress(OSError):
            socket.send_fds(self._control, [json.dumps(request).encode()], fds)

    def stop(self) -> None:
        self.close_descriptors()  # on end of file, the server kills its children and exits
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5 if self._support else 0)
        self._process.kill()
        self._process.wait()

    def close_descriptors(self) -> None:
        self._control.close()
        self._log.close()


class Process:
    """A child of `server` with the `requested` layers. The constructor doesn't wait for it."""

    # Set by `confine`.
    pid: int
    proc: ProcDirectory
    workdir: WorkingDirectory
    inputs: InputTracker
    watchdog: Watchdog

    def __init__(self, server: _ForkServer, requested: Walls | None) -> None:
        self.requested_isolation = requested
        self._server = server
        # Landlock alone doesn't hide whether a path exists, so the name must be unguessable.
        self._name = secrets.token_hex(12)
        with ExitStack() as host_cleanup, ExitStack() as child_cleanup:
            self.channel, child_channel = socket.socketpair()
            host_cleanup.enter_context(self.channel)
            child_cleanup.enter_context(child_channel)
            self.output_fd, child_output_fd = os.pipe()
            host_cleanup.callback(os.close, self.output_fd)
            child_cleanup.callback(os.close, child_output_fd)
            os.set_blocking(self.output_fd, False)

            request = {"fork": self._name, "walls": requested and asdict(requested)}
            server.send_request(request, [child_channel.fileno(), child_output_fd])
            host_cleanup.callback(tempdir.remove_tree, server.directory / self._name)
            host_cleanup.callback(server.send_request, {"reap": self._name})
            self._cleanup = host_cleanup.pop_all()

    def confine(self, walls: Walls, limits: Limits, config: ipc.Message) -> None:
        """Have the child apply `walls`, `limits` and `config`. Raises SandboxError or OSError."""
        self.channel.settimeout(_STEP_TIMEOUT_SECONDS)
        # No cell has run yet, so the child's replies can be trusted. The server reaps a child only
        # on request, so the pid can't have been reused.
        self.pid = self._receive_reply()["pid"]
        try:
            self.proc = ProcDirectory(self.pid)
        except FileNotFoundError:
            raise ConnectionResetError(f"process {self.pid} has exited") from None
        self._cleanup.callback(os.close, self.proc.fd)
        self._cleanup.callback(self._kill_and_reap)
        if not walls.namespaces:
            # A Landlock rule names an inode, and /proc creates a new one unless the old is open.
            self._cleanup.callback(os.close, self.proc.open_entry("cgroup"))

        self.inputs = InputTracker(config["inputs"])
        ipc.send_message(self.channel, {**config, "limits": asdict(limits)})
        self._receive_reply()
        self.channel.setblocking(False)
        workdir_fd = self.proc.open_entry("cwd", os.O_RDONLY | os.O_DIRECTORY)
        self._cleanup.callback(os.close, workdir_fd)
        self.workdir = WorkingDirectory(workdir_fd, self._name)
        self.watchdog = Watchdog(self.proc, limits, None if walls.namespaces else self.workdir)

    @property
    def is_alive(self) -> bool:
        """Whether both the process and its fork server are running."""
        return self._server.is_alive and self.proc.read_status().is_running

    def pause(self) -> None:
        """Stop every thread until the next cell. Raises Violation if a limit is exceeded."""
        self.proc.send_signal(signal.SIGSTOP)

        def is_paused() -> bool:
            # A thread stops only after its current write, which may be long.
            is_stopped = self.proc.are_all_threads_stopped()
            self.watchdog.check_limits()
            return is_stopped

        if not _wait_until(is_paused, _PAUSE_TIMEOUT_SECONDS):
            raise Violation("timeout", "The cell's threads did not pause when it ended")

    def kill(self) -> None:
        """Send SIGKILL and wait for every thread to exit."""
        self.proc.send_signal(signal.SIGKILL)
        _wait_until(self._has_exited, _STEP_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Kill the process, close its descriptors and remove its working directory."""
        with suppress(OSError):  # a directory that can't be removed now is removed later as stale
            self._cleanup.close()

    def _kill_and_reap(self) -> None:
        try:
            self.kill()
        finally:
            self._server.send_request({"reap": self._name})
        _wait_until(self._is_reaped, _STEP_TIMEOUT_SECONDS)

    def _is_reaped(self) -> bool:
        return not (self.proc.read_entry("stat") and self._server.is_alive)

    def _has_exited(self) -> bool:
        status = self.proc.read_status()
        return not status.is_running and status.thread_count <= 1

    def _receive_reply(self) -> ipc.Message:
        message = ipc.receive_message(self.channel)
        if "error" in message:
            raise SandboxError(f"The sandbox could not be started: {message['error']}")
        return message


class _ProcessPool:
    """This process's fork server, restarted when it dies, and one spare child of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: _ForkServer | None = None
        self._spare: Process | None = None

    def start_spare(self) -> None:
        if not self._lock.acquire(blocking=False):
            return  # the lock's holder is starting the server, or already has
        try:
            server = self._ensure_server()
            self._spare = self._spare or Process(server, None)
        finally:
            self._lock.release()

    def get_kernel_support(self) -> KernelSupport:
        with self._lock:
            return self._ensure_server().wait_until_ready()

    def take_spare(self, requested: Walls | None) -> tuple[Process, Walls]:
        with self._lock:
            server = self._ensure_server()
            try:
                walls = server.wait_until_ready().select_isolation(requested)
            except SandboxError:
                self._close_spare()
                raise
            if self._spare and self._spare.requested_isolation != requested:
                self._close_spare()
            self._spare = self._spare or Process(server, requested)
            # If the next can't be created, this one remains the spare, and so isn't leaked.
            process, self._spare = self._spare, Process(server, requested)
            return process, walls

    def stop_server(self) -> None:
        if self._server:
            self._server.stop()
        self._close_spare()
        self._server = None

    def reset_after_fork(self) -> None:
        if self._server:  # it belongs to the parent, so it must keep running
            self._server.close_descriptors()
        self._lock, self._server, self._spare = threading.Lock(), None, None

    def _ensure_server(self) -> _ForkServer:
        require_platform()
        if not (self._server and self._server.is_alive and self._server.directory.is_dir()):
            self.stop_server()
            self._server = _ForkServer()
        return self._server

    def _close_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.close()


_pool = _ProcessPool()
atexit.register(_pool.stop_server)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset_after_fork)


def _confine_spare(requested: Walls | None, limits: Limits, config: ipc.Message) -> Process:
    process, walls = _pool.take_spare(requested)
    try:
        process.confine(walls, limits, config)
    except BaseException:
        process.close()
        raise
    return process


def _list_package_directories() -> list[str]:
    # Any other directory on the path may be a project that contains secrets.
    names = ("site-packages", "dist-packages")
    return [os.path.abspath(path) for path in sys.path if os.path.basename(path) in names]


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SandboxError(f"The sandbox could not be started: {error}.") from error


def _wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    start = time.monotonic()
    while not condition():
        if (elapsed_seconds := time.monotonic() - start) > timeout:
            return False
        # The delay starts at 20 µs, because a signal takes microseconds.
        time.sleep(compute_poll_delay(elapsed_seconds, 0.00002, 0.002, growth_rate=1))
    return True
