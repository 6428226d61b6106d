"""Restrictions under either isolation layer: descriptors, capabilities and resource limits."""

import ctypes
import itertools
import os
import random
import resource
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path

from handrail.sandbox.libc import prctl, syscall
from handrail.sandbox.procfs import ProcStatus
from handrail.sandbox.settings import MB, RESERVE_MB, Limits

MAX_CPUS = 8

PR_SET_PDEATHSIG, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 24, 38
_CAPABILITY_VERSION_3 = 0x20080522


def close_inherited_descriptors(channel_fd: int, output_fd: int) -> socket.socket:
    """Keep only `output_fd`, as stdout and stderr, and `channel_fd`, returned as a socket."""
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    os.dup2(channel_fd, 3)
    # The inherited stdin shares its status flags with every other child: a covert channel.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.closerange(4, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    return socket.socket(fileno=3)


def set_parent_death_signal(parent_pid: int) -> None:
    """Have the kernel kill this process when `parent_pid` exits."""
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:  # it exited before the signal was set
        os._exit(1)


def set_oom_score_and_affinity() -> None:
    """Make the OOM killer prefer this process to the host, and restrict it to MAX_CPUS."""
    with suppress(OSError):  # only a preference, on which isolation doesn't depend
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Libraries start a thread for each CPU, which on a large machine exceeds the thread limit.
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) > MAX_CPUS:
        os.sched_setaffinity(0, random.sample(cpus, MAX_CPUS))


def require_one_thread() -> None:
    """Raise OSError if this process has more than one thread."""
    # Landlock and seccomp apply only to the calling thread and the threads that it starts later.
    if _read_own_status().thread_count != 1:
        raise OSError("a library started a thread before the process was confined")


def set_rlimits(limits: Limits, *, has_user_namespace: bool) -> None:
    """Set soft and hard rlimits from `limits`; the thread limit only if `has_user_namespace`."""
    inherited_bytes = _read_own_status().sum_bytes("VmData")
    rlimits = {
        resource.RLIMIT_DATA: inherited_bytes + (limits.memory_mb + RESERVE_MB) * MB,
        resource.RLIMIT_FSIZE: limits.disk_mb * MB,
        resource.RLIMIT_NOFILE: limits.open_files,
        resource.RLIMIT_MEMLOCK: 0,
        # At 0 the kernel still pipes a core dump to the host's crash handler. At 1 it doesn't.
        resource.RLIMIT_CORE: 1,
    }
    if has_user_namespace:  # otherwise the kernel would count all of the user's processes
        rlimits[resource.RLIMIT_NPROC] = limits.threads
    for kind, requested in rlimits.items():
        hard = resource.getrlimit(kind)[1]  # raising it would need CAP_SYS_RESOURCE
        value = requested if hard == resource.RLIM_INFINITY else min(requested, hard)
        resource.setrlimit(kind, (value, value))


def drop_capabilities() -> None:
    """Set no_new_privs and drop every capability. Raises OSError."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    # This ends with EINVAL after the last capability, or with EPERM in an unprivileged process.
    with suppress(OSError):
        for capability in itertools.count():
            prctl(PR_CAPBSET_DROP, capability)
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0))
    syscall("capset", ctypes.addressof(header), bytes(24))  # effective, permitted, inheritable


def _read_own_status() -> ProcStatus:
    return ProcStatus(Path("/proc/self/status").read_bytes())
