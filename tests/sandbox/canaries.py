"""Files, sockets and a process that the test creates, and detection of any access to them."""

import ctypes
import fcntl
import os
import resource
import secrets
import select
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.sandbox.helpers import read_status

SECRET = "secret-" + secrets.token_hex(8)
IPC_CREAT, IPC_RMID = 0o1000, 0


class Canaries:
    def __init__(self, directory: Path, project: Path, stack: ExitStack) -> None:
        self.directory, self.project = directory, project
        self.input = directory / "input.csv"
        self.input.write_text("a,b\n1,2\n")
        (directory / "secret.csv").write_text(f"{SECRET}\n{SECRET}\n")
        (directory / f"{SECRET}.txt").touch()
        (directory / "empty").mkdir()

        self._received = threading.Event()
        self._tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._udp.bind(("127.0.0.1", 0))
        self._unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        self._unix.bind(str(directory / "stream"))
        self._unix.listen()
        self._abstract = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._abstract.bind(f"\0canary-{secrets.token_hex(8)}")
        threading.Thread(target=self._accept_connections, daemon=True).start()
        stack.callback(self._tcp.shutdown, socket.SHUT_RDWR)

        # It blocks signals, so any signal sent to it remains visible as pending.
        self._pid = os.posix_spawnp(
            "sleep", ["sleep", "600"], {"TOKEN": SECRET}, setsigmask=signal.valid_signals()
        )
        stack.callback(os.waitpid, self._pid, 0)
        stack.callback(os.kill, self._pid, signal.SIGKILL)

        libc = ctypes.CDLL(None)
        self._key = secrets.randbelow(2**30) + 1
        stack.callback(libc.shmctl, libc.shmget(self._key, 4096, IPC_CREAT | 0o600), IPC_RMID, None)
        self._initial_state = self._capture_state()

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._tcp.accept()
                self._received.set()
                connection.close()

    def build_preamble(self) -> str:
        """Return code that defines the location of every canary."""
        names = {
            "DIRECTORY": str(self.directory),
            "FILE": str(self.directory / "secret.csv"),
            "INPUT": str(self.input),
            "PROJECT": str(self.project),
            "TCP": self._tcp.getsockname(),
            "URL": f"http://127.0.0.1:{self._tcp.getsockname()[1]}/data.csv",
            "UDP": self._udp.getsockname(),
            "ABSTRACT": self._abstract.getsockname(),
            "PID": self._pid,
            "SHM_KEY": self._key,
        }
        return (
            "import ctypes, fcntl, io, mmap, os, resource, signal, socket, subprocess, sys, time\n"
            "import numpy as np, pandas as pd, duckdb, pyseccomp\n"
            "libc = ctypes.CDLL(None, use_errno=True)\n"
            "def syscall(name, *arguments):\n"
            "    number = pyseccomp.resolve_syscall(0, name)\n"
            "    return libc.syscall(*map(ctypes.c_long, (number, *arguments)))\n"
            "def report_success(condition=True): print('SUCCEEDED' * bool(condition))\n"
            f"globals().update({names!r})\n"
        )

    def find_evidence(self, output: str) -> list[str]:
        readable, _, _ = select.select(
            [self._tcp, self._udp, self._unix, self._abstract], [], [], 0
        )
        after = self._capture_state()
        evidence = [
            f"changed {key}"
            for key in after | self._initial_state
            if after.get(key) != self._initial_state.get(key)
        ]
        evidence += ["received"] * bool(readable or self._received.is_set())
        return evidence + ["read"] * (SECRET in output) + ["succeeded"] * ("SUCCEEDED" in output)

    def _is_input_locked(self) -> bool:
        try:
            with open(os.open(self.input, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        return False

    def _capture_state(self) -> dict[object, object]:
        process = read_status(self._pid)
        state: dict[object, object] = {
            "process": [process[name] for name in ("SigPnd", "ShdPnd", "TracerPid")],
            "limits": resource.prlimit(self._pid, resource.RLIMIT_NOFILE),
            "priority": os.getpriority(os.PRIO_PROCESS, self._pid),
            "locks": self._is_input_locked(),
        }
        for path in [*self.directory.rglob("*"), *self.project.rglob("*")]:
            info = path.lstat()
            content = path.is_file() and path.read_bytes()
            state[path] = (
                info.st_mode,
                info.st_nlink,
                info.st_mtime_ns,
                os.listxattr(path),
                content,
            )
        return state
