"""Options that resolve ambiguities in a file. Reports store them, so each is a JSON scalar."""

import codecs
import re
from dataclasses import dataclass
from typing import NamedTuple

from handrail.errors import HandrailError

DATE_ORDERS = ("dmy", "mdy", "ymd")
_CHOICES = {
    "decimal_mark": (".", ","),
    "date_order": DATE_ORDERS,
    "totals": ("keep", "drop"),
    "hidden_rows": ("keep", "drop"),
}
_RANGE = re.compile(r"(?:(.+)!)?([A-Z]{1,3})([1-9]\d{0,9}):([A-Z]{1,3})([1-9]\d{0,9})?", re.I)
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class TableError(HandrailError):
    """A file is malformed, ambiguous or too large to be read as a table."""


class CellRange(NamedTuple):
    """Inclusive 1-based bounds. `scope` is a casefolded file or sheet name, or None for all."""

    scope: str | None
    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class ReadOptions:
    """One field per reading option of `handrail data`. Raises TableError for an invalid value."""

    sheet: str | None = None
    range: str | None = None
    header_row: int | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal_mark: str | None = None
    date_order: str | None = None
    text_columns: str | None = None
    totals: str | None = None
    missing: str | None = None
    hidden_rows: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                expected = " or ".join(map(repr, choices))
                raise TableError(f"--{name.replace('_', '-')} must be {expected}, not {value!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise TableError(f"--header-row {self.header_row} must be 1 or more, or 0 for none.")
        if self.delimiter is not None and not re.fullmatch(r"[\t\x01\x1f -!#-~]", self.delimiter):
            expected = "one ASCII character, `tab` or `space`"
            raise TableError(f"--separator must be {expected}, not {self.separator!r}.")
        if self.encoding is not None:
            try:
                "a".encode(codecs.lookup(self.encoding).name)
            except (LookupError, ValueError):
                raise TableError(f"--encoding {self.encoding!r} is not a known encoding.") from None
        self.parse_range()

    @property
    def delimiter(self) -> str | None:
        """The character that `separator` names."""
        return _NAMED_SEPARATORS.get(self.separator or "", self.separator)

    def parse_range(self) -> CellRange | None:
        """Return the bounds of `range`, or None if it is unset. Raises TableError if malformed."""
        if self.range is None:
            return None
        if match := _RANGE.fullmatch(self.range.strip().replace("$", "")):
            scope, left, top, right, bottom = match.groups()
            corners = parse_column(left), int(top), parse_column(right), int(bottom or 10**10)
            bounds = CellRange(scope and scope.strip("'").casefold(), *corners)
            if bounds.left <= bounds.right and bounds.top <= bounds.bottom:
                return bounds
        raise TableError(f"--range {self.range!r} must look like A3:F90, A3:F or Sheet1!A3:F90.")

    def is_text_column(self, name: str) -> bool:
        """Return whether `text_columns` lists `name`, ignoring case."""
        return name.casefold() in map(str.casefold, parse_list(self.text_columns))


def parse_list(option: str | None) -> list[str]:
    """Split `option` at commas. An item that contains a comma must be in double quotes."""
    items = re.findall(r'\s*"([^"]*)"\s*|([^,]+)', option or "")
    return [item for quoted, unquoted in items if (item := (quoted or unquoted).strip())]


def parse_column(letters: str) -> int:
    """Convert spreadsheet column `letters` to a 1-based number: AA is 27."""
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - 64
    return number


def format_column(number: int) -> str:
    """Convert a 1-based column `number` to spreadsheet letters: 27 is AA."""
    quotient, remainder = divmod(number - 1, 26)
    return (format_column(quotient) if quotient else "") + chr(65 + remainder)
