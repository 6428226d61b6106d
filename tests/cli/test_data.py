import pytest

from tests.analysis.tables.files import build_workbook


@pytest.fixture(autouse=True)
def _write_data_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "sales.csv").write_text(
        "day,region,amount\n2024-03-04,North,0.10\n2024-03-05,South\x1b[2J,0.20\nTotal,,0.30\n"
    )
    (tmp_path / "owners.jsonl").write_text('{"region": "North", "owner": "Ana"}\n')


def test_data_prints_table_profiles(handrail):
    (table,) = handrail("data sales.csv --json").json["tables"]
    assert (table["name"], table["rows"]) == ("sales", 2)
    assert table["columns"][2] == {"name": "amount", "type": "DECIMAL(18,2)"}
    assert "line 4" in table["notes"][0]
    profile = handrail("data sales.csv owners.jsonl").out
    assert "Table sales" in profile
    assert "Table owners" in profile
    assert "\x1b" not in profile


def test_sql_is_exact_and_joins_files(handrail):
    result = handrail("data sales.csv --json --sql", "select sum(amount) s, min(day) d from sales")
    assert result.out == '{"columns":["s","d"],"rows":[[0.30,"2024-03-04"]]}\n'
    assert "note: sales: Left out 1 row of totals" in result.err
    query = "select region, owner, amount from sales left join owners using (region) order by 3"
    assert handrail("data sales.csv owners.jsonl --sql", query).out.splitlines() == [
        "region          owner  amount",
        "North           Ana      0.10",
        "South\\u001b[2J  NULL     0.20",
    ]


def test_sql_prints_every_duckdb_type(handrail):
    query = (
        "select 1 a, 2 a, 'nan'::double, interval 1 day, [1.5], {'k': null}, map {1: 2}, 'x'::blob,"
        "'infinity'::date, timestamptz '2024-03-04 12:00+01', uuid(), time '10:00', 2::hugeint"
    )
    assert handrail("data sales.csv --sql", query).code == 0
    assert handrail("data sales.csv --json --sql", query).json["rows"][0][:3] == [1, 2, None]
    pivot = "pivot (select day, amount from sales) on day using sum(amount)"
    assert handrail("data sales.csv --json --sql", pivot).json["rows"] == [[0.1, 0.2]]


@pytest.mark.parametrize(
    "query",
    [
        "delete from sales",
        "select 1; drop view sales",
        "copy sales to '{snapshot}'",
        "explain analyze copy sales to '{snapshot}' (use_tmp_file false)",
        "explain analyze copy sales to 'out.csv'",
        "set enable_external_access = true",
        "from 'sales.csv'",
        "select nothing from sales",
        "",
    ],
)
def test_sql_cannot_modify_files(handrail, tmp_path, query):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    handrail("data sales.csv")
    before = read_files()
    snapshot = next(tmp_path.rglob("*.parquet"))
    result = handrail("data sales.csv --sql", query.format(snapshot=snapshot))
    assert (result.code, result.out, result.err[:6]) == (1, "", "error:")
    assert read_files() == before


def test_option_named_in_an_ambiguity_error_resolves_it(handrail, tmp_path):
    (tmp_path / "due.csv").write_text("due\n03/04/2025\n")
    result = handrail("data due.csv")
    assert result.code == 1
    assert 'due.csv: In column "due"' in result.err
    assert "--date-order dmy" in result.err
    result = handrail("data due.csv --date-order dmy --json --sql", "from due")
    assert result.json["rows"] == [["2025-04-03"]]


def test_single_table_of_a_workbook_has_a_sheet_alias(handrail, tmp_path):
    (tmp_path / "book.xlsx").write_bytes(build_workbook(Notes=[["Read me"]], Data=[["n"], [1]]))
    assert handrail("data book.xlsx --json --sql", "from book, book_data").json["rows"] == [[1, 1]]


def test_only_the_title_of_each_profile_is_bold(handrail, bold_lines):
    output = handrail("data sales.csv owners.jsonl").out
    assert bold_lines == ["Table sales, from sales.csv", "Table owners, from owners.jsonl"]
    assert output.startswith(bold_lines[0])
    assert f"\n\n{bold_lines[1]}\n" in output
