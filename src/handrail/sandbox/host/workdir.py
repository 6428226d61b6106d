"""The host's view of a sandbox's files: its untrusted working directory, and its inputs."""

import os
import stat
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from handrail.sandbox.cell import File
from handrail.sandbox.settings import MAX_ENTRIES, MB, is_safe_filename

MAX_DEPTH = 16
MAX_RETURNED_FILES = 100
_MAX_NOTES = 5
_MAX_NAME_BYTES = 1024


class TreeTooLargeError(Exception):
    """The working directory exceeds MAX_ENTRIES or MAX_DEPTH."""

    def __str__(self) -> str:
        return f"more than {MAX_ENTRIES} files, or directories more than {MAX_DEPTH} deep"


@dataclass(frozen=True)
class _Entry:
    parent_fd: int  # open only until the walk advances
    parts: tuple[str, ...]
    info: os.stat_result


class WorkingDirectory:
    """Reads the directory `name`, open as `fd`, without following links."""

    def __init__(self, fd: int, name: str) -> None:
        self.name = name
        self._fd = fd
        self._versions: dict[str, tuple[int, int, int]] = {}
        # Of the files that were returned. A write through a mapping may change no size or time.
        self._checksums: dict[str, int] = {}

    def walk_tree(self) -> Iterator[_Entry]:
        """Yield every entry. Raises TreeTooLargeError beyond MAX_ENTRIES or MAX_DEPTH."""
        with closing(_walk_directory(self._fd, ".", ())) as entries:
            for index, entry in enumerate(entries):
                if index == MAX_ENTRIES:
                    raise TreeTooLargeError
                yield entry

    def collect_files(self, returned_mb: int, disk_mb: int) -> tuple[list[File], list[str]]:
        """Return up to `returned_mb` of new or changed files, and notes on those omitted.

        At most `disk_mb` are read to compare checksums, which only sparse files can exceed.
        """
        files: list[File] = []
        notes: list[str] = []
        remaining_bytes = returned_mb * MB
        previous, self._versions = self._versions, {}
        try:
            for name, entry in self._find_changed_files(previous, disk_mb * MB):
                self._checksums.pop(name, None)
                is_safe = all(map(is_safe_filename, entry.parts))
                if not is_safe or len(name.encode()) > _MAX_NAME_BYTES:
                    problem = "its name is unsafe"
                elif entry.info.st_size > remaining_bytes or len(files) == MAX_RETURNED_FILES:
                    problem = f"the limit is {MAX_RETURNED_FILES} files and {returned_mb} MB a cell"
                elif (data := self._read_file(name, entry)) is None:
                    problem = "it can't be read"
                else:
                    files.append(File(name, data))
                    self._checksums[name] = zlib.crc32(data)
                    remaining_bytes -= len(data)
                    continue
                notes.append(f"The file {name[:100]!r} was not returned: {problem}.")
        except TreeTooLargeError as error:
            self._versions = previous | self._versions
            notes.insert(0, f"Some files may not have been returned: the directory has {error}.")
        for name in self._checksums.keys() - self._versions.keys():
            del self._checksums[name]
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more files were not returned."]
        return sorted(files, key=lambda file: (len(file.name), file.name)), notes

    def _find_changed_files(
        self, previous: dict[str, tuple[int, int, int]], remaining_bytes: int
    ) -> Iterator[tuple[str, _Entry]]:
        for entry in self.walk_tree():
            is_hidden = any(part.startswith(".") for part in entry.parts)
            if is_hidden or not stat.S_ISREG(entry.info.st_mode):
                continue
            name = "/".join(entry.parts)
            self._versions[name] = _get_version(entry.info)
            if self._versions[name] != previous.get(name):
                yield name, entry
            elif name in self._checksums and entry.info.st_size <= remaining_bytes:
                remaining_bytes -= entry.info.st_size
                data = self._read_file(name, entry, backdate=False)
                if data is not None and zlib.crc32(data) != self._checksums[name]:
                    yield name, entry

    def _read_file(self, name: str, entry: _Entry, backdate: bool = True) -> bytes | None:
        # The sandbox is paused, but these flags are safe even if the name became a link or a pipe.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        with (
            suppress(OSError),
            open(os.open(entry.parts[-1], flags, dir_fd=entry.parent_fd), "rb") as file,
        ):
            info = os.fstat(file.fileno())
            # A file with a second name could be a hard link to a file outside.
            if stat.S_ISREG(info.st_mode) and info.st_nlink == 1:
                # Timestamps have a granularity of milliseconds, and a cell can be faster than that.
                # Backdating the file makes the next write detectable.
                if backdate:
                    os.utime(file.fileno(), (info.st_atime, info.st_mtime - 2))
                    self._versions[name] = _get_version(os.fstat(file.fileno()))
                return file.read(entry.info.st_size)
        return None


class InputTracker:
    """Detects replaced input `paths`. Mounts and Landlock rules refer to inodes, not paths."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._inputs = {name: (path, _get_file_id(path)) for name, path in paths.items()}

    def describe_replacements(self) -> list[str]:
        """Return a note that names the inputs that were replaced or removed, if there are any."""
        stale = [name for name, (path, old) in self._inputs.items() if _get_file_id(path) != old]
        if not stale:
            return []
        return [
            f"Inputs replaced or removed on the host since this sandbox started: {stale}. "
            "Only a new sandbox can read a replacement."
        ]


def _walk_directory(parent_fd: int, name: str, parts: tuple[str, ...]) -> Generator[_Entry]:
    if len(parts) > MAX_DEPTH:
        raise TreeTooLargeError
    try:
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)
    except (FileNotFoundError, NotADirectoryError):
        return
    try:
        with os.scandir(fd) as children:
            for child in children:
                with suppress(FileNotFoundError):
                    entry = _Entry(fd, (*parts, child.name), child.stat(follow_symlinks=False))
                    yield entry
                    if stat.S_ISDIR(entry.info.st_mode):
                        yield from _walk_directory(fd, child.name, entry.parts)
    finally:
        os.close(fd)


def _get_version(info: os.stat_result) -> tuple[int, int, int]:
    return info.st_ino, info.st_size, info.st_mtime_ns


def _get_file_id(path: str) -> tuple[int, int] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_dev, info.st_ino
