"""Separates a grid's data rows from its titles, headings, totals, footnotes and hidden rows."""

import re
from dataclasses import replace

import numpy as np

from handrail.analysis.tables.diagnostics import Diagnostics, format_count, format_list, quote_text
from handrail.analysis.tables.grid import (
    Grid,
    Indexes,
    Mask,
    MultipleTablesError,
    TextColumn,
    find_first_rows,
    find_last_rows,
    mask_equal,
    select_cells,
    to_string_array,
)
from handrail.analysis.tables.inference.cell_kinds import (
    UNCALCULATED,
    classify_cell,
    classify_columns,
    is_value,
)
from handrail.analysis.tables.layout.header import (
    Header,
    count_filled,
    find_header,
    format_rows,
    has_type_mismatch,
    is_comment,
    is_metadata,
)
from handrail.analysis.tables.layout.totals import drop_totals, mask_total_labels
from handrail.analysis.tables.names import normalize_column_names
from handrail.analysis.tables.options import ReadOptions, TableError, format_column

# A file with more gaps than this is double-spaced, not a stack of tables.
_MAX_GAPS = 2000
_MAX_HEADINGS = 100_000
_MAX_FOOTNOTES = 50
_MAX_TEXT_BLOCKS = 20
_EMAIL_OR_URL = re.compile(r"[^\s@]+@[^\s@.]+\.[^\s@]+|https?://\S+")


def extract_columns(grid: Grid, options: ReadOptions, diagnostics: Diagnostics) -> list[TextColumn]:
    """Return the named data columns of `grid`, and note each excluded row in `diagnostics`.

    Raises TableError if the layout is malformed, or ambiguous and not resolved by `options`.
    """
    if bounds := options.parse_range():
        grid = grid.crop_to_range(bounds)
        diagnostics.add_note(f"Read only the range {options.range}.")
    header = find_header(grid, options.header_row, bool(bounds), diagnostics)
    start = header.rows[-1] + 1 if header.rows else 0
    # The steps below clear the rows that they exclude from this mask, in place.
    is_data = grid.filled_counts > 0
    is_data[:start] = False
    _report_blank_rows(grid, is_data, start, diagnostics)
    has_label = mask_total_labels(grid, is_data)
    if not bounds:
        _reject_stacked_tables(grid, header, is_data, has_label)
    _drop_repeated_headers(grid, header, is_data, diagnostics)
    _drop_footnotes(grid, header, is_data, has_label, diagnostics)
    is_all_text = "word" in header.kinds and not {"number", "date"} & {*header.kinds}
    if is_all_text and header.rows and not bounds:
        if options.header_row is None:
            _reject_record_as_header(grid, header, is_data)
        _flag_second_table(grid, is_data, diagnostics)
    headings = _find_section_headings(grid, header, is_data, has_label)
    is_data[headings] = False
    if not bounds:
        _reject_adjacent_tables(grid, header, is_data)
    drop_totals(grid, is_data, has_label, options.totals, diagnostics)
    _reject_ragged_rows(grid, header, is_data)
    grid = _apply_sheet_features(grid, header, is_data, options, diagnostics)
    return _build_columns(grid, header, is_data, headings, diagnostics)


def _build_columns(
    grid: Grid, header: Header, is_data: Mask, headings: Indexes, diagnostics: Diagnostics
) -> list[TextColumn]:
    rows = np.flatnonzero(is_data)
    is_contiguous = len(rows) and rows[-1] - rows[0] < len(rows)
    lines = grid.lines[rows[0] : rows[-1] + 1] if is_contiguous else grid.lines[rows]
    used = [c for c, name in enumerate(header.names) if name or (grid.filled[c] & is_data).any()]
    raw_names = [header.names[c] for c in used] + ["section"] * bool(len(headings))
    names, columns = normalize_column_names(raw_names, diagnostics), []
    for name, index in zip(names, used, strict=False):
        texts = select_cells(grid.columns[index], rows)
        native = grid.native[index][rows] if grid.native else None
        columns.append(TextColumn(name, texts, lines, grid.unit, native))
    if len(headings):
        titles = to_string_array(["".join(row) for row in grid.get_rows(headings)])
        sections = titles.take(np.searchsorted(headings, rows) - 1)
        columns.append(replace(columns[0], name=names[-1], texts=sections, native=None))
        location, name = grid.format_lines(headings), quote_text(names[-1])
        diagnostics.add_note(f"Moved the headings on {location} to a new column, {name}.")
    return columns


def _report_blank_rows(grid: Grid, is_data: Mask, start: int, diagnostics: Diagnostics) -> None:
    end = len(is_data) - int(is_data[::-1].argmax()) if is_data.any() else start
    if len(blank := start + np.flatnonzero(~is_data[start:end])):
        count = format_count(len(blank), "blank row")
        diagnostics.add_note(f"Left out {count}: {grid.format_lines(blank)}.")


def _reject_stacked_tables(grid: Grid, header: Header, is_data: Mask, has_label: Mask) -> None:
    """Raise if a row of names follows a gap, a title or a total."""
    is_wide = is_data & (grid.filled_counts > 1)
    starts = np.flatnonzero(is_wide[1:] & (~is_wide[:-1] | (has_label[:-1] & ~has_label[1:]))) + 1
    if not is_wide.any() or not 0 < len(starts := starts[starts > is_wide.argmax()]) <= _MAX_GAPS:
        return
    wide, width = np.flatnonzero(is_wide), len(grid.columns)
    kinds = classify_columns(grid.get_rows(wide[wide < starts[0]][:50]), width)
    headers = []
    for start, row in zip(starts, grid.get_rows(starts), strict=True):
        if row == header.cells:
            headers.append(start)
        elif (is_mismatch := has_type_mismatch(row, kinds)) or not any(map(is_value, row)):
            below = grid.get_rows(wide[np.searchsorted(wide, start) + 1 :][:20])
            are_words = {classify_cell(cell) for cell in row if cell} == {"word"}
            is_header = is_mismatch or has_type_mismatch(row, classify_columns(below, width))
            # If all cells are words, only a different set of columns reveals another table.
            has_new_shape = are_words and all(
                [*map(bool, other)] == [*map(bool, row)] != [*map(bool, header.cells)]
                for other in below
            )
            is_footnote = is_metadata(row) and grid.filled_counts[start] == 2 and len(below) < 5
            if below and not is_footnote and (is_header or (has_new_shape and len(below) > 1)):
                headers.append(start)
    if headers:
        rows = np.concatenate([np.array(header.rows, np.int64), wide])
        blocks = np.split(rows, np.searchsorted(rows, headers))
        raise MultipleTablesError([grid.format_range(block) for block in blocks])


def _drop_repeated_headers(
    grid: Grid, header: Header, is_data: Mask, diagnostics: Diagnostics
) -> None:
    if count_filled(header.cells) < 2:  # a single recurring name may be a value
        return
    is_repeat = is_data.copy()
    for column, name in zip(grid.columns, header.cells, strict=True):
        is_repeat &= mask_equal(column, name)
        if not is_repeat.any():
            return
    is_data &= ~is_repeat
    location = grid.format_lines(np.flatnonzero(is_repeat))
    diagnostics.add_note(f"Left out the repeated header on {location}.")


def _drop_footnotes(
    grid: Grid, header: Header, is_data: Mask, has_label: Mask, diagnostics: Diagnostics
) -> None:
    """Exclude trailing rows such as "Source: ...", but not a record with a single value."""
    top, tail = is_data.argmax(), find_last_rows(is_data, _MAX_FOOTNOTES)
    name_count, counts = count_filled(header.names), grid.filled_counts
    first = None
    for index, row in reversed(list(zip(tail.tolist(), grid.get_rows(tail), strict=True))):
        column = next(c for c, cell in enumerate(row) if cell)
        text, is_single = row[column], counts[index] == 1
        is_pair = counts[index] == 2 and (is_comment(row) or (is_metadata(row) and name_count > 2))
        if classify_cell(text) != "word" or not (is_single or (is_pair and not has_label[index])):
            break
        is_separated = index > 0 and (counts[index - 1] == 0 or has_label[index - 1])
        is_short = grid.has_fewer_fields(index, int(top))
        is_mistyped = header.kinds[column] in ("number", "date")
        if is_single and name_count > 1:
            is_footnote = (
                (is_separated and (" " in text or name_count > 2))
                or (is_mistyped and " " in text)
                or (is_metadata(row) and (is_short or is_mistyped or ":" in text))
                or is_comment(row)
            )
        else:
            is_footnote = text == "```" or (is_metadata(row) and (is_separated or is_short))
        if is_footnote and index > top:
            first = index
    if first is not None:
        footnotes = tail[tail >= first]
        is_data[footnotes] = False
        location, texts = grid.format_lines(footnotes), format_rows(grid.get_rows(footnotes), 3)
        diagnostics.add_note(f"Left out {location}, below the table: {texts}.")


def _reject_record_as_header(grid: Grid, header: Header, is_data: Mask) -> None:
    """Raise if a name in an all-text table is an address or recurs in its own column."""
    has_several_names = count_filled(header.cells) > 1  # a single name recurs as a repeated header
    for column, name in zip(grid.columns, header.cells, strict=True):
        is_recurring = name and has_several_names and (is_data & mask_equal(column, name)).any()
        if _EMAIL_OR_URL.fullmatch(name) or is_recurring:
            line = grid.lines[header.rows[-1]]
            raise TableError(
                f"Cannot determine whether {grid.unit} {line} is the header or a record, as "
                f"{quote_text(name)} looks like a value of its column. If it is the header, use "
                f"--header-row {line}. If there is no header, use --header-row 0."
            )


def _flag_second_table(grid: Grid, is_data: Mask, diagnostics: Diagnostics) -> None:
    """Flag a row of an all-text table that follows a gap and whose cells never recur."""
    starts = np.flatnonzero(is_data[1:-1] & is_data[2:] & (grid.filled_counts[:-2] == 0)) + 1
    starts = starts[starts > is_data.argmax()][:_MAX_TEXT_BLOCKS]
    for start, row in zip(starts.tolist(), grid.get_rows(starts), strict=True):
        if all(
            (is_data & mask_equal(column, cell)).sum() == 1 and not _EMAIL_OR_URL.fullmatch(cell)
            for column, cell in zip(grid.columns, row, strict=True)
            if cell
        ):
            text = (
                f"Read {grid.format_line(start)} as a record, but it follows a blank row and may "
                "be the header of a second table. If so, select one table with --range."
            )
            diagnostics.add_warning(None, "second_table", text)
            return


def _find_section_headings(grid: Grid, header: Header, is_data: Mask, has_label: Mask) -> Indexes:
    """Return the single-cell rows, such as "North", that start the table and each group in it."""
    empty = np.array([], np.int64)
    is_single = is_data & (grid.filled_counts == 1) & ~has_label
    if count_filled(header.names) < 2 or not is_data.any() or not is_single[is_data.argmax()]:
        return empty
    column = next(c for c, mask in enumerate(grid.filled) if mask[is_data.argmax()])
    rows = np.flatnonzero(is_single & grid.filled[column])
    if len(rows) * 2 > is_data.sum() or len(rows) > _MAX_HEADINGS:
        return empty
    texts = select_cells(grid.columns[column], rows).to_pylist()
    if any(classify_cell(text) != "word" for text in texts):
        return empty
    sample = grid.get_rows(find_first_rows(is_data & ~is_single & ~has_label, 50))
    kind = classify_columns(sample, len(grid.columns))[column]
    are_separated = len(rows) > 1 and all(has_label[rows[1:] - 1] | ~is_data[rows[1:] - 1])
    has_one_section = len(rows) == 1 and has_label.any()
    return rows if kind != "word" or are_separated or has_one_section else empty


def _reject_adjacent_tables(grid: Grid, header: Header, is_data: Mask) -> None:
    """Raise if the blocks on either side of an empty column share a name or differ in length."""
    filled = [mask & is_data for mask in grid.filled]
    used = np.array([c for c, name in enumerate(header.names) if name or filled[c].any()])
    runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
    blocks = [run.tolist() for run in runs if len(run) > 1]
    if len(blocks) < 2 or not header.rows:
        return
    rows = [np.flatnonzero(np.logical_or.reduce([filled[c] for c in block])) for block in blocks]
    names = [name for block in blocks for name in {header.names[c] for c in block} - {""}]
    last_rows = {int(indexes[-1]) for indexes in rows if len(indexes)}
    if len(last_rows) > 1 or len(names) > len({*names}):
        rows = [np.concatenate([np.array(header.rows), indexes]) for indexes in rows]
        raise MultipleTablesError(list(map(grid.format_range, rows, blocks)))


def _reject_ragged_rows(grid: Grid, header: Header, is_data: Mask) -> None:
    if grid.field_counts is None or not is_data.any():
        return
    counts = grid.field_counts[is_data]
    reference = header.rows[-1] if header.rows else int(is_data.argmax())
    last_named = max((c + 1 for c, name in enumerate(header.names) if name), default=0)
    expected = int(grid.field_counts[reference])
    # A trailing separator on every line, or only on the header, shifts no value.
    extra_columns = grid.filled[max(expected - grid.left + 1, 0) :]
    is_uniform = counts.min() == counts.max() >= last_named + grid.left - 1
    if is_uniform and not any((mask & is_data).any() for mask in extra_columns):
        return
    if (counts == expected).all():  # an earlier header row names a column that the records lack
        reference = header.rows[grid.field_counts[header.rows].argmax()]
        expected = int(grid.field_counts[reference])
    index = find_first_rows(is_data & (grid.field_counts != expected), 1)[0]
    raise TableError(
        f"Found {format_count(grid.field_counts[index], 'field')} on {grid.format_line(index)}, "
        f"but {expected} on {grid.format_line(reference)}. Quote each value that contains "
        f"{grid.separator!r}, and write an empty field for a missing value. If the file is "
        "correct, try --separator, --header-row or --range."
    )


def _apply_sheet_features(
    grid: Grid, header: Header, is_data: Mask, options: ReadOptions, diagnostics: Diagnostics
) -> Grid:
    """Return `grid` with merged labels filled in, and apply `options.hidden_rows` to `is_data`."""
    if grid.native is None:
        return grid
    if len(hidden := np.flatnonzero(is_data & grid.mask_lines(grid.sheet.hidden_rows))):
        rows = f"{format_count(len(hidden), 'hidden or filtered row')}: {grid.format_lines(hidden)}"
        if options.hidden_rows == "drop":
            is_data[hidden] = False
            diagnostics.add_note(f"Left out {rows}.")
        elif options.hidden_rows == "keep":
            diagnostics.add_note(f"Kept {rows}.")
        else:
            diagnostics.add_warning(None, "hidden_rows", f"Kept {rows}. See --hidden-rows drop.")
    for column, name in enumerate(header.names, grid.left):
        if name and column in grid.sheet.hidden_columns:
            diagnostics.add_note(f"Kept the hidden column {quote_text(name)}.")
        formats = grid.sheet.currencies.get(column, {}).items()
        symbols = [symbol for symbol, lines in formats if (is_data & grid.mask_lines(lines)).any()]
        if len(symbols) > 1:
            text = f"{quote_text(name)} is formatted in several currencies: {format_list(symbols)}."
            diagnostics.add_warning(name or None, "currencies", text)
    _reject_uncalculated_formulas(grid, header, is_data)
    return _fill_merged_cells(grid, header, is_data, diagnostics)


def _reject_uncalculated_formulas(grid: Grid, header: Header, is_data: Mask) -> None:
    is_used = is_data.copy()
    is_used[header.rows] = True
    for index, column in enumerate(grid.columns):
        if (matches := is_used & mask_equal(column, UNCALCULATED)).any():
            cell = f"{format_column(grid.left + index)}{grid.lines[matches.argmax()]}"
            raise TableError(
                f"Cell {cell}, in column {quote_text(header.names[index])}, is a formula with no "
                "stored value. Recalculate and save the workbook in a spreadsheet program, or "
                "exclude the column with --range."
            )


def _fill_merged_cells(grid: Grid, header: Header, is_data: Mask, diagnostics: Diagnostics) -> Grid:
    """Copy a vertically merged label to each of its rows. A copied amount would inflate sums."""
    source_rows: dict[int, Indexes] = {}
    amount_columns = set()
    for merge in grid.sheet.merges:
        column, top = merge.left - grid.left, merge.top - int(grid.lines[0])
        is_in_grid = 0 <= column < len(grid.columns) and 0 <= top < len(is_data)
        if merge.bottom == merge.top or not is_in_grid or not is_data[top]:
            continue
        # A number in the leftmost columns, such as a year, is a label.
        if header.kinds[column] == "number" and {"word", "date"} & {*header.kinds[:column]}:
            amount_columns.add(column)
        else:
            if column not in source_rows:
                source_rows[column] = np.arange(len(is_data))
            source_rows[column][top : top + merge.bottom - merge.top + 1] = top
    for name in (header.names[column] for column in sorted(amount_columns)):
        text = f"{quote_text(name)} has numbers merged across rows. Each is in its first row only."
        diagnostics.add_warning(name, "merged_cells", text)
    columns, native = list(grid.columns), list(grid.native or [])
    for column, indexes in source_rows.items():
        columns[column], native[column] = columns[column].take(indexes), native[column][indexes]
        name = quote_text(header.names[column])
        diagnostics.add_note(f"Repeated the merged cells of {name} in each of their rows.")
    return replace(grid, columns=columns, native=native) if source_rows else grid
