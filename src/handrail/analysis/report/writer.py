"""Writes a report directory, including the notebook that reruns it. No file is overwritten."""

import base64
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nbformat

from handrail.analysis.report import claims_file
from handrail.analysis.report.claims_file import Inputs
from handrail.analysis.report.transcript import render_summary
from handrail.analysis.result import Analysis, CellRecord
from handrail.errors import HandrailError
from handrail.escaping import escape_prose
from handrail.exact_json import format_value

_v4: Any = nbformat.v4
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_INTRODUCTION = """\
# Analysis: {status}

{summary}

A model wrote the code below, so `replay` runs it in a sandbox, where each table is already loaded \
under its name. Edit it freely. The kernel needs Handrail with its `analysis` extra."""


@contextmanager
def reserve_directory(out: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the directory `out`, reserved before any model is called. Release it if it is unused.

    Raises `HandrailError` if `out` is not empty or cannot be written.
    """
    directory = Path(out)
    is_new, marker = not directory.exists(), directory / ".in-progress"
    with _translate_os_errors(directory):
        if not is_new and (not directory.is_dir() or any(directory.iterdir())):
            raise FileExistsError
        directory.mkdir(parents=True, exist_ok=True)
        marker.touch(exist_ok=False)
    try:
        yield directory
    finally:
        with suppress(OSError):
            marker.unlink()
            if is_new:
                directory.rmdir()


def write_report(directory: Path, analysis: Analysis, inputs: Inputs, ledger: Path) -> None:
    """Save `analysis` of `inputs` in `directory`, with a copy of `ledger` if that exists."""
    files = {
        **{f"charts/{name}": image for name, image in analysis.charts.items()},
        "report.html": analysis.html().encode(),
        "transcript.md": analysis.transcript.encode(),
        "notebook.ipynb": _render_notebook(analysis, inputs).encode(),
        # Last, so that a directory that has it is complete.
        claims_file.FILE_NAME: claims_file.encode_report(analysis, inputs, directory),
    }
    with _translate_os_errors(directory):
        for file in ledger.parent.glob(f"{ledger.name}*"):
            shutil.copy(file, directory)
        for name, data in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            with (directory / name).open("xb") as target:
                target.write(data)


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise HandrailError(
            f"{directory} is not an empty directory, and a report never replaces files. "
            "Pass a new directory with --out."
        ) from None
    except OSError as error:
        raise HandrailError(f"Can't write {directory}: {error.strerror}.") from None


def _render_notebook(analysis: Analysis, inputs: Inputs) -> str:
    files = {os.path.abspath(table.source): table.source_sha256 for table in inputs.tables}
    options = {name: value for name, value in asdict(inputs.options).items() if value is not None}
    introduction = _INTRODUCTION.format(status=analysis.status, summary=render_summary(analysis))
    cells = [
        _v4.new_markdown_cell(introduction),
        _v4.new_code_cell(
            "from handrail.analysis import Replay\n\n"
            f"replay = Replay(\n    files={files!r},\n    options={options!r},\n"
            f"    sandbox={inputs.sandbox!r},\n)"
        ),
        _v4.new_markdown_cell("## The analyst's cells"),
        *map(_build_code_cell, analysis.cells),
        _v4.new_markdown_cell("## The recomputations"),
    ]
    for claim in analysis.claims:
        if computation := claim.recomputed:
            arguments = f"{claim.name!r}, {format_value(claim.value)!r}, {computation.language!r}"
            code = f"replay.recompute({arguments}, {_quote_code(computation.code)})"
            cells.append(_v4.new_code_cell(code))
    cells.append(_v4.new_code_cell("replay.close()"))
    return str(_v4.writes(_v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})))


def _build_code_cell(cell: CellRecord) -> Any:
    output = escape_prose(cell.stdout + (cell.error or ""))
    outputs = [_v4.new_output("stream", text=output)] if output else []
    outputs += [
        _v4.new_output("display_data", {"image/png": base64.b64encode(image).decode()})
        for image in cell.charts.values()
    ]
    return _v4.new_code_cell(f"replay.run({_quote_code(cell.code)})", outputs=outputs)


def _quote_code(code: str) -> str:
    """Return `code` as a multi-line literal, or as its repr if it could escape the quotes."""
    if "'''" in code or not code.replace("\n", "").isprintable():
        return repr(code)
    return f"r'''\n{code}\n'''"
