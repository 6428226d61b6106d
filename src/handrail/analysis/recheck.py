"""Reruns a saved report without a model: `verify` checks it, and `Replay` runs its notebook."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from handrail.analysis import bootstrap
from handrail.analysis.api import StrPath, prepare_sandbox
from handrail.analysis.dataset import Dataset
from handrail.analysis.report import claims_file
from handrail.analysis.result import Claim, Language, Outcome, Report, Source
from handrail.analysis.settings import Settings
from handrail.analysis.tables import ReadOptions, Table, read_tables
from handrail.analysis.verification.recompute import RecomputationError, Recomputer
from handrail.analysis.verification.verdicts import verify_report
from handrail.async_bridge import make_async
from handrail.errors import HandrailError
from handrail.escaping import escape_line, escape_prose
from handrail.exact_json import format_value
from handrail.policy.policy import Policy, PolicySource
from handrail.sandbox import Sandbox


@dataclass(frozen=True)
class Recheck(Outcome):
    """The result of `verify`. It has an answer only if the report had one and still verifies."""

    # The files whose hashes differ from the report's. Any change withholds the answer.
    changed: list[str]

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints. Fractional numbers are `Decimal`."""
        return {"status": self.status, **msgspec.to_builtins(self, builtin_types=[Decimal])}


def verify(
    folder: StrPath, *, files: Iterable[StrPath] = (), policy: Policy | PolicySource | None = None
) -> Recheck:
    """Recompute the report in `folder` on the current data. `files` names data that has moved.

    The report is untrusted, so only `policy` can pin a query or relax the sandbox. Raises
    `HandrailError` if claims.json is invalid or a data file is missing.
    """
    saved, settings = claims_file.load_report(Path(folder)), Settings(policy)
    prepare_sandbox()
    paths = _locate_files(saved.files, Path(folder), [*map(Path, files)])
    tables = _restore_table_names(read_tables(paths, saved.options), saved.data)
    # A snapshot's bytes vary with the libraries that wrote it, so only the files' hashes count.
    current_files = {(table.name, table.source_sha256): table.source.name for table in tables}
    saved_files = {(source.table, source.file_sha256): source.file for source in saved.data}
    all_files = current_files | saved_files
    changed = sorted({all_files[key] for key in current_files.keys() ^ saved_files.keys()})
    claims, errors = [], {}
    recomputer = Recomputer(tables, saved.sandbox.to_keywords() | settings.sandbox)
    with closing(recomputer), closing(Dataset(tables)) as dataset:
        for claim in saved.claims:
            computation = None
            try:
                if (sql := settings.build_pinned_sql(claim.name, tables)) is not None:
                    computation = recomputer.compute(claim, "sql", sql, pinned=True)
                elif previous := claim.recomputed:
                    computation = recomputer.compute(claim, previous.language, previous.code)
            except RecomputationError as error:
                errors[claim.name] = str(error)
            claims.append(replace(claim, recomputed=computation))
        report = Report(saved.answer or "", claims, saved.judgments)
        verification = verify_report(report, saved.question, dataset, saved.judgement, errors)
    reasons = [f"The data has changed since the report: {file}." for file in changed]
    if saved.status != "verified" or not saved.answer:
        reasons += ["The report was unverified when it was made.", *saved.reasons]
    if saved.answer or verification.unverified_claims:
        reasons += [reason for reason in verification.reasons if reason not in reasons]
    return Recheck(None if reasons else saved.answer, verification.report.claims, reasons, changed)


averify = make_async(verify)


def _locate_files(
    files: list[claims_file.FileLocation], directory: Path, explicit_paths: list[Path]
) -> list[Path]:
    """Return `explicit_paths`, followed by the other `files` at their saved locations."""
    if len(explicit_paths) >= len(files):
        return explicit_paths
    paths, missing = [*explicit_paths], []
    for file in files:
        if Path(file.absolute).name not in {path.name for path in explicit_paths}:
            candidates = (os.path.normpath(directory.resolve() / file.relative), file.absolute)
            if path := next(filter(os.path.isfile, candidates), None):
                paths.append(Path(path))
            else:
                missing.append(file.absolute)
    if missing and len(paths) < len(files):
        raise HandrailError(
            f"The data is no longer at {missing[0]}. Pass its new path with --data."
        )
    return paths


def _restore_table_names(tables: list[Table], sources: list[Source]) -> list[Table]:
    """Give `tables` their names in `sources`, so that saved queries work on renamed files."""
    matches = [(t, s) for t in tables for s in sources if t.source_sha256 == s.file_sha256]
    if len(tables) == len(sources) == 1:
        matches = [(tables[0], sources[0])]
    elif {table.name for table, _ in matches} == {source.table for _, source in matches}:
        return tables
    unmatched, renamed = [*sources], []
    for table in tables:
        source = next((s for t, s in matches if t is table and s in unmatched), None)
        if source and source.table.isidentifier():
            unmatched.remove(source)
            table = dataclasses.replace(table, name=source.table, source=Path(source.file))
        renamed.append(table)
    return renamed


class Replay:
    """Runs a notebook's model-written code in a sandbox with the settings `sandbox`.

    `files` maps each path to its saved SHA-256, and `options` holds the fields of `ReadOptions`.
    """

    def __init__(
        self, files: Mapping[StrPath, str], options: Mapping[str, Any], sandbox: Mapping[str, Any]
    ) -> None:
        prepare_sandbox()
        self._tables = read_tables(files, ReadOptions(**options))
        self._settings = sandbox
        for name in {t.source.name for t in self._tables if t.source_sha256 not in files.values()}:
            print(f"The data has changed since the report: {escape_line(name)}.")
        self._sandbox = Sandbox(bootstrap.get_input_files(self._tables), **sandbox)
        self.run(bootstrap.build_python_setup(self._tables))

    def run(self, code: str) -> None:
        """Run `code` as a cell, and display its output and charts."""
        cell = self._sandbox.run(code)
        print(escape_prose(cell.stdout + (cell.error or "")), end="")
        if display := sys.modules.get("IPython.display"):  # this process is a notebook kernel
            for file in cell.files:
                if file.name.endswith(".png"):
                    display.display(display.Image(file.data, format="png"))
        if not cell.variables_kept:
            self._sandbox.run(bootstrap.build_python_setup(self._tables))

    def recompute(self, name: str, value: str, language: Language, code: str) -> None:
        """Run `code` in `language`, and print its result beside the claim's `name` and `value`."""
        with closing(Recomputer(self._tables, self._settings)) as recomputer:
            computation = recomputer.compute(Claim(name, value, ""), language, code, pinned=True)
        print(escape_line(f"{name}: claimed {value}, recomputed {format_value(computation.value)}"))

    def close(self) -> None:
        """Stop the sandbox."""
        self._sandbox.close()
