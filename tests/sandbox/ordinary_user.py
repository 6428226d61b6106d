"""Run as root: becomes an ordinary user, and then runs Python with the given arguments.

Python or the checkout may sit under a directory that only root can enter. In a private mount
namespace, this mounts a tmpfs over that directory with only the required paths. No permission
changes, and no other process is affected.
"""

import os
import sys
from pathlib import Path

from handrail.sandbox import libc
from handrail.sandbox.guest.isolation.namespaces import CLONE_NEWNS, MS_BIND, MS_PRIVATE, MS_REC

NOBODY = 65534
UNAVAILABLE = 77


def main() -> None:
    checkout = Path(__file__).resolve().parents[2]
    required_paths = [Path(sys.base_prefix), Path(sys.prefix)]
    required_paths += [checkout / name for name in ("src", "tests", "pyproject.toml")]
    try:
        libc.syscall("unshare", CLONE_NEWNS)
        libc.syscall("mount", None, "/", None, MS_REC | MS_PRIVATE, None)
    except OSError:
        sys.exit(UNAVAILABLE)

    os.umask(0o022)
    sources = {path: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in required_paths}
    for path, source in sources.items():
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                libc.syscall("mount", "tmpfs", parent, "tmpfs", 0, "mode=755")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if os.path.isdir(source) else path.touch()
            libc.syscall("mount", source, path, None, MS_BIND | MS_REC, None)

    os.chdir(checkout)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execv(sys.executable, [sys.executable, "-B", *sys.argv[1:]])


if __name__ == "__main__":
    main()
