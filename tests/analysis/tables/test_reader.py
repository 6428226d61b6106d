import dataclasses
import hashlib
import json
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from handrail import HandrailError
from handrail.analysis import tables
from handrail.analysis.tables import ReadOptions, TableError, limits, read_tables
from handrail.analysis.tables.query import run_query
from tests.analysis.tables.files import SALES

CASES = Path(__file__).parents[4] / "shared/data/tables"


def test_table_has_a_read_only_snapshot_and_matching_hashes(read_table):
    table = read_table(SALES)
    assert table.source_sha256 == hashlib.sha256(SALES.encode()).hexdigest()
    assert table.sha256 == hashlib.sha256(table.snapshot.read_bytes()).hexdigest()
    assert table.snapshot.stat().st_mode & 0o777 == 0o400
    stored = duckdb.connect().read_parquet(str(table.snapshot))
    assert [c.type for c in table.columns] == list(map(str, stored.types))
    assert [c.type for c in table.columns] == ["DATE", "VARCHAR", "DECIMAL(18,2)"]
    assert stored.filter("amount > 0").sum("amount").fetchall() == [(Decimal("0.30"),)]


def test_snapshot_loads_as_native_pandas_types(read_table):
    frame = duckdb.read_parquet(str(read_table(SALES).snapshot)).df()
    assert (frame["amount"] * 0.5).sum() == pytest.approx(-4.85)
    assert frame["day"].dt.month.max() == 3


def test_product_of_large_decimals_does_not_overflow(read_table):
    table = read_table("a\n99999999999.99\n")
    assert run_query([table], "select a * a from t")[1] == [[Decimal("99999999999.99") ** 2]]


def test_table_names_are_valid_unquoted_sql_identifiers(save_file):
    files = [
        "Sales 2024 (final).csv",
        "2024.csv",
        "order.csv",
        "a.csv",
        "x/A.tsv",
        "Größe.csv",
        "-.csv",
    ]
    results = read_tables([save_file("n\n1\n", name) for name in [*files, "a.csv"]])
    names = [table.name for table in results]
    assert names == ["Sales_2024_final", "t_2024", "t_order", "a", "A_2", "Größe", "t"]
    assert run_query(results, f"select count(*) from {', '.join(names)}")[1] == [[1]]


def test_read_tables_raises_when_path_is_missing_irregular_or_too_large(
    tmp_path, get_read_error, monkeypatch
):
    with pytest.raises(TableError, match=r"absent\.csv: No such file"):
        read_tables([tmp_path / "absent.csv"])
    with pytest.raises(TableError, match="not a regular file"):
        read_tables([tmp_path])
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10)
    assert "more than 10 bytes" in get_read_error(SALES)


def test_options_round_trip_through_json():
    options = ReadOptions(sheet="Q1", range="A1:B2", header_row=0, separator="tab")
    assert ReadOptions(**json.loads(json.dumps(dataclasses.asdict(options)))) == options


@pytest.mark.parametrize(
    "options",
    [
        {"range": "B2:A1"},
        {"range": "other.csv!A1:B2"},
        {"header_row": -1},
        {"separator": '"'},
        {"encoding": "rot13"},
        {"decimal_mark": "x"},
        {"text_columns": "amuont"},
        {"sheet": "Q1"},
    ],
    ids=str,
)
def test_invalid_or_unused_option_error_names_the_option(get_read_error, options):
    assert "--" + next(iter(options)).replace("_", "-") in get_read_error(SALES, **options)


def test_range_with_file_scope_applies_to_that_file_only(save_file):
    results = read_tables(
        [save_file(SALES, "a.csv"), save_file(SALES, "b.csv")], ReadOptions(range="b.csv!B1:C3")
    )
    assert [(table.rows, len(table.columns)) for table in results] == [(4, 3), (2, 2)]


def test_read_tables_raises_when_the_analysis_extra_is_missing(monkeypatch):
    monkeypatch.setattr(tables, "find_spec", lambda name: None)
    with pytest.raises(HandrailError, match="`analysis` extra"):
        read_tables(["t.csv"])


@pytest.mark.skipif(not CASES.is_dir(), reason="the external cases are absent")
def test_external_cases_match_their_expected_results():
    for name, case in json.loads(
        (CASES / "expected.json").read_text(), parse_float=Decimal
    ).items():
        if "sql" in case:
            _, rows = run_query(read_tables([CASES / f"{name}.csv"]), case["sql"])
            formatted = [[str(v) if hasattr(v, "year") else v for v in row] for row in rows]
            assert formatted == case["rows"], name
        else:
            with pytest.raises(TableError, match=case["message_names"]):
                read_tables([CASES / f"{name}.csv"])
