"""The system calls that a sandbox may make. Any other fails with EPERM.

So there are no programs, processes, network sockets or signals, no ptrace, io_uring, System V IPC
or keyrings, no links or special files, and no change to a file's mode, owner, times or attributes.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import struct
import sys
import tempfile
import termios
from collections.abc import Iterator

from handrail.sandbox import libc

_ALLOWED_CALLS = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev lseek close dup dup2 dup3
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir rename renameat unlink unlinkat rmdir
    truncate ftruncate fsync fdatasync fadvise64
    brk munmap mremap mprotect madvise msync membarrier
    set_robust_list set_tid_address rseq sched_yield getcpu exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack alarm setitimer getitimer pause nanosleep gettimeofday time times getrusage
    pipe pipe2 eventfd2 poll ppoll select pselect6
    recvfrom shutdown getsockname getpeername
    getpid gettid getuid geteuid getgid getegid getrlimit uname sysinfo getrandom
"""
# seccomp can't read the structures that hold the flags of clone3 and openat2. For all of these,
# ENOSYS makes libraries fall back to a call that is allowed.
_ENOSYS_CALLS = "clone3 openat2 sendfile copy_file_range close_range"
# epoll's watches take kernel memory that no limit counts, from a quota shared with the host.
_ENOSYS_CALLS += " epoll_create epoll_create1"

# CLONE_VM, _FS, _FILES, _SIGHAND and _THREAD. The watchdog relies on one table of descriptors.
_THREAD_FLAGS = 0x100 | 0x200 | 0x400 | 0x800 | 0x10000
# CLONE_SYSVSEM, _SETTLS, _PARENT_SETTID, _CHILD_CLEARTID and _DETACHED, which a libc may add.
_OPTIONAL_THREAD_FLAGS = 0x40000 | 0x80000 | 0x100000 | 0x200000 | 0x400000
# FUTEX_WAIT, _WAKE, _REQUEUE, _CMP_REQUEUE, _WAKE_OP, _WAIT_BITSET and _WAKE_BITSET
_PLAIN_FUTEXES = (0, 1, 3, 4, 5, 9, 10)
_FUTEX_OPERATION_MASK = 0x7F
_MAP_HUGETLB = 0x40000
_RENAME_WHITEOUT = 0x4
_SOCKET_TYPE_MASK = 0xF
_FIXED_CLOCKS = 16
_PR_SET_NAME, _PR_GET_NAME, _PR_SET_SECCOMP = 15, 16, 22
_SECCOMP_MODE_FILTER = 2
_INSTRUCTION_BYTES = 8
_ALL_BITS = 2**64 - 1

# The argument's index, a mask, and the value that the masked argument must have.
Condition = tuple[int, int, int]
# The errno to return (None allows the call, 0 fakes success), the call, and its conditions.
Rule = tuple[int | None, str, tuple[Condition, ...]]


def _allow_call(name: str, *conditions: Condition) -> Rule:
    return None, name, conditions


def _match_arg(index: int, value: int) -> Condition:
    return index, _ALL_BITS, value


def _generate_rules() -> Iterator[Rule]:
    yield from map(_allow_call, _ALLOWED_CALLS.split())
    yield from ((errno.ENOSYS, name, ()) for name in _ENOSYS_CALLS.split())
    yield _allow_call("clone", (0, _ALL_BITS & ~_OPTIONAL_THREAD_FLAGS, _THREAD_FLAGS))

    # Access mode 3 opens a file for neither reading nor writing, so Landlock doesn't check it.
    for mode in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR):
        yield _allow_call("open", (1, os.O_ACCMODE, mode))
        yield _allow_call("openat", (2, os.O_ACCMODE, mode))
    # A directory that its owner can't list would hide files from the host. (umask is denied.)
    yield _allow_call("mkdir", (1, 0o700, 0o700))
    yield _allow_call("mkdirat", (2, 0o700, 0o700))
    yield _allow_call("renameat2", (4, _RENAME_WHITEOUT, 0))  # a whiteout is a device file

    # Shared anonymous pages escape RLIMIT_DATA and, once unmapped in part, the watchdog too.
    yield _allow_call("mmap", (3, mmap.MAP_SHARED | _MAP_HUGETLB, 0))
    yield _allow_call("mmap", (3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, mmap.MAP_SHARED))

    # asyncio needs a pair. It must be a stream, because a datagram pair can write to any address.
    stream = (1, _SOCKET_TYPE_MASK, socket.SOCK_STREAM)
    yield _allow_call("socketpair", _match_arg(0, socket.AF_UNIX), stream)
    yield _allow_call("sendto", _match_arg(4, 0))

    # Other commands of these two can signal any process (F_SETOWN) or change a file's flags.
    for command in ("DUPFD", "DUPFD_CLOEXEC", "GETFD", "SETFD", "GETFL", "SETFL"):
        yield _allow_call("fcntl", _match_arg(1, getattr(fcntl, f"F_{command}")))
    for request in (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, termios.FIONCLEX):
        yield _allow_call("ioctl", _match_arg(1, request))
    # A real lock on an input could block the host. DuckDB and SQLite need locks to succeed.
    yield 0, "flock", ()
    yield from ((0, "fcntl", (_match_arg(1, lock),)) for lock in (fcntl.F_SETLK, fcntl.F_SETLKW))
    # SQLite's write-ahead log needs the real result of this command, which only queries a lock.
    yield _allow_call("fcntl", _match_arg(1, fcntl.F_GETLK))

    # These can refer to another process. A negative clock id is some process's CPU clock.
    yield _allow_call("prlimit64", _match_arg(0, 0), _match_arg(2, 0))
    yield _allow_call("sched_getaffinity", _match_arg(0, 0))
    for name in ("clock_gettime", "clock_getres", "clock_nanosleep"):
        yield _allow_call(name, (0, _ALL_BITS & -_FIXED_CLOCKS, 0))
    # A priority-inheriting futex names its owner, which can be any process.
    for operation in _PLAIN_FUTEXES:
        yield _allow_call("futex", (1, _FUTEX_OPERATION_MASK, operation))
    # Other options could undo the parent-death signal, or deny the watchdog access to /proc.
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        yield _allow_call("prctl", _match_arg(0, option))


def compile_filter() -> bytes:
    """Return the allow-list as a BPF program. Exits if libseccomp is missing."""
    try:
        import pyseccomp
    except RuntimeError:
        sys.exit("libseccomp is missing. Install it: the package is libseccomp2 or libseccomp.")

    program = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    # The 32-bit entry points number their calls differently.
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    for error_number, name, conditions in _generate_rules():
        number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
        if number >= 0:  # arm64 lacks the older calls
            action = pyseccomp.ALLOW if error_number is None else pyseccomp.ERRNO(error_number)
            args = [pyseccomp.Arg(index, pyseccomp.MASKED_EQ, *rest) for index, *rest in conditions]
            program.add_rule(action, number, *args)
    # pthread_getattr_np passes a thread id, and tolerates only ENOSYS.
    has_thread_id = pyseccomp.Arg(0, pyseccomp.NE, 0)
    program.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "sched_getaffinity", has_thread_id)

    with tempfile.TemporaryFile(dir=".") as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def load_filter(compiled: bytes) -> None:
    """Apply the BPF program `compiled` to this thread. Raises OSError."""
    instructions = ctypes.create_string_buffer(compiled)
    program = struct.pack("HP", len(compiled) // _INSTRUCTION_BYTES, ctypes.addressof(instructions))
    libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program)
