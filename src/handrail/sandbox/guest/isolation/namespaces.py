"""The namespace layer: a root file system with only the allowed paths, and no network."""

import os
import struct
from pathlib import Path

from handrail.sandbox.guest.isolation.allowed_paths import PathSet
from handrail.sandbox.libc import syscall
from handrail.sandbox.settings import MAX_ENTRIES

CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000

MS_NOSUID, MS_NODEV, MS_NOEXEC = 0x2, 0x4, 0x8
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MNT_DETACH = 0x2
MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID = 0x1, 0x2
AT_FDCWD, AT_RECURSIVE = -100, 0x8000


def enter_namespaces() -> None:
    """Move this process into new namespaces, with the same uid and gid. Raises OSError."""
    uid, gid = os.geteuid(), os.getegid()
    # No PID namespace is needed: /proc is not mounted, and seccomp denies calls that take a pid.
    flags = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP
    syscall("unshare", CLONE_NEWUSER | flags)
    # An unprivileged process may map its group only after it has disabled setgroups.
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    # Otherwise the host's later mounts would propagate into this namespace.
    syscall("mount", None, "/", None, MS_REC | MS_PRIVATE, None)


class RootFilesystem:
    """The new root, built at `mount_point`, which appears empty outside the mount namespace."""

    def __init__(self, mount_point: Path) -> None:
        self._root = str(mount_point)
        self._bound_paths: list[str] = []

    def mount_tmpfs(self) -> None:
        """Mount the empty file system that becomes the root."""
        os.makedirs(self._root, exist_ok=True)
        syscall("mount", "tmpfs", self._root, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700")

    def bind_paths(self, path_set: PathSet) -> None:
        """Make `path_set` visible at the same locations in the new root."""
        for path in path_set.paths:
            if target := self._prepare_target(path):
                if os.path.isdir(path):
                    os.mkdir(target)
                else:
                    os.mknod(target)  # a file can be mounted only on a file
                # A user namespace may not bind a directory without the mounts inside it.
                syscall("mount", path, target, None, MS_BIND | MS_REC, None)
                self._bound_paths.append(path)
        for path, destination in path_set.links.items():
            if target := self._prepare_target(path):
                os.symlink(destination, target)
                self._bound_paths.append(path)
        for path in path_set.traversed_directories:
            if target := self._prepare_target(path):
                os.makedirs(target, exist_ok=True)

    def pivot_root(self, workdir: Path, disk_mb: int) -> None:
        """Make the root read-only, mount `disk_mb` of tmpfs at `workdir`, and switch to it."""
        writable = self._root + str(workdir)
        os.makedirs(writable)
        # Unlike a remount, mount_setattr reaches nested mounts and keeps their locked flags.
        attributes = struct.pack("=4Q", MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID, 0, 0, 0)
        syscall("mount_setattr", AT_FDCWD, self._root, AT_RECURSIVE, attributes, len(attributes))
        quota = f"size={disk_mb}m,nr_inodes={MAX_ENTRIES},mode=700"
        syscall("mount", "tmpfs", writable, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, quota)
        # This stacks the old root on the new one, so it needs no directory: see pivot_root(2).
        os.chdir(self._root)
        syscall("pivot_root", ".", ".")
        syscall("umount2", ".", MNT_DETACH)

    def _prepare_target(self, path: str) -> str | None:
        # A path under a bind mount is already visible, and creating it would write to the host.
        if any(f"{path}/".startswith(f"{bound}/") for bound in self._bound_paths):
            return None
        os.makedirs(self._root + os.path.dirname(path), exist_ok=True)
        return self._root + path
