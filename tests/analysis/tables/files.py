"""Builds input files and parses them without writing a snapshot, which is much faster."""

import io
import zipfile

import openpyxl
import pytest

from handrail.analysis.tables import ReadOptions, TableError
from handrail.analysis.tables.builder import parse_tables

SALES = "day,region,amount\n2024-03-04,North,0.10\n2024-03-05,north,0.20\n,South,-5\n,South,-5\n"


class ParsedFile:
    def __init__(self, content, **options):
        data = content.encode() if isinstance(content, str) else content
        ((self.sheet, self.table, diagnostics),) = parse_tables(data, ReadOptions(**options))
        self.names = self.table.column_names
        self.notes = " ".join(diagnostics.notes)
        self.oddities = [(oddity.column, oddity.kind) for oddity in diagnostics.oddities]

    def __getitem__(self, name):
        return self.table[name].to_pylist()

    def format_column(self, name):
        return [None if value is None else str(value) for value in self[name]]

    @property
    def text(self):
        """The table as plain CSV."""
        rows = [self.names, *zip(*map(self.format_column, self.names), strict=True)]
        return "".join(",".join(cell or "" for cell in row) + "\n" for row in rows)


def get_parse_error(content, **options):
    with pytest.raises(TableError) as caught:
        ParsedFile(content, **options)
    return str(caught.value)


def build_csv(cells, separator=",", name="x"):
    rows = [f'r{number}{separator}"{cell}"' for number, cell in enumerate(cells)]
    return "\n".join([f"label{separator}{name}", *rows])


def build_workbook(rows=None, edit=None, **sheets):
    document = openpyxl.Workbook()
    document.remove(document.active)
    for name, content in (sheets or {"Data": rows}).items():
        sheet = document.create_sheet(name)
        for row in content:
            sheet.append(row)
    if edit:
        edit(document.worksheets[-1])
    document.save(file := io.BytesIO())
    return file.getvalue()


def replace_part(data, name, transform):
    """Return the workbook `data` with `transform` applied to its XML part `name`."""
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        parts = {part: old.read(part) for part in old.namelist()}
    parts[name] = transform(parts.get(name, b""))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for part, content in parts.items():
            new.writestr(part, content)
    return file.getvalue()
