import io
import math
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from handrail.analysis.tables import limits


def build_parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_parquet_types_are_kept_or_normalized(read_table):
    noon = datetime(2024, 3, 4, 12, tzinfo=UTC)
    table = read_table(
        build_parquet(
            code=["007", "1"],
            Code=pa.array(["a", "b"]).dictionary_encode(),
            ratio=[math.nan, math.inf],
            at=pa.array([noon, None], pa.timestamp("ns", "Asia/Tokyo")),
            price=[Decimal("1.10"), Decimal("-2.00")],
            tags=[[1], []],
            nested=[{"a": b"\xff"}, None],
            nothing=[None, None],
        ),
        "t.parquet",
    )
    assert [(c.name, c.type) for c in table.columns][:6] == [
        ("code", "VARCHAR"),
        ("Code_2", "VARCHAR"),
        ("ratio", "DOUBLE"),
        ("at", "TIMESTAMP_NS"),
        ("price", "DECIMAL(3,2)"),
        ("tags", "BIGINT[]"),
    ]
    assert table.sample[0][:5] == ["007", "a", None, "2024-03-04 12:00:00", "1.10"]
    assert {"time_zone", "infinite", "negative"} <= {oddity.kind for oddity in table.oddities}


def test_parquet_raises_when_corrupt_or_too_large_unpacked(get_read_error, monkeypatch):
    data = build_parquet(text=["x" * 10_000] * 100)
    assert "not valid Parquet" in get_read_error(data[:-20], "t.parquet")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 500_000)
    assert "bytes when unpacked" in get_read_error(data, "t.parquet")
