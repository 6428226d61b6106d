"""The sandbox's set-up, in order. If any step fails, the process exits without running a cell."""

import os
from dataclasses import dataclass
from pathlib import Path

from handrail.sandbox.guest.isolation import landlock, namespaces, privileges, seccomp
from handrail.sandbox.guest.isolation.allowed_paths import PathSet, find_cgroup_files, resolve_paths
from handrail.sandbox.settings import Limits, Walls


@dataclass(frozen=True)
class JailConfig:
    """The settings common to all jails, computed once by the fork server."""

    server_pid: int
    temp_directory: Path
    python_paths: PathSet
    seccomp_filter: bytes


class Jail:
    """Confines this process with `walls` and `config`, in a working directory called `name`."""

    def __init__(self, config: JailConfig, name: str, walls: Walls) -> None:
        self._config = config
        self.walls = walls
        self._root = namespaces.RootFilesystem(config.temp_directory / "root")
        self.workdir = config.temp_directory / name

    def prepare_process(self) -> None:
        """Run the steps that need no inputs or limits, while still a spare. Raises OSError."""
        if self.walls.namespaces:
            namespaces.enter_namespaces()
            self._root.mount_tmpfs()
            self._root.bind_paths(self._config.python_paths)
        privileges.set_parent_death_signal(self._config.server_pid)
        privileges.set_oom_score_and_affinity()

    def confine_process(self, inputs: dict[str, str], limits: Limits) -> None:
        """Irreversibly restrict this process to `inputs` and `limits`. Raises OSError."""
        walls, input_paths = self.walls, resolve_paths(inputs.values())
        readable = [*self._config.python_paths.paths, *input_paths.paths]
        # These two read /proc, which the new root lacks and Landlock denies.
        privileges.require_one_thread()
        privileges.set_rlimits(limits, has_user_namespace=walls.namespaces)
        if walls.namespaces:
            self._root.bind_paths(input_paths)
            self._root.pivot_root(self.workdir, limits.disk_mb)
        else:
            self.workdir.mkdir()
            readable += find_cgroup_files()
        self._enter_workdir(inputs)
        # After the mounts, which need CAP_SYS_ADMIN. It also sets no_new_privs, without which the
        # kernel refuses Landlock and seccomp to an unprivileged process.
        privileges.drop_capabilities()
        if walls.landlock:
            landlock.restrict_process(walls.landlock, readable, self.workdir)
        seccomp.load_filter(self._config.seccomp_filter)  # last: it denies the calls made above

    def _enter_workdir(self, inputs: dict[str, str]) -> None:
        os.chdir(self.workdir)
        for name, path in inputs.items():
            os.symlink(path, name)
        os.mkdir(".tmp")
        os.environ.pop("LD_LIBRARY_PATH", None)  # the loader has already read it
        os.environ.update(HOME=str(self.workdir), TMPDIR=str(self.workdir / ".tmp"))
