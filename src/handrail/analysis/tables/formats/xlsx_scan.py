"""Streams an .xlsx file's XML to enforce size limits and collect metadata that calamine omits.

Calamine loads a sheet as a dense rectangle, with a copy of the shared string in each cell, and
aborts the process if it runs out of memory. Sizes are therefore checked here first.
"""

import posixpath
import re
import zipfile
from collections.abc import Callable
from xml.parsers import expat

from handrail.analysis.tables import limits
from handrail.analysis.tables.grid import SheetMetadata
from handrail.analysis.tables.inference.numbers import CURRENCY
from handrail.analysis.tables.options import TableError, parse_column

Attributes = dict[str, str]
_AGGREGATE = re.compile(r"(?:SUM|SUBTOTAL|AVERAGE)\((?:\d+,)?\$?([A-Z]+)\$?\d+:\$?\1\$?\d+\)")
# In [$€-407] and [$-409], the dollar sign only introduces a locale.
_CURRENCY = re.compile(rf"(?<![\[A-Za-z])(?:{CURRENCY})")
_MAX_DEPTH = 100


class XlsxPackage:
    """The XML parts of `archive`. Raises TableError if it is too large or is not a workbook."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, members = archive, archive.infolist()
        self._parts = {member.filename.replace("\\", "/").lower(): member for member in members}
        unpacked_size = sum(member.file_size for member in members)
        limits.check_size(unpacked_size, limits.MAX_WORKBOOK_BYTES, "bytes when unpacked")
        if "xl/workbook.xml" not in self._parts or len(self._parts) < len(members):
            raise TableError("The zip file is not an .xlsx workbook. Save it as .xlsx or CSV.")
        relationships = self._find_elements("xl/_rels/workbook.xml.rels", "Relationship")
        targets = {element["Id"]: element["Target"] for element in relationships}
        self._sheet_parts = {
            sheet["name"]: posixpath.normpath(posixpath.join("/xl", targets[value]))[1:].lower()
            for sheet in self._find_elements("xl/workbook.xml", "sheet")
            for key, value in sheet.items()
            if key.endswith(":id")
        }
        settings = self._find_elements("xl/workbook.xml", "calcPr")
        self._needs_recalculation = any(_is_true(element, "fullCalcOnLoad") for element in settings)
        self._string_lengths = self._measure_shared_strings()
        self._formats = self._read_number_formats()
        self._character_count = self._cell_count = 0

    def scan_sheet(self, name: str) -> SheetMetadata:
        """Return the metadata of sheet `name`. Raises TableError if a size limit is exceeded."""
        scanner = _SheetScanner(self._string_lengths, self._formats)
        part = self._sheet_parts[name]
        self._parse_part(part, scanner.start_element, scanner.end_element, scanner.append_text)
        self._cell_count += scanner.bottom * scanner.right
        self._character_count += scanner.character_count
        limits.check_size(self._cell_count, limits.MAX_WORKBOOK_CELLS, "cells in its sheets")
        limits.check_size(self._character_count, limits.MAX_WORKBOOK_BYTES, "characters of text")
        # Libraries that cannot evaluate formulas store 0 for each and request a recalculation.
        if self._needs_recalculation and not scanner.has_formula_results:
            scanner.metadata.uncalculated += scanner.zero_formulas
        return scanner.metadata

    def _parse_part(
        self,
        part: str,
        on_start: Callable[[str, Attributes], object],
        on_end: Callable[[str], object] = str,
        on_text: Callable[[str], object] = str,
    ) -> None:
        depth = 0

        def start_element(tag: str, attributes: Attributes) -> None:
            nonlocal depth
            if (depth := depth + 1) > _MAX_DEPTH:
                raise ValueError("its XML is nested too deeply")
            on_start(tag.rpartition(":")[2], attributes)

        def end_element(tag: str) -> None:
            nonlocal depth
            depth -= 1
            on_end(tag.rpartition(":")[2])

        def reject_doctype(*_: object) -> None:
            raise ValueError("its XML declares a document type")

        if part in self._parts:
            parser = expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
            parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = on_text, reject_doctype
            with self._archive.open(self._parts[part]) as file:
                while block := file.read(2**22):
                    parser.Parse(block)
            parser.Parse(b"", True)

    def _find_elements(self, part: str, name: str) -> list[Attributes]:
        elements: list[Attributes] = []
        self._parse_part(part, lambda tag, attrs: elements.append(attrs) if tag == name else None)
        return elements

    def _measure_shared_strings(self) -> list[int]:
        lengths = [0]

        def add_length(text: str) -> None:
            lengths[-1] += len(text)

        def start_element(tag: str, _: Attributes) -> None:
            if tag == "si":
                lengths.append(0)
                limits.check_size(len(lengths), limits.MAX_WORKBOOK_CELLS, "shared strings")

        self._parse_part("xl/sharedstrings.xml", start_element, on_text=add_length)
        return lengths[1:]

    def _read_number_formats(self) -> dict[str, str]:
        """Return the custom format codes by cell style index."""
        codes: dict[str, str] = {}
        styles: list[str] = []

        def start_element(tag: str, attributes: Attributes) -> None:
            if tag == "numFmt":
                codes.setdefault(attributes["numFmtId"], attributes["formatCode"])
            elif tag == "cellXfs":
                styles.clear()
            elif tag == "xf":
                styles.append(codes.get(attributes.get("numFmtId", ""), ""))

        self._parse_part("xl/styles.xml", start_element)
        return {str(index): code for index, code in enumerate(styles) if code}


def _is_true(attributes: Attributes, name: str) -> bool:
    return attributes.get(name) in ("1", "true")


class _SheetScanner:
    """The XML event handlers for one worksheet."""

    def __init__(self, string_lengths: list[int], formats: dict[str, str]) -> None:
        self.metadata = SheetMetadata()
        self.zero_formulas: list[tuple[int, int]] = []
        self.has_formula_results = False
        self.character_count = self.bottom = self.right = self._row = self._column = 0
        self._string_lengths = string_lengths
        self._paddings = {s: len(c) for s, c in formats.items() if re.fullmatch("0{2,30}", c)}
        self._currencies = {s: m[0] for s, c in formats.items() if (m := _CURRENCY.search(c))}
        self._cell: Attributes = {}
        self._children: dict[str, str] = {}  # the text of the current cell's children, by tag
        self._tag = ""
        self._column_numbers: dict[str, int] = {}

    def start_element(self, tag: str, attributes: Attributes) -> None:
        self._tag = tag
        if tag == "c":
            self._cell, self._children = attributes, {}
            self._column += 1
            if reference := attributes.get("r"):
                letters = reference.rstrip("0123456789")
                if letters not in self._column_numbers:
                    self._column_numbers[letters] = parse_column(letters[:8])
                self._column = self._column_numbers[letters]
                self._row = int(reference[len(letters) :])
        elif tag in ("v", "f", "is"):
            self._children[tag] = ""
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
            if _is_true(attributes, "hidden"):
                self.metadata.hidden_rows.append(self._row)
        elif tag == "col" and _is_true(attributes, "hidden"):
            last = min(int(attributes["max"]), limits.MAX_COLUMNS)
            self.metadata.hidden_columns.update(range(max(int(attributes["min"]), 1), last + 1))

    def append_text(self, text: str) -> None:
        if self._tag in ("v", "f") and len(self._children[self._tag]) < 1000:
            self._children[self._tag] += text

    def end_element(self, tag: str) -> None:
        self._tag = ""
        if tag != "c" or not self._children:
            return
        position = self._row, self._column
        value, cell_type = self._children.get("v"), self._cell.get("t")
        if self._row > self.bottom or self._column > self.right:
            self.bottom, self.right = max(self.bottom, self._row), max(self.right, self._column)
            max_cells, max_columns = limits.MAX_WORKBOOK_CELLS, limits.MAX_COLUMNS
            if self.bottom * self.right > max_cells or self.right > max_columns:
                raise TableError(
                    f"The sheet extends to cell {self._cell.get('r', position)}, beyond the limit "
                    f"of {max_cells:,} cells and {max_columns:,} columns. Delete stray cells, or "
                    "save the table as CSV."
                )
        if cell_type == "s" and value:
            self.character_count += self._string_lengths[int(value)]
        if digit_count := self._paddings.get(self._cell.get("s", "")):
            self.metadata.zero_padded[position] = digit_count
        if currency := self._currencies.get(self._cell.get("s", "")):
            by_currency = self.metadata.currencies.setdefault(self._column, {})
            by_currency.setdefault(currency, []).append(self._row)
        if (formula := self._children.get("f")) is None:
            return
        if (match := _AGGREGATE.fullmatch(formula)) and parse_column(match[1]) == self._column:
            self.metadata.aggregate_rows.append(self._row)
        if value is None or (not value and cell_type != "str"):
            self.metadata.uncalculated.append(position)
        elif value == "0":
            self.zero_formulas.append(position)
        else:
            self.has_formula_results = True
