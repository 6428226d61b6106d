"""The host's handling of untrusted directories, including entries that seccomp would prevent."""

import fcntl
import os
import subprocess
import sys
import tempfile

import pytest

from handrail.sandbox import tempdir
from handrail.sandbox.host.workdir import WorkingDirectory

MB = 1024 * 1024


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    return tmp_path / "root"


@pytest.fixture
def workdir(root):
    fd = os.open(root, os.O_RDONLY)
    yield WorkingDirectory(fd, root.name)
    os.close(fd)


def test_collect_files_skips_links_and_special_files(root, workdir):
    (root / "file link").symlink_to("../outside/secret")
    (root / "directory link").symlink_to("../outside")
    (root / "hard link").hardlink_to(root / "../outside/secret")
    os.mkfifo(root / "pipe")
    (root / ".bashrc").write_text("hidden")
    (root / "plain").write_text("plain")
    files, _ = workdir.collect_files(1, 512)
    assert [(file.name, file.data) for file in files] == [("plain", b"plain")]


@pytest.mark.parametrize(
    "name", ["a\nb", "\x1b[2J", "a\\..\\up", "\udcff", "gnp.\u202eexe"], ids=ascii
)
def test_collect_files_omits_unsafe_name_with_note(name, root, workdir):
    (root / name).touch()
    files, (note,) = workdir.collect_files(1, 512)
    assert files == []
    assert note.isprintable()
    assert "unsafe" in note


def test_collect_files_limits_size_and_count(root, workdir):
    with (root / "sparse").open("w") as sparse:
        sparse.truncate(2 * MB)
    for number in range(120):
        (root / str(number)).touch()
    files, notes = workdir.collect_files(1, 512)
    assert len(files) == 100
    assert "sparse" not in [file.name for file in files]
    assert notes[5:] == ["16 more files were not returned."]


def test_collect_files_applies_size_limit_to_total(root, workdir):
    for name in "abc":
        (root / name).write_bytes(bytes(MB * 4 // 10))
    assert [len(items) for items in workdir.collect_files(1, 512)] == [2, 1]


def test_tree_deeper_than_recursion_limit_is_reported_and_removed(root, workdir):
    nest = "import os\nfor _ in range(1100): os.mkdir('nested'); os.chdir('nested')"
    subprocess.run([sys.executable, "-S", "-c", nest], cwd=root, check=True)
    (root / "link").symlink_to("../outside")
    try:
        assert "deep" in workdir.collect_files(1, 512)[1][0]
    finally:
        tempdir.remove_tree(root)
    assert not root.exists()
    assert (root.parent / "outside/secret").exists()


def test_remove_stale_directories_keeps_locked_and_unrelated_entries(root, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    dead, live, link = (root / f"{tempdir.PREFIX}{name}" for name in ("dead", "live", "link"))
    (dead / "inner").mkdir(parents=True)
    live.mkdir()
    link.symlink_to("../outside")
    (root / "other").mkdir()
    lock_fd = os.open(live, os.O_RDONLY)
    fcntl.flock(lock_fd, fcntl.LOCK_EX)
    tempdir.remove_stale_directories()
    os.close(lock_fd)
    assert set(root.iterdir()) == {live, link, root / "other"}
    assert (link / "secret").exists()
