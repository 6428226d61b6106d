"""Caches snapshots in a private directory, so that a file is parsed once.

An entry is a directory named by a hash of all its inputs. It is built under a temporary name and
renamed, so it appears atomically. Each reader holds a shared lock on the entry's manifest, and
only unlocked entries are evicted.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

import msgspec
import platformdirs

from handrail.analysis.tables.options import ReadOptions, TableError
from handrail.analysis.tables.table import Manifest

MAX_BYTES = 2_000_000_000
MAX_ENTRIES = 500
MAX_IDLE_SECONDS = 30 * 86400
_DRAFT_TTL_SECONDS = 86400
_MANIFEST = "manifest.json"
_LIBRARIES = ("chardet", "duckdb", "numpy", "pyarrow", "python-calamine")


class CacheEntry:
    """An entry in `directory`. `lock_file` prevents its eviction while this object is alive."""

    def __init__(self, directory: Path, lock_file: BinaryIO, manifest: Manifest) -> None:
        self.directory, self.manifest = directory, manifest
        weakref.finalize(self, lock_file.close)


class Cache:
    """The entries in `root`/tables. Raises TableError or OSError if that directory is unusable."""

    def __init__(self, root: str | Path) -> None:
        self.directory = Path(root).expanduser().resolve() / "tables"
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sys.platform != "win32":
            status = self.directory.lstat()
            if status.st_uid != os.geteuid() or self.directory.is_symlink():
                raise TableError(
                    f"The cache {self.directory} is a symlink or is owned by another user. Set "
                    "HANDRAIL_CACHE to a directory that you own."
                )
            if status.st_mode & 0o077:
                self.directory.chmod(0o700)
        (self.directory / "lock").touch()  # an existing directory may still be read-only

    def has_source_size(self, size: int) -> bool:
        """Return whether any cached source has `size` bytes. If not, a lookup needs no hash."""
        return any(self.directory.glob(f"{size}-*"))

    def find_entry(self, key: str) -> CacheEntry | None:
        """Lock and return the entry for `key`, or None if it is absent or corrupt."""
        directory = self.directory / key
        try:
            file = (directory / _MANIFEST).open("rb")
        except FileNotFoundError:
            return None
        with suppress(OSError, msgspec.DecodeError):
            _lock_file(file, shared=True)
            # The entry may have been evicted while this process waited for the lock.
            if os.path.samestat(os.fstat(file.fileno()), (directory / _MANIFEST).stat()):
                manifest = msgspec.json.decode(file.read(), type=Manifest)
                if all(hash_file(directory / t.file) == t.sha256 for t in manifest.tables):
                    os.utime(directory)
                    return CacheEntry(directory, file, manifest)
        file.close()
        return None

    def add_entry(self, build: Callable[[Path], tuple[str, Manifest]]) -> CacheEntry:
        """Return a new entry. `build` populates a directory and returns its key and manifest."""
        draft = Path(tempfile.mkdtemp(prefix="draft-", dir=self.directory))
        try:
            key, manifest = build(draft)
            (draft / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
            entry = self._publish_draft(draft, key, manifest)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._evict_entries()
        return entry

    def _publish_draft(self, draft: Path, key: str, manifest: Manifest) -> CacheEntry:
        with self._acquire_write_lock():
            if entry := self.find_entry(key):
                return entry
            self._remove_directory(self.directory / key)  # if it exists, it is corrupt
            draft.rename(self.directory / key)
            file = (self.directory / key / _MANIFEST).open("rb")
            _lock_file(file, shared=True)
            return CacheEntry(self.directory / key, file, manifest)

    def _acquire_write_lock(self) -> BinaryIO:
        file = (self.directory / "lock").open("ab")
        _lock_file(file)
        return file

    def _evict_entries(self) -> None:
        """Remove abandoned drafts, expired entries and, over a limit, the least recently used."""
        with self._acquire_write_lock():
            entries = []
            for directory in self.directory.glob("*/"):
                with suppress(OSError):
                    size = sum(file.stat().st_size for file in directory.iterdir())
                    entries.append((time.time() - directory.stat().st_mtime, size, directory))
            total_bytes = count = 0
            for idle_seconds, size, directory in sorted(entries):
                if directory.name.startswith("draft-"):
                    if idle_seconds > _DRAFT_TTL_SECONDS:
                        self._remove_directory(directory)
                    continue
                total_bytes, count = total_bytes + size, count + 1
                is_full = total_bytes > MAX_BYTES or count > MAX_ENTRIES
                if (is_full or idle_seconds > MAX_IDLE_SECONDS) and self._try_evict(directory):
                    total_bytes, count = total_bytes - size, count - 1

    def _try_evict(self, directory: Path) -> bool:
        with suppress(OSError), (directory / _MANIFEST).open("ab") as manifest:
            _lock_file(manifest, blocking=False)
            if sys.platform == "win32":
                manifest.close()
            self._remove_directory(directory)
            return True
        return False

    def _remove_directory(self, directory: Path) -> None:
        if directory.exists():
            with tempfile.TemporaryDirectory(prefix="draft-", dir=self.directory) as temporary:
                directory.rename(Path(temporary) / "entry")


def open_cache(root: Path | None) -> Cache:
    """Open the cache at `root`, HANDRAIL_CACHE or the user's cache directory, in that order.

    Only the last falls back to a temporary directory. The others raise as `Cache` does.
    """
    if configured_root := root or os.environ.get("HANDRAIL_CACHE"):
        return Cache(configured_root)
    try:
        return Cache(platformdirs.user_cache_dir("handrail", False))
    except (OSError, RuntimeError, TableError):
        return Cache(_get_fallback_directory().name)


def compute_key(size: int, source_sha256: str, options: ReadOptions) -> str:
    """Return the cache key of a file with `size` and `source_sha256`, read with `options`."""
    inputs = repr((source_sha256, astuple(options), _fingerprint_reader()))
    return f"{size}-{hashlib.sha256(inputs.encode()).hexdigest()}"


def hash_file(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _fingerprint_reader() -> tuple[str, ...]:
    """Return a value that changes with this package, its subpackages or its libraries."""
    # Bytecode caches appear on first import, so they must not affect the key.
    paths = Path(__file__).parent.rglob("*.py*")
    sources = sorted(path for path in paths if path.parent.name != "__pycache__")
    return sys.version, *map(metadata.version, _LIBRARIES), *map(hash_file, sources)


@cache
def _get_fallback_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="handrail-cache-", ignore_cleanup_errors=True)


def _lock_file(file: BinaryIO, shared: bool = False, blocking: bool = True) -> None:
    # Windows needs no lock: it cannot rename a directory that contains an open file.
    if sys.platform != "win32":
        import fcntl

        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, mode if blocking else mode | fcntl.LOCK_NB)
