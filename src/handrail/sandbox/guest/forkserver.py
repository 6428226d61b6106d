"""The fork server: probes the isolation layers, preloads the libraries, then forks on request."""

import gc
import json
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NoReturn

from handrail.sandbox import ipc
from handrail.sandbox.guest.isolation import landlock, privileges, seccomp
from handrail.sandbox.guest.isolation.allowed_paths import find_python_paths
from handrail.sandbox.guest.isolation.jail import Jail, JailConfig
from handrail.sandbox.platform import KernelSupport
from handrail.sandbox.settings import MIN_STANDALONE_LANDLOCK_ABI, Limits, Walls
from handrail.sandbox.tempdir import remove_tree

_POLL_TIMEOUT_MS = 200
_SPARE_DELAY_MS = 20
_MAX_REQUEST_BYTES = 4096
_MAX_REQUEST_FDS = 2  # a child's channel and its output pipe


def main(control_fd: str, *package_directories: str) -> NoReturn:
    """Serve requests on `control_fd` until the host exits, importing from `package_directories`."""
    host_pid, temp_directory = os.getppid(), Path.cwd()
    control = socket.socket(fileno=int(control_fd))
    control.setblocking(True)
    # A signal mask, and an ignored SIGCHLD that would reap children early, both survive exec.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.umask(0o077)
    sys.path += package_directories
    sys.argv = [""]
    # Without this, DuckDB assumes an interactive session and prints progress bars.
    sys.modules["__main__"].__file__ = "<forkserver>"

    config = JailConfig(os.getpid(), temp_directory, find_python_paths(), seccomp.compile_filter())
    support = _probe_kernel(config)
    # Imported only now, so that the probes above forked a small process.
    from handrail.sandbox.guest import preload, worker

    preload.preload_libraries()
    _check_fork_safety()
    gc.collect()
    gc.freeze()  # a collection in a child would write to, and so copy, every inherited page

    children: dict[str, int] = {}
    with suppress(ConnectionError):
        ipc.send_message(control, asdict(support))
        for request, fds in _receive_requests(control, host_pid):
            if "fork" in request:
                name, walls = request["fork"], request["walls"]
                jail = Jail(config, name, Walls(**walls) if walls else support.walls)
                with suppress(OSError):  # the host sees the channel close
                    children[name] = _fork_child(partial(worker.main, jail, *fds))
            elif request["reap"] in children:
                _kill_child(children.pop(request["reap"]))

    for pid in children.values():
        _kill_child(pid)
    remove_tree(temp_directory)
    os._exit(0)


def _receive_requests(
    control: socket.socket, host_pid: int
) -> Iterator[tuple[ipc.Message, list[int]]]:
    poller = select.poll()
    poller.register(control, select.POLLIN)
    is_idle = False
    # A parent-death signal would fire when the host's spawning thread exits. End of file is not
    # enough either, because a fork of the host may keep the socket open.
    while os.getppid() == host_pid:
        if not poller.poll(_POLL_TIMEOUT_MS):
            is_idle = True
            continue
        packet, fds, _, _ = socket.recv_fds(control, _MAX_REQUEST_BYTES, _MAX_REQUEST_FDS)
        if not packet:
            return
        if is_idle and fds:
            # This child is the next spare. Unless more requests follow, briefly yield the CPU to
            # the first cell of the sandbox that just started.
            poller.poll(_SPARE_DELAY_MS)
        yield json.loads(packet), fds
        is_idle = False
        for fd in fds:
            os.close(fd)


def _fork_child(target: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        target()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # a child must never return to the server's loop


def _kill_child(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _probe_kernel(config: JailConfig) -> KernelSupport:
    errors: dict[str, str] = {}
    if message := _probe_jail(config, Walls(namespaces=True, landlock=0)):
        errors["namespaces"] = message
    try:
        abi = landlock.get_usable_abi()
    except OSError as error:
        abi, errors["Landlock"] = 0, str(error.strerror)
    if abi and (message := _probe_jail(config, Walls(namespaces=False, landlock=abi))):
        abi, errors["Landlock"] = 0, message
    if 0 < abi < MIN_STANDALONE_LANDLOCK_ABI:
        errors["Landlock"] = f"ABI {abi} is insufficient alone, because it permits truncation"
    return KernelSupport(Walls("namespaces" not in errors, abi), errors)


def _probe_jail(config: JailConfig, walls: Walls) -> str | None:
    """Run the whole set-up in a child, and return its error, or None on success."""
    # Testing one call is not enough: on Ubuntu, `unshare` succeeds and the next step fails.
    jail = Jail(config, f"probe-{os.getpid()}", walls)
    read_fd, write_fd = os.pipe()

    def enter_jail() -> None:
        try:
            jail.prepare_process()
            jail.confine_process({}, Limits())
        except OSError as error:
            os.write(write_fd, str(error).encode())

    pid = _fork_child(enter_jail)
    os.close(write_fd)
    with open(read_fd, "rb") as pipe:
        message = pipe.read().decode()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    remove_tree(jail.workdir)
    return message or (f"the probe exited with code {code}" if code else None)


def _check_fork_safety() -> None:
    privileges.require_one_thread()  # or a child could inherit a lock that is never released
    for mapping in Path("/proc/self/maps").read_text().splitlines():
        permissions = mapping.split()[1]
        if "w" in permissions and "s" in permissions:
            sys.exit(f"A library mapped memory that all sandboxes would share: {mapping}")
