"""Decodes text files and parses delimited text into a grid.

Python's strict parser defines the result. Arrow's is much faster but accepts malformed quotes, so
it parses only the blocks on which the two cannot differ.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from handrail.analysis.tables import limits
from handrail.analysis.tables.diagnostics import Diagnostics, quote_text
from handrail.analysis.tables.grid import (
    CellNormalizer,
    Grid,
    Indexes,
    StringArray,
    contains_pattern,
    to_string_array,
)
from handrail.analysis.tables.inference.numbers import parse_number
from handrail.analysis.tables.options import TableError

BLOCK_BYTES = 2**21
_SEPARATORS = "\t;|,"
_BATCH_CELLS = 500_000
_SAMPLE_BYTES = 2**18
_SEPARATOR_DIRECTIVE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?=[\r\n])', re.I)
_QUOTED, _QUOTED_SINGLE_LINE = ' *"([^"]|"")*"', r'"([^"\r\n]|"")*"'
_ENCODING_HINT = "Specify --encoding, such as cp1252 (Western Excel), cp1250 or cp1251."
_COMMON_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_RARE_ENCODINGS = ("cp1250", "cp1251", "cp1254", "cp932", "gb18030", "mac-roman")
# A few accents in a long file give near-equal confidences. This favours the common encodings.
_CONFIDENCE_BONUS: dict[str | None, float] = dict.fromkeys(_COMMON_ENCODINGS, 0.005)


class _Batch(NamedTuple):
    columns: list[StringArray]
    field_counts: Indexes  # of each row
    line_counts: Indexes  # of each row; above 1 if a field contains a line break


def convert_to_utf8(data: bytes, encoding: str | None, diagnostics: Diagnostics) -> bytes:
    """Transcode `data` from `encoding` or detect it, with `diagnostics`. May raise TableError."""
    if encoding is None and data.isascii() and b"\0" not in data[:4]:
        return data
    codec = encoding or _detect_encoding(data)
    try:
        text = data.decode(codec).removeprefix("\ufeff")
        utf8 = text.encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise TableError(f"Line {line} is not valid {codec}. {_ENCODING_HINT}") from None
    if not (encoding or codec.startswith("utf")) and (match := re.search(r"[^\x00-\x7f]", text)):
        before = re.split(r"[\r\n\t,;|]", text[max(match.start() - 20, 0) : match.start()])[-1]
        after = re.split(r"[\r\n\t,;|]", text[match.start() : match.end() + 20])[0]
        example = quote_text(before + after)
        diagnostics.add_note(f"Decoded as {codec}, as in {example}. If wrong, use --encoding.")
    return utf8


def _detect_encoding(data: bytes) -> str:
    import chardet

    results = chardet.detect_all(
        data,
        max_bytes=len(data),
        include_encodings=_COMMON_ENCODINGS + _RARE_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )
    best = max(results, key=lambda r: r["confidence"] + _CONFIDENCE_BONUS.get(r["encoding"], 0))
    if not (codec := best["encoding"]):
        raise TableError(f"The file is not text, a workbook or Parquet. If text: {_ENCODING_HINT}")
    is_uncertain = codec not in _COMMON_ENCODINGS and best["confidence"] < chardet.MINIMUM_THRESHOLD
    if is_uncertain and data.decode(codec, "replace") != data.decode("cp1252", "replace"):
        raise TableError(f"The file is not UTF-8 and its encoding is ambiguous. {_ENCODING_HINT}")
    return codec


def read_grid(data: bytes, separator: str | None, diagnostics: Diagnostics) -> Grid:
    """Parse UTF-8 `data` by `separator` or detect it, with `diagnostics`. May raise TableError."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL_CHARACTERS))
    if directive := _SEPARATOR_DIRECTIVE.match(data):
        separator, data = separator or directive[1].decode(), data[directive.end() :]
    if b"\r\r\n" in data[:_SAMPLE_BYTES]:  # written on Windows with newlines translated twice
        data = data.replace(b"\r\r\n", b"\r\n")
    separator = separator or _detect_separator(data)
    normalizer = CellNormalizer()
    batches: list[_Batch] = []
    row_count = width = 0
    for batch in _parse_batches(data, separator):
        row_count, width = row_count + len(batch.field_counts), max(width, len(batch.columns))
        limits.check_shape(row_count, width)
        batches.append(batch._replace(columns=[*map(normalizer.normalize_column, batch.columns)]))
    if not batches:
        raise TableError("The file is empty.")
    normalizer.report_changes(diagnostics)
    line_counts = np.concatenate([[1], *(batch.line_counts for batch in batches)], dtype=np.int32)
    return Grid(
        [_concatenate_column(batches, index) for index in range(width)],
        lines=np.cumsum(line_counts, out=line_counts)[:-1],
        separator=separator,
        field_counts=np.concatenate([batch.field_counts for batch in batches], dtype=np.int16),
    )


def _concatenate_column(batches: list[_Batch], index: int) -> StringArray:
    chunks: list[Any] = []
    for columns, field_counts, _ in batches:
        has_column = index < len(columns)
        chunks += columns[index].chunks if has_column else [pa.repeat("", len(field_counts))]
    return pa.chunked_array(chunks, pa.string())


def _detect_separator(data: bytes) -> str:
    """Return the separator that splits the most lines into the same number of fields."""
    sample = data[:_SAMPLE_BYTES].decode(errors="ignore")
    first, *rest = sample.strip().splitlines()[:300] or [""]
    if rest and not set(first) & set(_SEPARATORS) and all(map(parse_number, filter(None, rest))):
        return ";" if any("," in line for line in rest) else ","  # a single numeric column
    scores = {}
    for separator in _SEPARATORS:
        file = io.StringIO(sample, newline="")
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        rows = [row for row in islice(reader, 300) if "".join(row).strip()]
        if split_rows := [row for row in rows if len(row) > 1]:
            ((width, count),) = Counter(map(len, split_rows)).most_common(1)
            header = next(row for row in split_rows if len(row) == width)
            # Decimal commas split every line except the header.
            has_names = any(cell.strip() and not parse_number(cell.strip()) for cell in header)
            stray_quotes = sum('"' in cell for row in split_rows for cell in row)
            if count * 2 > len(rows) or (count * 4 >= len(rows) and count > 1) or separator == ",":
                scores[separator] = (has_names, count, -stray_quotes)
    # If every separator gives ragged rows, the first line's gives the most useful error.
    first_line = sample.lstrip().partition("\n")[0]
    fallback = "," if "," in sample else next((s for s in _SEPARATORS if s in first_line), ",")
    return max(scores, key=scores.__getitem__, default=fallback)


def _parse_batches(data: bytes, separator: str) -> Iterator[_Batch]:
    if len(data) <= BLOCK_BYTES or separator == " ":
        yield from _parse_with_stdlib(data, separator, 0)
        return
    offsets = [0]
    while offsets[-1] < len(data):
        # Titles and totals need the slow parser, so the first and last blocks are small.
        size = BLOCK_BYTES if 0 < offsets[-1] < len(data) - 2 * BLOCK_BYTES else BLOCK_BYTES // 8
        offsets.append(data.find(b"\n", offsets[-1] + size) + 1 or len(data))
    line = 0
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        blocks = list(pairwise(offsets))
        results = pool.map(lambda block: _parse_with_arrow(data[slice(*block)], separator), blocks)
        try:
            for (start, end), fast in zip(blocks, results, strict=True):
                # A quoted line break may span blocks. If so, parse the remainder as one block.
                if fast is None and not _matches_quoting(data[start:end], separator, _QUOTED):
                    yield from _parse_with_stdlib(data[start:], separator, line)
                    return
                batches = [fast] if fast else _parse_with_stdlib(data[start:end], separator, line)
                for batch in batches:
                    line += int(batch.line_counts.sum())
                    yield batch
        finally:
            pool.shutdown(cancel_futures=True)


def _matches_quoting(data: bytes, separator: str, quoted_field: str) -> bool:
    """Return whether every field of `data` is unquoted or matches the regex `quoted_field`."""
    terminators = f"\\x{ord(separator):02x}\\r\\n"
    field = f'({quoted_field}| *([^" {terminators}][^{terminators}]*)?)'
    return b'"' not in data or contains_pattern(data, rf"\A{field}([{terminators}]{field})*\z")


def _parse_with_arrow(block: bytes, separator: str) -> _Batch | None:
    """Return None if `block` needs the strict parser."""
    if not _matches_quoting(block, separator, _QUOTED_SINGLE_LINE):
        return None
    first_line = block[: block.find(b"\n") + 1 or None]
    separator_count = first_line.count(separator.encode())
    if not first_line.strip() or separator_count > limits.MAX_COLUMNS:
        return None
    column_types = {f"f{index}": pa.string() for index in range(separator_count + 1)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, autogenerate_column_names=True
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=column_types),
        )
    except pa.ArrowInvalid:
        return None
    limits.check_size(table.num_columns, limits.MAX_COLUMNS, "columns")
    if len(block) > limits.MAX_CELL_CHARACTERS and _has_long_line(block):
        return None
    field_counts, line_counts = (np.broadcast_to(n, table.num_rows) for n in (table.num_columns, 1))
    return _Batch(table.columns, field_counts, line_counts)


def _has_long_line(block: bytes) -> bool:
    step = limits.MAX_CELL_CHARACTERS // 2
    return any(block.find(b"\n", i, i + step) < 0 for i in range(0, len(block) - step, step))


def _parse_with_stdlib(data: bytes, separator: str, line_offset: int) -> Iterator[_Batch]:
    lines = _iter_lines(data, separator)
    reader = csv.reader(lines, strict=True, delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    line_counts: list[int] = []
    lines_read = width = 0
    try:
        for row in reader:
            rows.append(row)
            line_counts.append(reader.line_num - lines_read)
            lines_read = reader.line_num
            if len(row) > width:
                width = len(row)
                limits.check_size(width, limits.MAX_COLUMNS, "columns")
            if len(rows) * (width + 1) >= _BATCH_CELLS:
                yield _build_batch(rows, line_counts)
                rows, line_counts = [], []
    except csv.Error as error:
        if "limit" in str(error):  # csv.Error has no subclass or code for an oversized field
            max_length = limits.MAX_CELL_CHARACTERS
            limits.check_size(max_length + 1, max_length, "characters in a cell")
        raise TableError(
            f"A field on line {line_offset + lines_read + 1} opens with a quote but does not end "
            'with one. Double each quote inside a quoted field: "a ""b"" c". Or try another '
            "--separator."
        ) from None
    if rows:
        yield _build_batch(rows, line_counts)


def _iter_lines(data: bytes, separator: str) -> Iterable[str]:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    if b'" ' not in data or separator == " ":
        return lines
    # The strict parser rejects spaces after a closing quote, which column-aligned files have.
    escaped = re.escape(separator)
    padded = re.compile(rf'((?:^|(?<={escaped})) *"(?>(?:[^"]++|"")*)") *(?={escaped}|[\r\n]|$)')
    return (padded.sub(r"\1", line) if '" ' in line else line for line in lines)


def _build_batch(rows: list[list[str]], line_counts: list[int]) -> _Batch:
    columns = [to_string_array(cells) for cells in zip_longest(*rows, fillvalue="")]
    return _Batch(columns, np.fromiter(map(len, rows), np.int64), np.array(line_counts, np.int64))
