"""Rows and cells that would change a result if they were read as ordinary records or text."""

import pytest

LONG_ROW_COUNT = 60_000
AMOUNTS = [index % 97 + 1 for index in range(LONG_ROW_COUNT)]
RECORDS = [f"n{index},{amount}\n" for index, amount in enumerate(AMOUNTS)]
HEADER = "name,amount\n"


def get_anomaly_kinds(table):
    return [oddity.kind for oddity in table.oddities]


def test_long_table_raises_when_last_row_is_a_sum_with_unknown_label(read_table, get_read_error):
    content = "".join([HEADER, *RECORDS, f"Worldwide,{sum(AMOUNTS)}\n"])
    assert "Worldwide" in get_read_error(content)
    assert read_table(content, totals="drop").rows == LONG_ROW_COUNT


def test_long_table_keeps_large_last_record(read_table):
    assert read_table("".join([HEADER, *RECORDS, "Worldwide,900000\n"])).rows == LONG_ROW_COUNT + 1


def test_long_table_drops_unlabelled_subtotals(read_table):
    lines = [HEADER]
    for start in range(0, LONG_ROW_COUNT, 20_000):
        lines += [*RECORDS[start : start + 20_000], f",{sum(AMOUNTS[start : start + 20_000])}\n"]
    assert read_table("".join(lines)).rows == LONG_ROW_COUNT


@pytest.mark.parametrize(
    "content",
    [
        "Ann,Red\nBob,Blue\nCy,Red\n",
        "Ann,ann@shop.example\nBob,bob@shop.example\nCy,cy@shop.example\n",
        "https://shop.example/a\nhttps://shop.example/b\nhttps://shop.example/c\n",
    ],
)
def test_text_table_raises_when_first_row_looks_like_a_record(read_table, get_read_error, content):
    assert "--header-row 0" in get_read_error(content)
    assert read_table(content, header_row=0).rows == 3
    assert read_table(content, header_row=1).rows == 2


@pytest.mark.parametrize(
    ("second_block", "expected"),
    [
        ("city,country\nParis,France\nRome,Italy\n", ["second_table"]),
        ("Di,Green\nEd,Green\n", []),
        ("Di,Blue\n\nEd,Green\n", []),
    ],
)
def test_text_block_is_flagged_only_when_it_may_start_with_a_header(
    read_table, second_block, expected
):
    table = read_table(f"name,team\nAnn,Red\nBob,Blue\nCy,Red\n\n{second_block}")
    assert get_anomaly_kinds(table) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["50.00 Dr", "9.00 Cr", "100.00 Dr"], ["mixed"]),
        (["$1.2M", "$900K", "$3bn"], ["mixed"]),
        (["12A", "12B", "12C"], []),
    ],
)
def test_amounts_with_suffixes_are_flagged(read_table, cells, expected):
    table = read_table(
        "id,value\n" + "".join(f"{index},{cell}\n" for index, cell in enumerate(cells))
    )
    assert get_anomaly_kinds(table) == expected
