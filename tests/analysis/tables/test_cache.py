import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from handrail.analysis.tables import ReadOptions, TableError, builder, cache, read_tables, reader
from handrail.analysis.tables.formats import csv
from handrail.analysis.tables.inference import numbers
from handrail.analysis.tables.layout import header

FIRST_CSV, SECOND_CSV = "n\n1\n", "n\n2\n"


@pytest.fixture
def builds(monkeypatch):
    inputs, build = [], builder.build_snapshots
    monkeypatch.setattr(
        builder, "build_snapshots", lambda data, *rest: inputs.append(data) or build(data, *rest)
    )
    return inputs


def list_entries(directory):
    return sorted(path for path in directory.iterdir() if path.is_dir())


def test_identical_content_is_parsed_once_under_any_file_name(read_table, builds):
    first, again, copy = (
        read_table(FIRST_CSV),
        read_table(FIRST_CSV),
        read_table(FIRST_CSV, "copy.csv"),
    )
    assert len(builds) == 1
    assert again == first
    assert (copy.name, copy.sha256) == ("copy", first.sha256)


def test_changed_file_is_reparsed_when_size_and_mtime_are_unchanged(save_file):
    before = (path := save_file(FIRST_CSV)).stat()
    read_tables([path])
    save_file(SECOND_CSV)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_tables([path])[0].sample == [["2"]]


def test_file_changed_during_read_is_keyed_by_the_parsed_bytes(read_table, save_file, monkeypatch):
    hash_file = reader.hash_file
    read_table("n\n3\n")
    with monkeypatch.context() as patch:
        patch.setattr(reader, "hash_file", lambda path: (hash_file(path), save_file(SECOND_CSV))[0])
        assert read_table(FIRST_CSV).source_sha256 == hash_file(save_file(SECOND_CSV))
    assert read_table(FIRST_CSV).sample == [["1"]]


def test_cache_misses_when_options_or_library_versions_change(read_table, builds, monkeypatch):
    assert read_table(FIRST_CSV).columns[0].type == "BIGINT"
    assert read_table(FIRST_CSV, text_columns="n").columns[0].type == "VARCHAR"
    monkeypatch.setattr(cache, "_fingerprint_reader", cache._fingerprint_reader.__wrapped__)
    read_table(FIRST_CSV)
    assert len(builds) == 2
    monkeypatch.setattr(cache.metadata, "version", lambda name: "another")
    read_table(FIRST_CSV)
    assert len(builds) == 3


def test_reader_fingerprint_includes_every_module():
    for module in (builder, csv, header, numbers):
        assert cache.hash_file(Path(module.__file__)) in cache._fingerprint_reader()


def test_cache_key_changes_with_every_source_file_but_not_with_bytecode(tmp_path, monkeypatch):
    package = shutil.copytree(Path(cache.__file__).parent, tmp_path / "tables")
    (nested := package / "outer" / "inner").mkdir(parents=True)
    (nested / "module.py").touch()
    monkeypatch.setattr(cache, "__file__", str(package / "cache.py"))
    monkeypatch.setattr(cache, "_fingerprint_reader", cache._fingerprint_reader.__wrapped__)

    def compute_key():
        return cache.compute_key(1, "digest", ReadOptions())

    keys = [compute_key()]
    for source in package.rglob("*.py"):
        source.write_bytes(source.read_bytes() + b"# edited\n")
        keys.append(compute_key())
    assert len(set(keys)) == len(keys)
    (nested / "__pycache__").mkdir()
    (nested / "__pycache__" / "module.cpython-311.pyc").touch()
    assert compute_key() == keys[-1]


def test_snapshot_hash_is_deterministic(read_table, cache_directory):
    first = read_table("a,n\nx,1.50\ny,2.00\n").sha256
    shutil.rmtree(cache_directory)
    assert read_table("a,n\nx,1.50\ny,2.00\n").sha256 == first


@pytest.mark.parametrize("name", ["0.parquet", "manifest.json"])
@pytest.mark.parametrize("replacement", [b"damaged", None])
def test_corrupt_entry_is_rebuilt(read_table, name, replacement):
    table = read_table(FIRST_CSV)
    (file := table.snapshot.with_name(name)).unlink()
    if replacement:
        file.write_bytes(replacement)
    assert cache.hash_file(read_table(FIRST_CSV).snapshot) == table.sha256


def test_cache_directory_must_be_private_and_owned_by_the_user(
    read_table, cache_directory, monkeypatch
):
    cache_directory.mkdir(parents=True)
    cache_directory.chmod(0o777)
    read_table(FIRST_CSV)
    assert cache_directory.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(os, "geteuid", lambda: cache_directory.stat().st_uid + 1)
    with pytest.raises(TableError, match="owned by another user"):
        read_table(FIRST_CSV)


def test_unwritable_cache_error_names_the_environment_variable(
    get_read_error, save_file, monkeypatch
):
    monkeypatch.setenv("HANDRAIL_CACHE", str(save_file("", "a-file")))
    assert "Set HANDRAIL_CACHE" in get_read_error(FIRST_CSV)


def test_cache_argument_overrides_the_default_directory(save_file, cache_directory, tmp_path):
    (unrelated := tmp_path / "upload" / "unrelated").mkdir(parents=True)
    os.utime(unrelated, (0, 0))
    (table,) = read_tables([save_file(FIRST_CSV)], cache=unrelated.parent)
    assert table.snapshot.is_relative_to(unrelated.parent)
    assert unrelated.exists()
    assert not cache_directory.parent.exists()


def test_unwritable_cache_argument_raises_without_fallback(save_file):
    with pytest.raises(TableError, match="Cannot store a snapshot"):
        read_tables([save_file(FIRST_CSV)], cache=save_file("", "a-file"))


def test_unwritable_home_falls_back_to_a_temporary_directory_removed_at_exit(save_file, tmp_path):
    (temporary_directory := tmp_path / "tmp").mkdir()
    code = (
        "import sys; from handrail.analysis.tables import read_tables;"
        "from handrail.analysis.tables.query import run_query;"
        "print(run_query(read_tables(sys.argv[1:]), 'select n from t')[1])"
    )
    environment = {
        "HOME": str(save_file("", "a-file") / "home"),
        "TMPDIR": str(temporary_directory),
    }
    output = subprocess.check_output(
        [sys.executable, "-c", code, save_file(FIRST_CSV)], env=environment
    )
    assert output == b"[[1]]\n"
    assert list(temporary_directory.iterdir()) == []


def test_missing_home_falls_back_to_a_temporary_directory(read_table, monkeypatch):
    monkeypatch.delenv("HANDRAIL_CACHE")
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", lambda *_: "~no-such-user/cache")
    assert read_table(FIRST_CSV).snapshot.is_relative_to(
        Path(cache._get_fallback_directory().name).resolve()
    )


def test_rejected_file_leaves_no_cache_entry(get_read_error, cache_directory):
    get_read_error("a,b\n1,2,3\n")
    assert list_entries(cache_directory) == []


def test_full_cache_evicts_only_unreferenced_entries(read_table, cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    referenced, released = read_table(FIRST_CSV), read_table(SECOND_CSV).snapshot
    gc.collect()
    newest = read_table("n\n3\n")
    assert not released.exists()
    assert list_entries(cache_directory) == sorted(
        [referenced.snapshot.parent, newest.snapshot.parent]
    )


def test_expired_entries_and_abandoned_drafts_are_evicted(read_table, cache_directory):
    old = read_table(FIRST_CSV).snapshot.parent
    (draft := cache_directory / "draft-killed").mkdir()
    for directory in (old, draft):
        os.utime(directory, (0, 0))
    gc.collect()
    table = read_table(SECOND_CSV)
    assert list_entries(cache_directory) == [table.snapshot.parent]


def test_concurrent_readers_each_get_a_complete_snapshot(save_file, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    paths = [save_file(f"n\n{number}\n", f"{number}.csv") for number in range(3)]

    def is_snapshot_intact(number):
        (table,) = read_tables([paths[number % 3]])
        return (
            table.sample == [[str(number % 3)]] and cache.hash_file(table.snapshot) == table.sha256
        )

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_snapshot_intact, range(24)))


def test_cache_hit_in_another_process_imports_no_data_library(read_table):
    table = read_table(FIRST_CSV)
    code = (
        "import sys, handrail.cli; from handrail.analysis.tables import read_tables;"
        "print(read_tables(sys.argv[1:])[0].sha256, {'duckdb', 'pyarrow'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, table.source], text=True)
    assert output == f"{table.sha256} set()\n"
