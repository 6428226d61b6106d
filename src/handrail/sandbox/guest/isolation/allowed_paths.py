"""The paths that a sandbox may read."""

import os
import re
import sys
import zoneinfo
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SYSTEM_PATHS = ("/dev/null", "/dev/urandom", "/etc/ld.so.cache", "/usr/share/zoneinfo")
_CGROUP_LIMIT_FILES = (
    "cpu.max",
    "cpu.cfs_quota_us",
    "cpu.cfs_period_us",
    "memory.max",
    "memory.limit_in_bytes",
)


@dataclass(frozen=True)
class PathSet:
    """Real `paths`, none inside another, and the symbolic `links` that lead to them."""

    paths: tuple[str, ...]
    links: dict[str, str]
    traversed_directories: set[str]
    """Directories that a path enters and leaves by `..`. They must exist, but can be empty."""


def resolve_paths(paths: Iterable[str]) -> PathSet:
    """Return all that is needed to open the absolute `paths`. Raises OSError if one is missing."""
    resolved: set[str] = set()
    links: dict[str, str] = {}
    traversed: set[str] = set()
    for path in paths:
        resolved.add(os.path.realpath(path, strict=True))
        _trace_path(path, links, traversed)
    outermost = [
        path for path in resolved if not any(path.startswith(f"{other}/") for other in resolved)
    ]
    return PathSet(tuple(sorted(outermost)), links, traversed)


def find_python_paths() -> PathSet:
    """Return the modules and shared libraries, but not the prefix, which may be a project."""
    maps = Path("/proc/self/maps").read_text()
    libraries = re.findall(r" (/\S*)/(?:libc[.-]|ld-)[^/\n]*$", maps, re.MULTILINE)
    # The loader's cache refers to /usr/lib as /lib, where one is a link to the other.
    libraries += [directory.removeprefix("/usr") for directory in libraries]
    if sys.base_prefix not in ("/", "/usr"):  # the system's Python needs only libc's directory
        libraries.append(os.path.join(sys.base_prefix, "lib"))
    candidates = {*sys.path, *libraries, *zoneinfo.TZPATH, *_SYSTEM_PATHS}
    return resolve_paths(filter(os.path.exists, candidates))


def find_cgroup_files() -> list[str]:
    """Return the cgroup files that DuckDB reads. It fails if Landlock denies access to them."""
    membership = "/proc/self/cgroup"
    candidates = {membership}
    with suppress(FileNotFoundError):
        for line in Path(membership).read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for hierarchy in {"", "cpu", "memory"} & {"", *controllers.split(",")}:
                root = f"/sys/fs/cgroup/{hierarchy}"
                for directory in filter(os.path.isdir, (root, root + group)):
                    candidates.update(f"{directory}/{name}" for name in _CGROUP_LIMIT_FILES)
    return list(filter(os.path.isfile, candidates))


def _trace_path(path: str, links: dict[str, str], traversed: set[str]) -> None:
    # uv's interpreter and /lib are both reached through links, which a new root must reproduce.
    current = "/"
    for part in Path(path).parts[1:]:
        if part == "..":
            traversed.add(current)
        current = os.path.normpath(os.path.join(current, part))
        if os.path.islink(current):
            if current not in links:
                links[current] = os.readlink(current)
                target = os.path.join(os.path.dirname(current), links[current])
                _trace_path(target, links, traversed)
            current = os.path.realpath(current)
