"""Verification of the audit log's hash chain."""

import hashlib
from dataclasses import dataclass

from handrail.ledger.audit import chain
from handrail.ledger.db.database import Ledger
from handrail.ledger.db.schema import audit


@dataclass(frozen=True)
class Checkpoint:
    """The log's length and last hash. Store it where the ledger's administrators can't write."""

    entries: int
    hash: str


@dataclass(frozen=True)
class Verification:
    """The result of `verify`, truthy if `ok`. `problem` describes the first invalid entry."""

    ok: bool
    # The number of valid entries, and how many of those have an erased payload.
    entries: int
    erased: int
    problem: str | None = None

    def __bool__(self) -> bool:
        return self.ok


def verify(ledger: Ledger, checkpoint: Checkpoint | None) -> Verification:
    """Rehash the audit log of `ledger`, and compare it with `checkpoint` if that is given."""
    if checkpoint and checkpoint.entries <= 0 and checkpoint != Checkpoint(0, chain.GENESIS_HASH):
        return Verification(False, 0, 0, f"{checkpoint} is invalid: no log can match it.")
    erasures = _ErasureIndex(ledger)
    previous_hash, count, erased_count = chain.GENESIS_HASH, 0, 0
    for row in chain.iterate_rows(ledger):
        problem = _find_problem(row, count + 1, previous_hash, erasures)
        is_rewritten = checkpoint and row.seq == checkpoint.entries and row.hash != checkpoint.hash
        if is_rewritten and not problem:
            problem = f"The log up to entry {row.seq} does not match the checkpoint."
        if problem:
            return Verification(False, count, erased_count, problem)
        previous_hash = row.hash
        count += 1
        erased_count += row.payload is None
    if checkpoint and count < checkpoint.entries:
        problem = f"The log has {count} entries, and had {checkpoint.entries} at the checkpoint."
        return Verification(False, count, erased_count, problem)
    return Verification(True, count, erased_count)


def _find_problem(
    row: chain.AuditRow, seq: int, previous_hash: str, erasures: "_ErasureIndex"
) -> str | None:
    if row.seq != seq:
        return f"Entry {seq} is missing, or out of order."
    if row.hash != chain.compute_row_hash(previous_hash, row[:10]):
        return f"Entry {seq} was edited or moved: its hash doesn't match."
    if row.payload is None:
        is_covered = row.event != chain.ERASURE and erasures.is_covered(row)
        return None if is_covered else f"Entry {seq} has no payload, and no erasure covers it."
    if not isinstance(row.payload, str) or (
        hashlib.sha256(row.payload.encode()).hexdigest() != row.digest
    ):
        return f"Entry {seq} was edited: its content doesn't match its digest."
    return None


class _ErasureIndex:
    """The `seq` of each subject's latest erasure entry. `verify` checks those entries too."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._latest_seqs: dict[tuple[str | None, str | None], int] = {}

    def is_covered(self, row: chain.AuditRow) -> bool:
        """Return whether a later erasure entry names the actor or conversation of `row`."""
        if not self._is_covered_in_cache(row):
            # Reload on a miss, because an erasure may commit during verification.
            for erasure in chain.iterate_rows(self._ledger, audit.c.event == chain.ERASURE):
                if erasure.actor or erasure.conversation:
                    self._latest_seqs[erasure.actor, erasure.conversation] = erasure.seq
        return self._is_covered_in_cache(row)

    def _is_covered_in_cache(self, row: chain.AuditRow) -> bool:
        subjects = ((row.actor, None), (None, row.conversation))
        return any(self._latest_seqs.get(subject, 0) > row.seq for subject in subjects)
