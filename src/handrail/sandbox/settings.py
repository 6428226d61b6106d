"""A sandbox's configuration: resource limits, isolation layers and input files."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path

from handrail.errors import SandboxError

StrPath = str | os.PathLike[str]

MB = 1024 * 1024
MAX_ENTRIES = 1000  # files and directories under the working directory
MAX_INPUTS = 256
RESERVE_MB = 8  # on top of memory_mb, and withheld from the cell, to report a MemoryError
# Before ABI 3 (Linux 6.2), Landlock lets a process truncate any file that its user may write.
MIN_STANDALONE_LANDLOCK_ABI = 3

_MIN_LIMITS = {"memory_mb": 64, "open_files": 16, "output_chars": 100}
_MAX_LIMIT = 2**31


@dataclass(frozen=True)
class Limits:
    """A sandbox's resource limits. Raises SandboxError if a value is out of range."""

    timeout: float = 30
    memory_mb: int = 2048
    disk_mb: int = 512
    open_files: int = 256
    threads: int = 64
    output_chars: int = 20_000
    returned_mb: int = 64
    max_live: int = 128

    def __post_init__(self) -> None:
        is_number = isinstance(self.timeout, int | float) and type(self.timeout) is not bool
        if not (is_number and 0 < self.timeout < math.inf):
            raise SandboxError(f"timeout must be a positive number of seconds: {self.timeout!r}.")
        for name in (field.name for field in fields(self) if field.name != "timeout"):
            value, minimum = getattr(self, name), _MIN_LIMITS.get(name, 1)
            if type(value) is not int or not minimum <= value <= _MAX_LIMIT:
                raise SandboxError(
                    f"{name} must be an integer from {minimum} to {_MAX_LIMIT}: {value!r}."
                )


@dataclass(frozen=True)
class Walls:
    """Isolation layers: whether `namespaces` are used, and the `landlock` ABI (0 for none)."""

    namespaces: bool
    landlock: int

    @property
    def sufficient(self) -> bool:
        """Whether these layers can contain untrusted code."""
        return self.namespaces or self.landlock >= MIN_STANDALONE_LANDLOCK_ABI

    def __str__(self) -> str:
        names = ["namespaces"] if self.namespaces else []
        names += [f"Landlock ABI {self.landlock}"] if self.landlock else []
        return " and ".join(names) or "no isolation"


def is_safe_filename(name: str) -> bool:
    """Return whether `name` is safe to display and to save on any operating system."""
    return name.isprintable() and name[:1] not in ("", ".") and not {"/", "\\"} & set(name)


def resolve_inputs(files: Iterable[StrPath] | Mapping[str, StrPath]) -> dict[str, str]:
    """Map the names of `files` to absolute paths. Raises SandboxError if one is invalid."""
    if isinstance(files, str | bytes | os.PathLike):
        raise SandboxError(f"files must be a list of paths, such as [{files!r}].")
    try:
        if isinstance(files, Mapping):
            pairs = [(os.fspath(name), Path(path)) for name, path in files.items()]
        else:
            pairs = [(path.name, path) for path in map(Path, files)]
    except TypeError as error:
        raise SandboxError(f"files must be a list or a mapping of paths: {error}.") from None
    if len(pairs) > MAX_INPUTS:
        raise SandboxError(f"A sandbox takes at most {MAX_INPUTS} input files, not {len(pairs)}.")

    inputs: dict[str, str] = {}
    for name, path in pairs:
        # A directory is rejected because it would also expose files that are added later.
        if not os.path.isfile(path):
            problem = "is not a regular file" if os.path.exists(path) else "was not found"
            raise SandboxError(f"The input {path} {problem}.")
        if name in inputs or not is_safe_filename(name):
            problem = "is used twice" if name in inputs else "is hidden or not a plain file name"
            raise SandboxError(
                f"The input name {name!r} {problem}. Choose names with files={{'NAME': PATH}}."
            )
        inputs[name] = str(path.absolute())
    return inputs


def validate_module_names(names: Iterable[str]) -> list[str]:
    """Return `names` as a list. Raises SandboxError if one is not a module name."""
    if isinstance(names, str):
        raise SandboxError(f"allow_imports must be a list of modules, such as [{names!r}].")
    modules = list(names)
    for name in modules:
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("."))):
            raise SandboxError(f"allow_imports contains {name!r}, which is not a module name.")
    return modules
