"""The system calls that Python's standard library lacks."""

import ctypes
import os
from functools import cache

# System calls from number 424 on have the same number on x86-64 and arm64.
_SYSCALL_NUMBERS = {
    "pidfd_send_signal": 424,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}

Argument = int | bytes | str | os.PathLike[str] | None


def syscall(name: str, *arguments: Argument) -> int:
    """Return the result of system call `name`, or raise OSError. Bytes are passed by address."""
    number = _PIVOT_ROOT[os.uname().machine] if name == "pivot_root" else _SYSCALL_NUMBERS.get(name)
    if number is None:
        result: int = getattr(_load_libc(), name)(*map(_convert_argument, arguments))
    else:
        result = _load_libc().syscall(*map(_convert_argument, (number, *arguments)))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def prctl(option: int, *arguments: int | bytes) -> None:
    """Call prctl(2) with `option` and `arguments`. Raises OSError if it fails."""
    # The kernel rejects some options unless the unused arguments are zero.
    syscall("prctl", option, *arguments, *[0] * (4 - len(arguments)))


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _convert_argument(argument: Argument) -> ctypes.c_long | bytes | None:
    if isinstance(argument, int):
        return ctypes.c_long(argument)  # a variadic call would leave an int's upper half undefined
    return None if argument is None else os.fsencode(argument)
