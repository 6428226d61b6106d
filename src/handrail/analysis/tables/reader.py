"""Resolves paths to named tables through the cache. A cache hit imports no data library."""

import hashlib
import stat
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os import PathLike
from pathlib import Path

from handrail.analysis.tables import limits
from handrail.analysis.tables.cache import CacheEntry, compute_key, hash_file, open_cache
from handrail.analysis.tables.diagnostics import format_list, quote_text
from handrail.analysis.tables.names import allocate_name, make_identifier
from handrail.analysis.tables.options import ReadOptions, TableError, parse_list
from handrail.analysis.tables.table import Manifest, Table


def read_files(
    paths: Iterable[str | PathLike[str]], options: ReadOptions, cache_root: Path | None
) -> list[Table]:
    """Return the tables in `paths`, read with `options` via `cache_root`. Raises TableError."""
    tables: list[Table] = []
    used_names: set[str] = set()
    # A file that is listed twice is read once.
    for path in {Path(path).resolve(): Path(path) for path in paths}.values():
        try:
            source_sha256, entry = _load_entry(path, _strip_file_scope(path, options), cache_root)
        except TableError as error:
            raise TableError(f"{path}: {error}") from None
        except OSError as error:
            hint = "" if cache_root else " Set HANDRAIL_CACHE to a writable directory."
            raise TableError(f"Cannot store a snapshot of {path}: {error}.{hint}") from None
        has_multiple_tables = len(entry.manifest.tables) > 1
        for stored in entry.manifest.tables:
            stem = f"{path.stem}_{stored.sheet}" if has_multiple_tables else path.stem
            name = make_identifier(stem)
            if not name[:1].isalpha() or name.lower() in entry.manifest.keywords:
                name = f"t_{name}".rstrip("_")
            fields = vars(stored).copy()
            snapshot = entry.directory / fields.pop("file")
            name = allocate_name(name, used_names)
            table = Table(name, path.absolute(), source_sha256, snapshot, **fields)
            # The finalizer's reference keeps the entry locked until the table is collected.
            weakref.finalize(table, lambda _: None, entry)
            tables.append(table)
    _reject_unused_options(options, tables)
    return tables


def _strip_file_scope(path: Path, options: ReadOptions) -> ReadOptions:
    """Remove the `FILE!` prefix from `options.range` if it names `path`."""
    bounds = options.parse_range()
    if bounds and bounds.scope == path.name.casefold():
        return replace(options, range=str(options.range).rpartition("!")[2])
    return options


def _load_entry(path: Path, options: ReadOptions, root: Path | None) -> tuple[str, CacheEntry]:
    """Return the SHA-256 of `path` and its cache entry, which is built on a miss."""
    size, cache = _get_file_size(path), open_cache(root)
    sha256 = hash_file(path) if cache.has_source_size(size) else ""
    if sha256 and (entry := cache.find_entry(compute_key(size, sha256, options))):
        return sha256, entry

    def build_entry(directory: Path) -> tuple[str, Manifest]:
        # The file may have changed since the lookup, so the key comes from the parsed bytes.
        nonlocal sha256
        with ThreadPoolExecutor(1) as pool:
            # The file is read and hashed while the libraries load.
            data = pool.submit(_read_bytes, path, size)
            digest = pool.submit(lambda: hashlib.sha256(data.result()))
            from handrail.analysis.tables.builder import build_snapshots

            manifest = build_snapshots(data.result(), options, directory)
        sha256 = digest.result().hexdigest()
        return compute_key(size, sha256, options), manifest

    entry = cache.add_entry(build_entry)
    return sha256, entry


def _read_bytes(path: Path, expected_size: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(expected_size + 1)
    if len(data) != expected_size:
        raise TableError("The file changed while it was being read. Retry when it is complete.")
    return data


def _get_file_size(path: Path) -> int:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise TableError("The path is not a regular file.")
        path.open("rb").close()
    except OSError as error:
        raise TableError(f"{error.strerror}.") from None
    limits.check_size(status.st_size, limits.MAX_FILE_BYTES, "bytes")
    return status.st_size


def _reject_unused_options(options: ReadOptions, tables: list[Table]) -> None:
    """Raise TableError for an option that matched nothing, so that a typo is not ignored."""
    columns = {column.name.casefold(): column.name for table in tables for column in table.columns}
    for name in parse_list(options.text_columns):
        if name.casefold() not in columns:
            valid = format_list(map(quote_text, columns.values()), 30)
            raise TableError(f"--text-columns {quote_text(name)} is none of the columns: {valid}.")
    if options.sheet and not any(table.sheet for table in tables):
        raise TableError(f"--sheet {quote_text(options.sheet)} is set, but no file is a workbook.")
    names = {name.casefold() for table in tables for name in (table.source.name, table.sheet or "")}
    if (bounds := options.parse_range()) and bounds.scope and bounds.scope not in names:
        raise TableError(f"--range {quote_text(bounds.scope)} matches no input file or sheet.")
