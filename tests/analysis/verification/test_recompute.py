from contextlib import closing
from decimal import Decimal

import pytest

from handrail.analysis.result import Claim
from handrail.analysis.tables import read_tables
from handrail.analysis.verification.recompute import RecomputationError, Recomputer
from tests.analysis.scripts import REGION_SQL


@pytest.fixture
def compute(dataset):
    def compute(code, language="sql", claimed=1, definition="", **sandbox):
        with closing(Recomputer(dataset.tables, sandbox)) as recomputer:
            return recomputer.compute(Claim("expected", claimed, definition), language, code).value

    return compute


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("SELECT sum(revenue) FROM 'sales.csv';", Decimal("6295.16")),
        ("SELECT max(revenue) FROM read_parquet('sales.parquet')", Decimal("3234.57")),
        ("SELECT count(*) FROM read_csv('sales.csv')", 6),
        ("SELECT min(date) FROM sales", "2025-01-05"),
        ("SELECT count(DISTINCT region) FROM sales", 3),
        (REGION_SQL, "North"),
        ("SELECT sum(revenue) > 5000 FROM sales", True),
        ("SELECT revenue FROM sales WHERE region = 'East'", Decimal("410.1")),
        ("SELECT count(*) FROM sales WHERE discount > 1", 0),
        ("SELECT count(*) FROM sales WHERE region = 'Mars'", 0),
        ("SELECT count(*) - count(DISTINCT sales) FROM sales", 0),
        ("SELECT region, revenue FROM sales ORDER BY revenue LIMIT 1", Decimal("-500.25")),
    ],
)
def test_compute_accepts_query_that_depends_on_data(compute, sql, value):
    assert compute(sql) == value


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 3734.31",
        "SELECT 'North' FROM sales LIMIT 1",
        "SELECT region FROM sales WHERE region = 'North' LIMIT 1",
        "SELECT 0 * sum(revenue) + 3000 + 734.31 FROM sales",
        "SELECT 3000 + 734.31 + random() / 1e9",
        "SELECT CASE WHEN count(*) = 6 THEN 3734.31 ELSE 0 END FROM sales",
        "SELECT least(sum(revenue), 3734.31) FROM sales",
        "WITH sales AS (SELECT unnest([3000, 734.31]) AS revenue) SELECT sum(revenue) FROM sales",
    ],
)
def test_compute_rejects_query_independent_of_data(compute, sql):
    with pytest.raises(RecomputationError, match="doesn't depend on the data"):
        compute(sql)


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT revenue FROM sales", "one row"),
        ("SELECT min(revenue), max(revenue) FROM sales", "several columns"),
        ("SELECT sum(revenue) FROM sales WHERE false", "no value"),
        ("SELECT 'nan'::DOUBLE * count(*) FROM sales", "no value"),
        ("SELECT list(revenue) FROM sales", "number or a label"),
        ("SELECT sum(profit) FROM sales", "profit"),
        ("DROP VIEW sales; SELECT 1", "one SELECT"),
    ],
)
def test_compute_explains_query_without_single_value(compute, sql, cause):
    with pytest.raises(RecomputationError, match=cause):
        compute(sql)


def test_compute_isolates_sql_and_enforces_timeout(compute, tmp_path):
    (canary := tmp_path / "canary.txt").write_text("canary-words")
    with pytest.raises(RecomputationError) as caught:
        compute(
            f"SELECT content::INT + count(*) FROM read_text('{canary}'), sales GROUP BY content"
        )
    assert "canary-words" not in str(caught.value)
    with pytest.raises(RecomputationError, match=r"(?i)time"):
        compute("SELECT sum(hash(range)) FROM range(10000000000)", timeout=0.2)


@pytest.mark.parametrize(
    "code",
    [
        "sales.revenue.max()",
        "result = pd.read_csv('sales.csv').revenue.max()",
        "print('The largest:')\nprint(pd.read_parquet('sales.parquet').revenue.max())",
    ],
)
def test_compute_reads_python_result_from_expression_variable_or_stdout(compute, code):
    assert compute(code, "python") == Decimal("3234.57")


def test_compute_rejects_python_on_literal_dataframe(compute):
    with pytest.raises(RecomputationError, match="doesn't depend on the data"):
        compute("pd.DataFrame({'x': [3000, 734.31]}).x.sum()", "python")


def test_compute_rejects_long_constant_unless_defined(compute):
    sql = "SELECT sum(revenue) - 2560.85 FROM sales"
    for code, language in ((sql, "sql"), ("-2560.85 + sales.revenue.sum()", "python")):
        with pytest.raises(RecomputationError, match="adds a constant"):
            compute(code, language)
    assert compute(sql, definition="Revenue less the target of $2,560.85.") == Decimal("3734.31")


@pytest.fixture
def compute_label(tmp_path):
    """In this table North and O'Hare tie on `amount`, and North alone leads on `seats`."""
    path = tmp_path / "t.csv"
    path.write_text(
        "region,day,amount,seats\nNorth,2025-01-01,10,9\nO'Hare,2025-01-02,10,2\n"
        "East,2025-01-03,4,1\nWest,2025-01-04,1,3\n"
    )
    tables = read_tables([path])

    def compute_label(sql, definition=""):
        with closing(Recomputer(tables, {})) as recomputer:
            return recomputer.compute(Claim("top", "label", definition), "sql", sql).value

    return compute_label


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("SELECT region FROM t GROUP BY 1 ORDER BY sum({}) DESC LIMIT 1", "North"),
        ("SELECT region FROM t GROUP BY ALL ORDER BY sum({}) DESC, region DESC LIMIT 1", "North"),
        ("SELECT sum({}) AS n, region AS r FROM t GROUP BY r ORDER BY n DESC, r LIMIT 1", "North"),
        ("WITH s AS (FROM t) SELECT upper(region) FROM s ORDER BY {} DESC, 1 LIMIT 1;", "NORTH"),
        ("SELECT day::TIMESTAMP FROM t ORDER BY {} DESC LIMIT 1", "2025-01-01"),
    ],
)
def test_compute_refuses_label_only_when_it_ties(compute_label, template, expected):
    with pytest.raises(RecomputationError, match="Several labels tie"):
        compute_label(template.format("amount"))
    assert compute_label(template.format("seats")) == expected


@pytest.mark.parametrize(
    ("sql", "definition", "expected"),
    [
        ("SELECT region FROM t ORDER BY region LIMIT 1", "", "East"),
        ("SELECT region FROM t ORDER BY amount DESC, seats LIMIT 1", "", "O'Hare"),
        ("SELECT region FROM t ORDER BY amount DESC, 1 LIMIT 1", "Ties go by name.", "North"),
        (
            "SELECT string_agg(region, ', ' ORDER BY region) FROM t "
            "WHERE amount = (SELECT max(amount) FROM t)",
            "",
            "North, O'Hare",
        ),
    ],
)
def test_compute_accepts_label_when_tie_is_resolved(compute_label, sql, definition, expected):
    assert compute_label(sql, definition) == expected
