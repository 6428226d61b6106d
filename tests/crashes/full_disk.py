"""Refund until the disk is full, free space, and continue. Prints the count of started writes."""

import sys
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest

from handrail import Gate, LedgerError
from handrail.gate import execution
from tests.support.shop import SUPERVISOR, build_shop_policy, call_refund


def main(directory, shop_url):
    execution.RECORD_TIMEOUT_SECONDS = 0.1
    (filler_file := directory / "filler").write_bytes(bytes(2_500_000))
    gate, amounts = Gate(build_shop_policy(shop_url), directory / "handrail.db"), count(1)

    def send_next_refund():
        return call_refund(gate, Decimal(next(amounts)) / 100, "A2")

    def fill_disk():
        while True:
            send_next_refund()

    for _ in range(3):
        with pytest.raises(LedgerError, match="full"):
            fill_disk()
    filler_file.unlink()
    for item in gate.inbox():
        assert item.kind == "unknown"
        gate.resolve(item.id, SUPERVISOR, "done")
    assert send_next_refund().status == "done"
    assert gate.audit.verify().ok
    print(sum(entry["event"] == "started" for entry in gate.audit.entries()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
