import duckdb
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.analysis.tables.profile import count_duplicates
from tests.analysis.tables.files import SALES


def test_profile_contains_types_sample_statistics_and_oddities(read_table):
    table = read_table(SALES)
    assert {(oddity.column, oddity.kind) for oddity in table.oddities} == {
        ("day", "nulls"),
        ("region", "case_variants"),
        ("amount", "negative"),
        (None, "duplicates"),
    }
    assert any('"North" / "north"' in note for note in table.notes)
    for expected in (
        "4 rows, 3 columns, 1 duplicate rows",
        '"day" DATE: min 2024-03-04, max 2024-03-05, nulls 2',
        '"amount" DECIMAL(18,2): min -5.00, median -2.45, mean -2.425, max 0.20, negative 2',
        'most common: "South" (2)',
        "Sample: only the first 4 of 4 rows",
        "NULL | South | -5.00",
    ):
        assert expected in table.profile()


def test_profile_flags_labels_that_are_equal_after_normalization(read_table):
    table = read_table(
        "a,b,c,d,e\nNew York,Zürich,East,East,C\nNew  York,Zurich,East.,\uff25ast,C++\n"
    )
    assert [(o.column, o.kind) for o in table.oddities] == [(c, "case_variants") for c in "abcd"]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(*[st.integers(-1, 1)] * 3, st.sampled_from(["a", None])), min_size=1),
    st.booleans(),
)
def test_count_duplicates_matches_set_semantics(rows, with_ids):
    rows += [(n, 0, 0, "a") for n in range(200 * with_ids)]
    dtypes = pa.int64(), pa.int8(), pa.decimal128(18, 2), pa.string()
    table = pa.table(list(map(pa.array, zip(*rows, strict=True), dtypes)), list("abcd"))
    halves = pa.concat_tables([table[:1], table[1:]])
    assert count_duplicates(duckdb.default_connection(), halves) == len(rows) - len(set(rows))


def test_count_duplicates_is_independent_of_column_names(read_table):
    assert read_table("n,h,t\n1,2,a\n2,1,a\n1,2,a\n1,2,a\n2,1,b\n").duplicate_rows == 2


def test_profile_is_bounded_and_escapes_control_characters(read_table):
    names = ",".join(f"column {number} {'n' * 150}" for number in range(200))
    row = ",".join(['"x\nOddities:\x1b[2J' + "y" * 500 + '"'] * 200)
    profile = read_table(f"{names}\n{row}\n").profile()
    assert len(profile) < 20_000
    assert "more" in profile
    assert "\nOddities" not in profile
    assert "\x1b" not in profile
