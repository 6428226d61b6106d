"""A temporary PostgreSQL server that listens on a Unix socket in a private directory."""

import glob
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.requirements import require_capability

# Debian does not put the server's programs on PATH.
INITDB = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))


class Server:
    def __init__(self, bin_directory, directory, user, fsync):
        self._fsync = fsync
        self._bin_directory, self._directory, self._user = bin_directory, directory, user
        self.url = f"postgresql://postgres@/postgres?host={directory}"

    def run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", f"{self._directory}/data", *arguments]
        subprocess.run(
            command, check=True, user=self._user, cwd=self._directory, stdout=subprocess.DEVNULL
        )

    def run_pg_ctl(self, operation):
        settings = f"-k {self._directory} -c listen_addresses= -c fsync={self._fsync}"
        self.run_program(
            "pg_ctl", "-w", "-m", "fast", "-l", f"{self._directory}/log", "-o", settings, operation
        )


@contextmanager
def run_server(fsync=False):
    require_capability(
        INITDB, "PostgreSQL's server is not installed. The tests start their own copy of it."
    )
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="handrail-pg-") as directory:
        if user:
            shutil.chown(directory, user)
        server = Server(Path(INITDB).resolve().parent, directory, user, fsync)
        server.run_program(
            "initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"
        )
        server.run_pg_ctl("start")
        try:
            yield server
        finally:
            server.run_pg_ctl("stop")
