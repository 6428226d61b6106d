"""Distinguishes header rows from titles, comments and records, and derives column names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from handrail.analysis.tables.diagnostics import Diagnostics, format_list, quote_text
from handrail.analysis.tables.grid import Grid, Indexes, MultipleTablesError, find_first_rows
from handrail.analysis.tables.inference.cell_kinds import (
    Kind,
    classify_cell,
    classify_columns,
    is_value,
)
from handrail.analysis.tables.inference.numbers import CURRENCY, MEASURE
from handrail.analysis.tables.options import TableError

Row = list[str]
_COMMENT = re.compile(r"(#+|\*+|//) ?[^\W\d]|```|.*:$|\(\d+ rows?\b")
_METADATA = re.compile(
    r"(report|export(ed)?|generated|created|printed|prepared|updated|downloaded|sources?|notes?|"
    r"period|filters?|title|author|page|end of|quelle|stand)\b",
    re.I,
)
_YEAR = re.compile(r"(19|20)\d\d")
_SAMPLE_ROWS = 300
# How many rows are searched for a better header, and sampled below a candidate.
_LOOKAHEAD = 40
_UNIT = re.compile(
    rf"\(.*\)|\[.*\]|(?:in )?[kKmM]? ?(?:{CURRENCY}|{MEASURE}|[-gmst#]|units)[kKmM]?"
)


@dataclass
class Header:
    """A table's column `names`, and the majority `kinds` of the cells below them."""

    rows: list[int]  # grid indexes; empty if the file has no header
    names: list[str]
    cells: Row  # the last row of names, unmodified
    kinds: list[Kind]


def find_header(
    grid: Grid, header_row: int | None, is_cropped: bool, diagnostics: Diagnostics
) -> Header:
    """Return the header of `grid`: at line `header_row`, at the top if `is_cropped`, or detected.

    Notes go to `diagnostics`. Raises TableError if the header is missing or ambiguous.
    """
    is_filled, width = grid.filled_counts > 0, len(grid.columns)
    if not is_filled.any():
        raise TableError("The table is empty.")
    # `first`, `top` and `last` index `rows`, a sample of non-empty rows at grid `indexes`.
    first = int(is_filled[: np.searchsorted(grid.lines, header_row or 0)].sum())
    indexes = find_first_rows(is_filled, first + _SAMPLE_ROWS)
    if header_row and header_row not in grid.lines[indexes[first : first + 1]]:
        raise TableError(f"--header-row names {grid.unit} {header_row}, which is empty.")
    rows = grid.get_rows(indexes)
    if header_row == 0:
        return Header([], [""] * width, [""] * width, classify_columns(rows, width))
    if is_detected := header_row is None and not is_cropped:
        first = _find_first_header_row(grid, indexes, rows)
    top = last = first
    names = _expand_merges(grid, indexes[first], rows[first])
    annotation_count = _count_annotation_rows(rows[first + 1 : first + 3])
    while last + 2 < len(rows) and last - first < 2 and indexes[last + 1] == indexes[last] + 1:
        if annotation_count or (row := rows[last + 1]) == names or not _has_only_periods(row):
            break
        kinds = classify_columns(rows[last + 2 :][:_LOOKAHEAD], width)
        if not _is_header_continuation(grid, indexes[last], names, row, kinds):
            break
        if not grid.sheet.merges and _may_be_record(names, row, kinds):
            if header_row:
                break
            upper, lower = grid.lines[indexes[last : last + 2]]
            raise TableError(
                f"Cannot determine whether {grid.unit} {lower} is a header or a record. If a "
                f"header, use --header-row {lower}. If a record, use --header-row {upper}."
            )
        last += 1
        if is_detected and not _is_unit_row(row) and _is_wide_title(grid, names, indexes[last:]):
            top, first, names = last, last, row
        else:
            names = _append_header_row(grid, indexes[last], names, row, diagnostics)
    if header_row is None and last == first:
        _check_header_values(grid.format_line(indexes[first]), rows[first:], diagnostics)
    while header_row is None and top > max(first - 2, 0) and indexes[top - 1] == indexes[top] - 1:
        groups = _expand_merges(grid, indexes[top - 1], rows[top - 1])
        is_title = _is_wide_title(grid, groups, indexes[last:])
        if is_title or not _is_group_row(groups, names, rows[top - 1]):
            break
        names, top = _join_names(groups, names, diagnostics), top - 1
    cells = rows[last]
    if annotation_count:
        location = grid.format_lines(indexes[last + 1 :][:annotation_count])
        diagnostics.add_note(f"Left out {location}, below the header.")
    elif last > top and _has_index_name_row(rows[top], rows[last + 1 :]):
        last += 1
        names = [index_name or name for index_name, name in zip(rows[last], names, strict=True)]
    if last > top:
        diagnostics.add_note(f"The header spans {grid.format_lines(indexes[top : last + 1])}.")
    if top:
        location, titles = grid.format_lines(indexes[:top]), format_rows(rows[:top], 4)
        diagnostics.add_note(f"Left out {location}, above the header: {titles}.")
    end = last + annotation_count + 1
    return Header(indexes[top:end].tolist(), names, cells, classify_columns(rows[end:], width))


def _find_first_header_row(grid: Grid, indexes: Indexes, rows: list[Row]) -> int:
    """Return the index of the first wide row in `rows`, unless a better header follows it."""
    counts = [count_filled(row) for row in rows]
    # The second largest, so that one outlier does not make every other row a title.
    width = max(counts) if len(rows) < 3 else sorted(counts)[-2]
    if width == 1 and counts[0] == 1:
        return _find_single_column_header(indexes, rows)
    start = next(index for index, count in enumerate(counts) if count * 2 > width)
    if start == 1 and width == 2 and not rows[0][0] and any(map(is_value, rows[1])):
        return 0  # one named column next to an index, as pandas saves a Series
    candidates = range(start + 1, min(start + _LOOKAHEAD, len(rows) - 1))
    first = next((i for i in candidates if _is_better_header(indexes, rows, start, i)), start)
    if _is_table(rows[:first]):
        blocks = indexes[:first], np.flatnonzero(grid.filled_counts)[first:]
        raise MultipleTablesError([grid.format_range(block) for block in blocks])
    return first


def _is_better_header(indexes: Indexes, rows: list[Row], start: int, index: int) -> bool:
    row, above = rows[index], rows[start:index]
    if not _has_only_periods(row) or count_filled(row) < 2:
        return False
    is_wider = count_filled(row) > max(map(count_filled, above))
    follows_gap = indexes[index] > indexes[index - 1] + 1
    follows_comments, has_metadata = all(map(is_comment, above)), any(map(is_metadata, above))
    if not (is_wider or follows_gap or follows_comments) or _is_table(above):
        return False
    kinds = classify_columns(rows[index + 1 : index + _LOOKAHEAD], len(row))
    if not has_type_mismatch(row, kinds):
        is_separated = follows_gap or follows_comments or (has_metadata and len(above) > 1)
        return is_wider and is_separated and _can_be_header(row, kinds)
    if follows_comments or (has_metadata and (is_wider or len(above) > 1)):
        return True
    # A record with one word instead of a number is indistinguishable from a header.
    has_names = len({*_select_typed_cells(row, kinds)}) > 1
    if not is_wider:
        return has_names and len(above) == 1
    current = above[0]
    lacks_name = count_filled(current) == count_filled(row) - 1 and not (current[0] and current[-1])
    return has_names or follows_gap or not (lacks_name and has_type_mismatch(current, kinds))


def _find_single_column_header(indexes: Indexes, rows: list[Row]) -> int:
    """Return the index of the last word before a column of values if a gap precedes it, else 0."""
    start = next((index for index, row in enumerate(rows) if any(map(is_value, row))), 0)
    follows_gap = start > 1 and indexes[start - 1] > indexes[start - 2] + 1
    is_typed = start > 1 and all(classify_cell("".join(row)) != "word" for row in rows[start:])
    return start - 1 if follows_gap and is_typed and len(rows) > 2 * start - 2 else 0


def _count_annotation_rows(rows: list[Row]) -> int:
    """Count an SQL client's row of dashes, or a survey export's question and ID rows."""
    lines = [" ".join(row).strip() for row in rows]
    if lines and re.fullmatch(r"[-=:+ ]*", lines[0]) and re.search("---|===", lines[0]):
        return 1
    return 2 if len(lines) == 2 and lines[1].startswith('{"ImportId":') else 0


def _check_header_values(location: str, rows: list[Row], diagnostics: Diagnostics) -> None:
    """Raise TableError if the numbers or dates in the first of `rows` cannot be column names."""
    header, *records = rows
    if value := next(filter(is_value, header), None):
        if not _can_be_header(header, classify_columns(records, len(header))):
            raise TableError(
                f"Found no header: {location} looks like data, as it contains {quote_text(value)}. "
                "Specify the header with --header-row N, or use --header-row 0 if there is none."
            )
        diagnostics.add_note(f"Used {location} as the header, although it has {quote_text(value)}.")


def _expand_merges(grid: Grid, index: int, row: Row) -> Row:
    """Return `row` with the text of each merged cell copied to all of its columns."""
    row = list(row)
    for merge in grid.sheet.merges:
        if merge.top == grid.lines[index] and 0 <= (left := merge.left - grid.left) < len(row):
            right = min(merge.right - grid.left + 1, len(row))
            row[left:right] = [row[left]] * (right - left)
    return row


def _is_header_continuation(
    grid: Grid, index: int, names: Row, row: Row, kinds: list[Kind]
) -> bool:
    if _is_unit_row(row):
        return has_type_mismatch(row, kinds)
    line = grid.lines[index]
    merges = [merge for merge in grid.sheet.merges if merge.top <= line <= merge.bottom]
    if any(merge.bottom > line for merge in merges):
        return True
    cells = [cell for cell in _select_typed_cells(row, kinds) if classify_cell(cell) != "absent"]
    if len(cells) < 2:
        return False
    if not has_type_mismatch(row, kinds):
        return bool(merges) and "date" not in kinds and not row[0]
    # A row with "tbd" twice, or with a date, is a record.
    are_names = len({*cells}) > 1 and not any(map(is_value, row))
    return bool(merges) or _has_unnamed_cell(row, names) or are_names


def _may_be_record(names: Row, row: Row, kinds: list[Kind]) -> bool:
    """Below complete `names`, "Ann, sick, absent" is indistinguishable from "name, units, net"."""
    are_distinct = _are_distinct(names) and _are_distinct(row)
    has_label = count_filled(row) > len(_select_typed_cells(row, kinds)) == 2
    return are_distinct and has_label and not (_has_unnamed_cell(row, names) or _is_unit_row(row))


def _has_unnamed_cell(row: Row, names: Row) -> bool:
    return any(cell and not name for cell, name in zip(row, names, strict=True))


def _is_unit_row(row: Row) -> bool:
    return all(_UNIT.fullmatch(cell) for cell in row if cell)


def _are_distinct(names: Row) -> bool:
    return len({*names} - {""}) == count_filled(names)


def _has_index_name_row(top: Row, rows: list[Row]) -> bool:
    """Detect the row of index names that pandas writes below a multi-row header."""
    if len(rows) < 2:
        return False
    width = count_filled(rows[0])
    are_words = all(classify_cell(cell) == "word" for cell in rows[0][:width])
    return are_words and not any(top[:width]) and all(count_filled(r) > width for r in rows[1:])


def _append_header_row(
    grid: Grid, index: int, names: Row, row: Row, diagnostics: Diagnostics
) -> Row:
    if _is_unit_row(row) and _are_distinct(names):
        pairs = zip(names, row, strict=True)
        units = (f"{quote_text(name)} in {unit}" for name, unit in pairs if unit.strip("-"))
        diagnostics.add_note(f"Read {grid.format_line(index)} as units: {format_list(units)}.")
        return names
    return _join_names(names, _expand_merges(grid, index, row), diagnostics)


def _is_wide_title(grid: Grid, row: Row, table_rows: Indexes) -> bool:
    """Return whether `row` has a cell beyond the last field of the first two CSV `table_rows`."""
    if grid.field_counts is None or len(table_rows) < 2:
        return False
    header_width, record_width = grid.field_counts[table_rows[:2]]
    return header_width == record_width and any(row[max(header_width - grid.left + 1, 0) :])


def _is_group_row(groups: Row, names: Row, raw_row: Row) -> bool:
    """Return whether `groups` disambiguates or completes `names`, or is merged across some."""
    labels = {*groups} - {""}
    leftmost = next(group for group, name in zip(groups, names, strict=True) if group or name)
    is_title = labels == {leftmost}
    if is_title or is_comment(groups):
        return False
    adds_name = _has_unnamed_cell(groups, names) and len(labels) > 1
    return groups != raw_row or not _are_distinct(names) or adds_name


def _join_names(groups: Row, names: Row, diagnostics: Diagnostics) -> Row:
    """Prefix `names` with their `groups`, unless they are unique without them."""
    pairs, previous = [], ""
    is_expanded = not _are_distinct(groups)
    for cell, name in zip(groups, names, strict=True):
        # Without merged cells, a group extends to the right until the next group.
        group = cell or (previous if name and not is_expanded else "")
        previous = group if name else ""
        pairs.append((group if group != name else "", name))
    short_names = [name or group for group, name in pairs]
    if _are_distinct(short_names) and not _are_distinct([group for group, _ in pairs]):
        grouped = (f"{quote_text(n)} under {quote_text(g)}" for g, n in pairs if g and n)
        diagnostics.add_note(f"The header groups its names: {format_list(grouped, 12)}.")
        return short_names
    return [" ".join(pair).strip() for pair in pairs]


def count_filled(row: Row) -> int:
    """Return the number of non-empty cells in `row`."""
    return len(row) - row.count("")


def format_rows(rows: list[Row], max_count: int) -> str:
    """Return the text of the first `max_count` of `rows`, for a note."""
    return format_list((quote_text(" ".join(filter(None, row))) for row in rows), max_count)


def _select_typed_cells(row: Row, kinds: Sequence[Kind]) -> Row:
    """Return the non-empty cells of `row` in the columns whose `kinds` are number or date."""
    return [c for c, kind in zip(row, kinds, strict=True) if c and kind in ("number", "date")]


def is_comment(row: Row) -> bool:
    """Return whether `row` starts with a comment marker, or with a label and a colon."""
    return bool(_COMMENT.match(next(filter(None, row))))


def is_metadata(row: Row) -> bool:
    """Return whether `row` may describe the file, as an export date does."""
    return is_comment(row) or bool(_METADATA.match(next(filter(None, row))))


def _is_table(rows: list[Row]) -> bool:
    """Return whether `rows` contain a header above a column of numbers or dates."""
    wide = [row for row in rows if count_filled(row) > 1 and not is_comment(row)]
    wide[1:] = [row for row in wide[1:] if not is_metadata(row)]
    return len(wide) > 2 and any(
        classify_cell(name) == "word" and {*map(classify_cell, cells)} in ({"number"}, {"date"})
        for name, *cells in zip(*wide, strict=True)
    )


def _has_only_periods(row: Row) -> bool:
    """Return whether every number or date in `row` is a year or a date."""
    return all(_YEAR.fullmatch(cell) for cell in row if classify_cell(cell) == "number")


def _can_be_header(row: Row, kinds: Sequence[Kind]) -> bool:
    """Return whether `row` can name columns of `kinds`: with words, periods or a sequence."""
    values = [(cell, kind) for cell, kind in zip(row, kinds, strict=True) if is_value(cell)]
    if not values or has_type_mismatch(row, kinds):
        return True
    cells = [cell for cell, _ in values]
    if any(kind == "date" for _, kind in values):
        return False
    if all(classify_cell(cell) == "date" for cell in cells):
        return True
    if not all(cell.isascii() and cell.isdigit() for cell in cells):
        return False
    steps = set(np.diff([float(cell) for cell in cells]).tolist())
    if all(map(_YEAR.fullmatch, cells)):
        return len(cells) > 1 and (min(steps) > 0 or max(steps) < 0)
    return steps == {1} and (cells[0] == "0" or (cells[0] == "1" and len(cells) > 3))


def has_type_mismatch(row: Row, kinds: Sequence[Kind]) -> bool:
    """Return whether `row` has mostly words in the columns whose `kinds` are number or date."""
    word_count = sum(classify_cell(cell) == "word" for cell in _select_typed_cells(row, kinds))
    values = [c for c, k in zip(row, kinds, strict=True) if is_value(c) and classify_cell(c) == k]
    return word_count > 0 and (all(map(_YEAR.fullmatch, values)) or word_count > len(values))
