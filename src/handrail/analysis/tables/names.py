"""Makes table and column names valid and unique in SQL, which ignores case."""

import re
from collections.abc import Container, Sequence

from handrail.analysis.tables.diagnostics import Diagnostics, format_list, quote_text

_MAX_NAME_LENGTH = 200


def normalize_column_names(raw_names: Sequence[str], diagnostics: Diagnostics) -> list[str]:
    """Return a printable, unique name for each of `raw_names`; note changes in `diagnostics`."""
    used_names: set[str] = set()
    printable_names = [
        " ".join("".join(c if c.isprintable() else " " for c in name[:_MAX_NAME_LENGTH]).split())
        for name in raw_names
    ]
    reserved = {name.casefold() for name in printable_names}
    names = [
        allocate_name(name or f"column_{position}", used_names, reserved - {name.casefold()})
        for position, name in enumerate(printable_names, 1)
    ]
    changes = [
        f"{quote_text(old) if old else 'an unnamed column'} to {quote_text(new)}"
        for old, new in zip(raw_names, names, strict=True)
        if old != new
    ]
    if changes:
        diagnostics.add_note(f"Renamed columns: {format_list(changes, 8)}.")
    return names


def make_identifier(text: str) -> str:
    """Return `text` with each run of non-word characters replaced by an underscore."""
    return re.sub(r"\W+", "_", text).strip("_")[:_MAX_NAME_LENGTH]


def allocate_name(name: str, used_names: set[str], reserved: Container[str] = ()) -> str:
    """Return the first of `name`, `name_2`, ... not in `used_names` or `reserved`; mark it used."""
    candidate, suffix = name, 1
    while candidate.casefold() in used_names or candidate.casefold() in reserved:
        suffix += 1
        candidate = f"{name}_{suffix}"
    used_names.add(candidate.casefold())
    return candidate
