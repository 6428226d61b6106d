"""Detects total and subtotal rows from their labels, empty cells, formulas and arithmetic.

No single signal suffices: Total is also a company name, and 3 may equal 1 + 2 by coincidence.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handrail.analysis.tables.diagnostics import Diagnostics, format_count, format_list, quote_text
from handrail.analysis.tables.grid import (
    Grid,
    Mask,
    StringArray,
    contains_pattern,
    find_first_rows,
    find_last_rows,
    iter_bytes,
    to_mask,
)
from handrail.analysis.tables.inference.cell_kinds import (
    MISSING,
    Kind,
    classify_cell,
    classify_columns,
)
from handrail.analysis.tables.inference.numbers import parse_number
from handrail.analysis.tables.layout.sums import SumMatch, SumMatcher
from handrail.analysis.tables.options import TableError

_TOTALS = (
    "(?:grand |sub[- ]?|sous[- ]|overall )?(?:totals?|totale|totaal|totalt|totaux)|sum|summe|"
    "gesamt(?:summe|ergebnis)?|insgesamt|zwischensumme|ergebnis|somme|suma|summa|razem|celkem|"
    "toplam|yhteensä|итого|всего|合计|合計|总计|總計|総計|小计|小計|합계|소계"
)
_MEANS = "average|avg|mean|mittelwert|moyenne"
_STATISTICS = f"{_MEANS}|median|minimum|maximum|min|max|count"
_ANY_LABEL = re.compile(
    rf"(?i)^[*(]*(?:{_TOTALS})(?:$|[ :.(*)])|[ (](?:{_TOTALS})[:.*)]*$|^(?:{_STATISTICS}):?$"
)
# One search of a chunk's bytes rules out most chunks. The byte range matches non-Latin scripts.
_FILTER = (
    rf"(?i)tota|sum|gesamt|ergebnis|somme|razem|celkem|toplam|yhteens|{_STATISTICS}|[\xd0-\xed]"
)
_TOTAL_LABEL = re.compile(rf"\W*(?:{_TOTALS})(?: general| général)?\W*", re.I)
_MEAN_LABEL = re.compile(f"(?i)({_MEANS}):?")
_STATISTIC_LABEL = re.compile(f"(?i)({_STATISTICS}):?")
# In a longer table, columns are summed only if some row looks like a total.
_SMALL_TABLE_ROWS = 50_000
# If most of this many candidates are not sums, the label is an ordinary value.
_SAMPLE_SIZE = 100
# Among more candidates than this, one significant match may be a coincidence.
_MAX_RARE_CANDIDATES = 5


@dataclass
class _Candidate:
    index: int
    cells: list[str]
    label: str
    is_sparse: bool  # it lacks labels or dates that the records have
    is_formula: bool
    match: SumMatch

    @property
    def has_exact_label(self) -> bool:
        return bool(_TOTAL_LABEL.fullmatch(self.label))

    @property
    def has_only_label(self) -> bool:
        return sum(classify_cell(cell) in ("word", "date") for cell in self.cells) == 1

    @property
    def is_statistic(self) -> bool:
        return bool(_STATISTIC_LABEL.fullmatch(self.label))

    @property
    def is_sum(self) -> bool:
        return self.match.matches > 0 and not self.match.mismatches


def mask_total_labels(grid: Grid, is_data: Mask) -> Mask:
    """Return the mask of the `is_data` rows of `grid` with a word such as Total in a short cell."""
    has_label = np.zeros(len(is_data), np.bool_)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for mask in pool.map(_mask_label_cells, grid.columns):
            has_label |= mask
    return has_label & is_data


def _mask_label_cells(column: StringArray) -> Mask:
    mask, start = np.zeros(len(column), np.bool_), 0
    for chunk in column.chunks:
        for data in iter_bytes(pa.chunked_array([chunk])):
            if data.max() > 64 and contains_pattern(data, _FILTER):
                is_short = pc.less(pc.binary_length(chunk), 80)
                matches = pc.and_(is_short, pc.match_substring_regex(chunk, _ANY_LABEL.pattern))
                mask[start : start + len(chunk)] = to_mask(matches)
        start += len(chunk)
    return mask


def drop_totals(
    grid: Grid, is_data: Mask, has_label: Mask, mode: str | None, diagnostics: Diagnostics
) -> None:
    """Clear the total rows of `grid` from `is_data`. `has_label` is from `mask_total_labels`.

    `mode` is --totals. Notes go to `diagnostics`. Raises TableError if the layout is ambiguous.
    """
    if mode == "keep" or not is_data.any():
        return
    candidates = _find_candidates(grid, is_data, has_label & is_data)
    first, last = is_data.argmax(), find_last_rows(is_data, 1)[0]
    statistics = [candidate.index for candidate in candidates if candidate.is_statistic]
    if len(statistics) > 2 and statistics[0] == first and statistics[-1] == last:
        return  # the statistics are the data, as in pandas' describe()
    totals, ambiguous = _classify_candidates(candidates, last)
    if ambiguous and mode is None:
        location, label = grid.format_line(ambiguous[0].index), _format_label(ambiguous[0])
        raise TableError(
            f"Cannot determine whether {location}, {label}, is a total or a record. Specify "
            "--totals drop or --totals keep."
        )
    if totals := sorted(totals + ambiguous, key=lambda total: total.index):
        dropped = [total.index for total in totals]
        is_data[dropped] = False
        count, location = format_count(len(totals), "row"), grid.format_lines(dropped)
        labels = format_list(dict.fromkeys(map(_format_label, totals)), 3)
        diagnostics.add_note(f"Left out {count} of totals, on {location}: {labels}.")
        _reject_trailing_calculations(grid, totals, is_data)
    for total in totals:
        if total.match.mismatches and not total.match.matches and not total.is_statistic:
            text = (
                f"The total on {grid.format_line(total.index)}, {_format_label(total)}, is not the "
                "sum of the rows that were read. The file may be incomplete or edited."
            )
            diagnostics.add_warning(None, "totals_mismatch", text)
            break
    if kept := [c.index for c in candidates if c.has_exact_label and is_data[c.index]]:
        text = f"Kept {grid.format_lines(kept)}: labelled as totals, but not sums of other rows."
        diagnostics.add_warning(None, "total_labels", text)


def _format_label(candidate: _Candidate) -> str:
    """Describe `candidate` without its numbers, which would leak an answer to the verifier."""
    words = (cell for cell in candidate.cells if classify_cell(cell) == "word")
    label = candidate.label or next(words, "")
    return quote_text(label) if label else "unlabelled"


def _find_candidates(grid: Grid, is_data: Mask, has_label: Mask) -> list[_Candidate]:
    is_formula = is_data & grid.mask_lines(grid.sheet.aggregate_rows)
    is_candidate = has_label | is_formula
    is_record = is_data & ~is_candidate
    records, last = find_first_rows(is_record, _SMALL_TABLE_ROWS + 1), find_last_rows(is_data, 1)[0]
    if not len(records):
        return []
    sample = grid.get_rows(records[:100][: max(len(records) - 1, 1)])
    kinds = classify_columns(sample, len(grid.columns))
    # The columns that identify a record. A number in the first column is an ID or a year.
    keys = [
        column
        for column, kind in enumerate(kinds)
        if (kind in ("word", "date") or (column == 0 and len(kinds) > 1))
        and sum(bool(row[column]) for row in sample) * 2 > len(sample)
    ]
    matcher = SumMatcher(grid, is_data, kinds)
    if keys:
        is_candidate |= _mask_unlabelled_subtotals(grid, is_record, is_candidate, keys, matcher)
    matcher.set_candidates(is_candidate)
    # The last row may be a total with any label. Other candidates still sum it as a record.
    is_small, has_keys = len(records) <= _SMALL_TABLE_ROWS, all(grid.filled[c][last] for c in keys)
    if is_small or not has_keys or _exceeds_sample(grid, is_record, last, kinds):
        is_candidate[last] = True
    indexes = np.flatnonzero(is_candidate)
    candidates, match_count = [], 0
    for rank, (index, row) in enumerate(zip(indexes.tolist(), grid.get_rows(indexes), strict=True)):
        label_column = next((c for c, cell in enumerate(row) if _ANY_LABEL.search(cell)), None)
        label = row[label_column] if label_column is not None and has_label[index] else ""
        is_sparse = (
            any(not row[column] or row[column] in MISSING for column in keys)
            or (label_column is not None and kinds[label_column] in ("number", "date"))
            or grid.has_fewer_fields(index, records[0])
        )
        is_skipped = _SAMPLE_SIZE <= rank < len(indexes) - _SAMPLE_SIZE and match_count * 2 <= rank
        is_mean = bool(_MEAN_LABEL.fullmatch(label))
        match = SumMatch() if is_skipped else matcher.find_best_match(index, row, is_mean)
        if _STATISTIC_LABEL.fullmatch(label) and not is_mean:  # a maximum is a sum only by chance
            match = SumMatch(mismatches=match.matches + match.mismatches)
        is_unmatched_total = index == last and _TOTAL_LABEL.fullmatch(label) and not match.matches
        if is_unmatched_total and matcher.has_hidden_subtotals(index, row):
            raise TableError(
                f"The rows sum to a multiple of the total on {grid.format_line(index)}, so some "
                "are subtotals that look like records, as in a compact pivot table. Save it in "
                "tabular form, or read all rows with --totals keep."
            )
        match_count += match.matches > 0
        candidates.append(_Candidate(index, row, label, is_sparse, is_formula[index], match))
    return candidates


def _exceeds_sample(grid: Grid, is_record: Mask, index: int, kinds: list[Kind]) -> bool:
    """Return whether row `index` has a number that is large enough to be a long table's total."""
    records = np.flatnonzero(is_record[:index])
    sample = grid.get_rows(records[:: max(len(records) // _SAMPLE_SIZE, 1)])
    (row,) = grid.get_rows([index])
    return any(
        _parse_magnitude(row[column]) > 2 * max(_parse_magnitude(other[column]) for other in sample)
        for column, kind in enumerate(kinds)
        if kind == "number"
    )


def _parse_magnitude(cell: str) -> float:
    number = parse_number(cell)
    return max(abs(float(number.format_plain(mark))) for mark in number.marks) if number else 0


def _mask_unlabelled_subtotals(
    grid: Grid, is_record: Mask, is_candidate: Mask, keys: list[int], matcher: SumMatcher
) -> Mask:
    """Select the rows with empty `keys` if all are sums. Otherwise they are records with nulls."""
    filled = [grid.filled[column] for column in keys]
    for has_keys in (np.logical_and.reduce(filled), np.logical_or.reduce(filled)):
        is_unlabelled: Mask = is_record & ~has_keys
        indexes = np.flatnonzero(is_unlabelled)
        if 0 < len(indexes) * 2 <= is_record.sum() and len(indexes) <= _SMALL_TABLE_ROWS:
            matcher.set_candidates(is_candidate | is_unlabelled)
            results = map(matcher.find_best_match, indexes.tolist(), grid.get_rows(indexes))
            if all(result.matches for result in results):
                return is_unlabelled
    return np.zeros_like(is_record)


def _classify_candidates(
    candidates: list[_Candidate], last: int
) -> tuple[list[_Candidate], list[_Candidate]]:
    """Return the definite totals and the ambiguous rows. All other `candidates` are records."""
    totals: list[_Candidate] = []
    ambiguous: list[_Candidate] = []
    # Candidates that are shaped like records are classified together, by label.
    by_label: dict[str, list[_Candidate]] = {}
    has_majority_match = sum(c.match.matches > 0 for c in candidates) > max(len(candidates) / 2, 1)
    is_reliable = has_majority_match or len(candidates) <= _MAX_RARE_CANDIDATES

    def is_final_total(row: _Candidate) -> bool:
        return row.match.is_grand and row.index == last

    def is_conclusive(row: _Candidate) -> bool:
        return row.match.is_significant and (is_reliable or is_final_total(row))

    has_unlabelled_subtotals = has_majority_match and any(
        c.match.is_significant and not c.label and c.index != last for c in candidates
    )
    for row in candidates:
        match = row.match
        is_confirmed = is_conclusive(row) or (has_majority_match and match.matches > 0)
        follows_total = bool(totals) and totals[-1].index == row.index - 1
        if row.is_formula and (row.label or row.is_sparse or row.is_sum):
            totals.append(row)
        elif not row.label:
            # pandas labels the margin of a pivot table "All".
            is_margin = row.cells[0] == "All" and match.is_grand and match.matches > 1
            is_subtotal = is_conclusive(row) or (has_unlabelled_subtotals and match.matches)
            if (is_margin and row.is_sum) or (row.is_sparse and is_subtotal):
                totals.append(row)
            elif row.is_sum and (
                (row.is_sparse and (has_majority_match or is_final_total(row)))
                or (match.is_grand and match.is_significant)
            ):
                ambiguous.append(row)
        elif row.is_sparse and row.has_only_label:
            if row.has_exact_label or (row.is_statistic and follows_total) or match.matches:
                totals.append(row)
            elif match.mismatches and (row.index == last or not row.is_statistic):
                ambiguous.append(row)
        elif (row.is_sparse and is_confirmed) or (row.is_statistic and follows_total):
            totals.append(row)
        else:
            by_label.setdefault(row.label.casefold(), []).append(row)
    for group in by_label.values():
        first, final = group[0], group[-1]
        is_bare_label = first.has_exact_label and first.has_only_label
        if all(
            is_conclusive(c) or (c.is_sum and (c.has_exact_label or has_majority_match))
            for c in group
        ):
            # Next to other labels, "Total Gym" may be a product.
            is_plain = all(c.has_exact_label or c.is_sparse or c.has_only_label for c in group)
            (totals if is_plain or len(group) > 1 else ambiguous).extend(group)
        elif first.has_exact_label and sum(c.match.matches > 0 for c in group) * 2 >= len(group):
            ambiguous += group
        elif is_final_total(final) and final.is_sum:
            (totals if final.match.is_significant else ambiguous).append(final)
        elif len(group) == 1 and is_bare_label and first.match.mismatches:
            ambiguous += group
    return totals, ambiguous


def _reject_trailing_calculations(grid: Grid, totals: list[_Candidate], is_data: Mask) -> None:
    """Raise if the rows below a grand total, such as "VAT", have fewer cells than any record."""
    grand = next((total for total in totals if total.match.is_grand), None)
    if grand is None or not is_data[: grand.index].any():
        return
    above, below = np.split(np.flatnonzero(is_data), [is_data[: grand.index].sum()])
    if len(below) and grid.filled_counts[below].max() < grid.filled_counts[above].min():
        rows = np.flatnonzero(grid.filled_counts[: grand.index] > 1)
        raise TableError(
            f"The table appears to end with the total on {grid.format_line(grand.index)}, but "
            f"{grid.format_line(below[0])} has more data. Read only the table with --range "
            f"{grid.format_range(rows)}, or all rows with --totals keep."
        )
