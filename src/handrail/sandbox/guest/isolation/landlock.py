"""The Landlock layer: the kernel denies access to any file that isn't listed."""

import os
import stat
import struct
from collections.abc import Iterable
from pathlib import Path

from handrail.sandbox.libc import syscall

MAX_ABI = 6  # the last that restricts something which seccomp doesn't already deny

WRITE_FILE, READ_FILE, READ_DIR = 1 << 1, 1 << 2, 1 << 3
REMOVE_DIR, REMOVE_FILE, MAKE_DIR, MAKE_REG = 1 << 4, 1 << 5, 1 << 7, 1 << 8
REFER, TRUNCATE = 1 << 13, 1 << 14
_READ = READ_FILE | READ_DIR
_WRITE = WRITE_FILE | TRUNCATE | MAKE_REG | MAKE_DIR | REMOVE_FILE | REMOVE_DIR | REFER
_FILE_RIGHTS = READ_FILE | WRITE_FILE | TRUNCATE  # the kernel rejects directory rights on a file

_RIGHT_COUNT_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16, 6: 16}
_TCP_BIND_AND_CONNECT = 0b11  # from ABI 4
_SCOPE_SOCKETS_AND_SIGNALS = 0b11  # from ABI 6
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def get_usable_abi() -> int:
    """Return the kernel's Landlock ABI, up to MAX_ABI. Raises OSError if it has no Landlock."""
    return min(syscall("landlock_create_ruleset", None, 0, _CREATE_RULESET_VERSION), MAX_ABI)


def restrict_process(abi: int, readable: Iterable[str], writable: Path) -> None:
    """Deny all that `abi` can, execution included, except access to `readable` and `writable`."""
    handled = (1 << _RIGHT_COUNT_BY_ABI[abi]) - 1  # Landlock permits any right that isn't handled
    network = _TCP_BIND_AND_CONNECT if abi >= 4 else 0
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0
    # An older kernel accepts the longer structure, as long as the unknown fields are zero.
    attributes = struct.pack("=3Q", handled, network, scopes)
    ruleset_fd = syscall("landlock_create_ruleset", attributes, len(attributes), 0)
    for path in readable:
        _allow_path(ruleset_fd, path, _READ)
    _allow_path(ruleset_fd, os.devnull, WRITE_FILE)
    _allow_path(ruleset_fd, writable, (_READ | _WRITE) & handled)
    syscall("landlock_restrict_self", ruleset_fd, 0)
    os.close(ruleset_fd)


def _allow_path(ruleset_fd: int, path: str | Path, rights: int) -> None:
    fd = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(fd).st_mode):
        rights &= _FILE_RIGHTS
    rule = struct.pack("=Qi", rights, fd)  # landlock_path_beneath_attr is a packed structure
    syscall("landlock_add_rule", ruleset_fd, _RULE_PATH_BENEATH, rule, 0)
    os.close(fd)
