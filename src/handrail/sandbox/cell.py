"""The result of running a cell."""

import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from handrail.sandbox.settings import StrPath
from handrail.sandbox.tempdir import get_temp_directory

StopCause = Literal["timeout", "memory", "disk", "threads", "crash", "cancelled"]


@dataclass(frozen=True)
class File:
    """An in-memory copy of a cell's file. `name` is a safe relative path; `data` is untrusted."""

    name: str
    data: bytes = field(repr=False)

    def read_bytes(self) -> bytes:
        """Return the file's content."""
        return self.data

    def save(self, folder: StrPath) -> Path:
        """Write the file under `folder` and return its path. Raises FileExistsError if taken."""
        path = Path(folder, self.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:  # the cell chose the name, so never overwrite
            file.write(self.data)
        return path

    def __fspath__(self) -> str:
        """Return the path of a temporary copy, which lasts until this process exits."""
        return str(self._temporary_copy)

    @cached_property
    def _temporary_copy(self) -> Path:
        return self.save(tempfile.mkdtemp(dir=get_temp_directory()))


@dataclass(frozen=True)
class Cell:
    """The result of one cell. A failure is reported in `error`, not raised."""

    stdout: str = ""
    """Both output streams, and then the value of the last expression."""
    error: str | None = None
    files: tuple[File, ...] = ()
    """The files and figures that this cell created or changed."""
    variables_kept: bool = True
    """False if the variables and files of earlier cells were lost, before or during this one."""
    stopped_by: StopCause | None = None
    """Why the host stopped the cell, if it did."""
    notes: tuple[str, ...] = ()
    """Warnings for the cell's author, such as a file that was too large to return."""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        """Whether the cell finished without an error."""
        return self.error is None
