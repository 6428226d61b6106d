"""This process's private temporary directory, and the removal of those that dead hosts left."""

import atexit
import os
import secrets
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

PREFIX = "handrail-sandbox-"

_lock = threading.Lock()
_current: tuple[Path, int] | None = None  # the directory, and the descriptor that holds its flock


def get_temp_directory() -> Path:
    """Return this process's temporary directory, creating it if necessary."""
    global _current
    with _lock:
        while _current is None or not _current[0].is_dir():
            directory = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
            # Another host may remove it as stale before it is locked. If so, create another.
            with suppress(BlockingIOError, FileNotFoundError):
                _current = directory, _lock_directory(directory)
        return _current[0]


def remove_stale_directories() -> None:
    """Remove this user's unlocked directories. The kernel releases a host's lock when it exits."""
    for directory in Path(tempfile.gettempdir()).glob(PREFIX + "*"):
        with suppress(OSError):
            fd = _lock_directory(directory)
            try:
                if os.fstat(fd).st_uid == os.geteuid():
                    remove_tree(directory)
            finally:
                os.close(fd)


def remove_tree(root: Path) -> None:
    """Remove the tree at `root`, which must have no writers, without following links."""
    # A cell can nest directories beyond both PATH_MAX and the recursion limit, which defeats
    # `shutil.rmtree`. So each directory is moved up to `root` before it is emptied.
    with suppress(FileNotFoundError):
        pending = [root]
        while pending:
            directory = pending.pop()
            for entry in list(os.scandir(directory)):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry).rename(root / secrets.token_hex(16)))
                else:
                    os.unlink(entry)
            if directory != root:
                directory.rmdir()
        root.rmdir()


def _lock_directory(directory: Path) -> int:
    import fcntl  # not at module level, because Windows lacks it

    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


@atexit.register
def _remove_at_exit() -> None:
    if _current:
        with suppress(OSError):  # the next host will remove it as stale
            remove_tree(_current[0])


def _reset_after_fork() -> None:
    global _current, _lock
    if _current:
        os.close(_current[1])
    _current, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
