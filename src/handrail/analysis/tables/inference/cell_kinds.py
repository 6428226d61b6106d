"""Classifies a cell's text as a number, a date, a word or absent."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from handrail.analysis.tables.inference.dates import parse_date
from handrail.analysis.tables.inference.numbers import parse_number

Kind = Literal["number", "date", "word", "absent"]

_ERRORS = (
    "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR! #NV #WERT! #BEZUG! "
    "#ZAHL! #VALEUR! #N/D #¡VALOR! #¡DIV/0!"
)
ERRORS = frozenset(_ERRORS.split())
# These mean null only among numbers, dates and booleans. Among labels, NA may be Namibia.
_MISSING = (
    "na n/a n.a. n.a nan NaN NaT <NA> null (null) none nil \\N - -- --- \u2013 \u2014 ? . .. ... "
    "missing unknown (blank)"
)
MISSING = frozenset(f"{_MISSING} {_MISSING.upper()} {_MISSING.title()}".split())
# Placeholder for a formula whose result the workbook does not store.
UNCALCULATED = "#NO-STORED-VALUE!"


def classify_cell(text: str) -> Kind:
    """Return the kind of the cell `text`. Null markers and error values are absent."""
    if not text or text in MISSING or text in ERRORS or text == UNCALCULATED:
        return "absent"
    if parse_number(text):
        return "number"
    return "date" if parse_date(text) else "word"


def classify_columns(rows: Sequence[Sequence[str]], width: int) -> list[Kind]:
    """Return the majority kind of the `width` columns of `rows`. Numbers and dates win ties."""
    kinds: list[Kind] = []
    for column in range(width):
        counts = Counter(classify_cell(row[column]) for row in rows)
        kind: Kind = max(("number", "date", "word"), key=counts.__getitem__)
        kinds.append(kind if counts[kind] else "absent")
    return kinds


def is_value(text: str) -> bool:
    """Return whether `text` is a number or a date."""
    return classify_cell(text) in ("number", "date")
