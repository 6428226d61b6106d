from datetime import date, datetime, time, timedelta

import pytest

from handrail.analysis.tables import ReadOptions, limits, read_tables
from tests.analysis.tables.files import ParsedFile, build_workbook, get_parse_error, replace_part

HEADER = ["day", "region", "amount"]
NORTH = [[date(2024, 3, 4), "North", 1200.5], [date(2024, 5, 6), "North", 80.25]]
SOUTH = [[date(2024, 7, 8), "South", -45], [date(2024, 9, 10), "South", 310.1]]
ROWS = [HEADER, *NORTH, *SOUTH]
CLEAN = (
    "day,region,amount\n2024-03-04,North,1200.50\n2024-05-06,North,80.25\n"
    "2024-07-08,South,-45.00\n2024-09-10,South,310.10\n"
)
SHEET = "xl/worksheets/sheet1.xml"


def make_merge_edit(*ranges):
    return lambda sheet: [sheet.merge_cells(cells) for cells in ranges]


def hide_sheet(sheet):
    sheet.sheet_state = "hidden"


EQUIVALENT_WORKBOOKS = {
    "plain": lambda: build_workbook(ROWS),
    "away from the corner": lambda: build_workbook([[], [], *([None, None, *row] for row in ROWS)]),
    "merged title": lambda: build_workbook([["Sales"], *ROWS], make_merge_edit("A1:C1")),
    "merged title over a part": lambda: build_workbook(
        [["Sales"], *ROWS], make_merge_edit("A1:B1")
    ),
    "notes first": lambda: build_workbook(
        Intro=[["About this file"], ["All figures are net of tax."]], Data=ROWS
    ),
    "notes in pairs": lambda: build_workbook(
        Notes=[["Author", "Ana"], ["Version", 2]], Data=ROWS, Sheet3=[]
    ),
    "hidden sheet": lambda: build_workbook(Data=ROWS, Lists=ROWS, edit=hide_sheet),
    "total": lambda: build_workbook([*ROWS, ["Total", None, 1545.85]]),
    "uncalculated total": lambda: build_workbook([*ROWS, ["Total", None, "=SUM(C2:C5)"]]),
    "bare uncalculated total": lambda: build_workbook([*ROWS, [None, None, "=SUM(C2:C5)"]]),
    "subtotals": lambda: build_workbook(
        [
            HEADER,
            *NORTH,
            [None, "North Total", 1280.75],
            *SOUTH,
            [None, "South Total", 265.1],
            [None, "Grand Total", 1545.85],
        ]
    ),
    "subtotals by formula": lambda: build_workbook(
        [
            HEADER,
            *NORTH,
            [None, "North", "=SUBTOTAL(9,C2:C3)"],
            *SOUTH,
            [None, "South", "=SUBTOTAL(9,C5:C6)"],
        ]
    ),
    "merged labels": lambda: build_workbook(ROWS, make_merge_edit("B2:B3", "B4:B5")),
    "numbers and dates as text": lambda: build_workbook(
        [HEADER, ["4 March 2024", "North ", "1.200,50"], *ROWS[2:]]
    ),
    "formatting far away": lambda: build_workbook(
        ROWS, lambda s: setattr(s["XFD1048576"], "number_format", "0.0")
    ),
}


@pytest.mark.parametrize("build_content", EQUIVALENT_WORKBOOKS.values(), ids=EQUIVALENT_WORKBOOKS)
def test_workbook_variants_parse_to_the_same_table_as_csv(build_content):
    table = ParsedFile(build_content())
    assert table.table.equals(ParsedFile(CLEAN).table)
    assert table.oddities == []


@pytest.mark.parametrize(
    ("header_rows", "merges", "names"),
    [
        (
            [["region", "Q1", None, "Q2"], [None, "n", "sum", "n", "sum"]],
            ["A1:A2", "B1:C1", "D1:E1"],
            ["region", "Q1 n", "Q1 sum", "Q2 n", "Q2 sum"],
        ),
        (
            [[None, 2023, None, 2024], ["region", "n", "net", "n", "net"]],
            ["B1:C1", "D1:E1"],
            ["region", "2023 n", "2023 net", "2024 n", "2024 net"],
        ),
        (
            [["region", "Units", None, "Net"], [None, 2023, 2024, 2023, 2024]],
            ["A1:A2", "B1:C1", "D1:E1"],
            ["region", "Units 2023", "Units 2024", "Net 2023", "Net 2024"],
        ),
        (
            [["region", "Sales"], [None, "Q1", "Q2", "Q3", "Q4"]],
            ["A1:A2", "B1:E1"],
            ["region", "Q1", "Q2", "Q3", "Q4"],
        ),
        (
            [["Report"], [None, "Plan", None, None, None], ["region", "n", "net", "x", "y"]],
            ["A1:E1", "B2:C2"],
            ["region", "n", "net", "x", "y"],
        ),
    ],
)
def test_merged_two_row_header_produces_distinct_names(header_rows, merges, names):
    table = ParsedFile(
        build_workbook(
            [*header_rows, ["North", 1, 2, 3, 4], ["South", 5, 6, 7, 9]], make_merge_edit(*merges)
        )
    )
    assert (table.names, table[names[1]]) == (names, [1, 5])
    assert str(header_rows[-2][1]) in " ".join(names) + table.notes


def test_merged_amount_is_counted_once():
    table = ParsedFile(build_workbook(ROWS, make_merge_edit("C2:C3")))
    assert table.format_column("amount") == ["1200.5", None, "-45.0", "310.1"]
    assert table.oddities == [("amount", "merged_cells")]


def test_stacked_tables_require_a_range():
    book = build_workbook(
        [*ROWS, [], ["Targets"], ["region", "target"], ["North", 5], ["South", 6]]
    )
    assert 'Sheet "Data": Found several tables, at A1:C5, A8:B10' in get_parse_error(book)
    assert ParsedFile(book, range="A1:C5").text == CLEAN
    assert ParsedFile(book, range="data!$A$8:$B$10")["target"] == [5, 6]


def test_hidden_rows_are_kept_and_flagged_unless_the_option_is_set():
    def hide_row_and_column(sheet):
        sheet.row_dimensions[3].hidden = sheet.column_dimensions["B"].hidden = True

    table = ParsedFile(book := build_workbook(ROWS, hide_row_and_column))
    assert (table.text, table.oddities) == (CLEAN, [(None, "hidden_rows")])
    assert "row 3" in table.notes
    assert 'hidden column "region"' in table.notes
    assert ParsedFile(book, hidden_rows="drop").format_column("amount") == [
        "1200.5",
        "-45.0",
        "310.1",
    ]
    assert ParsedFile(book, hidden_rows="keep").oddities == []


def test_error_cell_is_null_and_flagged():
    table = ParsedFile(build_workbook([*ROWS, [date(2024, 1, 1), "#N/A", "#DIV/0!"]]))
    assert (table["region"][-1], table["amount"][-1]) == (None, None)
    assert table.oddities == [("region", "errors"), ("amount", "errors")]


def test_formula_raises_unless_it_has_a_calculated_value():
    book = build_workbook([["a", "b"], [1, "=A2*2"], [2, "=A3*2"]])

    def store_formula_value(value):
        return replace_part(
            book, SHEET, lambda xml: xml.replace(b"<v />", b"<v></v>").replace(b"<v></v>", value)
        )

    for uncalculated in (book, store_formula_value(b"<v>0</v>")):
        assert 'Cell B2, in column "b", is a formula with no stored value' in get_parse_error(
            uncalculated
        )
    assert ParsedFile(store_formula_value(b"<v>7</v>"))["b"] == [7, 7]
    assert ParsedFile(book, range="A1:A3")["a"] == [1, 2]


def test_cell_values_match_their_displayed_format():
    def set_zero_padding(sheet):
        sheet["A2"].number_format = sheet["A3"].number_format = "00000"

    noon = datetime.fromisoformat("2024-03-04 12:00")
    table = ParsedFile(
        build_workbook(
            [
                ["zip", "rate", "mixed", "float", "at", "time", "span", "ok", "code"],
                [501, 1.234, 1.234, 0.1 + 0.7, noon, time(9, 5), timedelta(hours=26), True, 1.5],
                [
                    12345,
                    2.345,
                    "5,5",
                    1e-7,
                    date(2024, 1, 2),
                    time(10),
                    timedelta(minutes=1),
                    False,
                    "A",
                ],
            ],
            set_zero_padding,
        )
    )
    assert (
        table.text.splitlines()[1]
        == "00501,1.234,1.234,0.8000000,2024-03-04 12:00:00,09:05:00,26:00:00,True,1.5"
    )
    assert "15 digits" in table.notes
    assert "--decimal-mark" in get_parse_error(
        build_workbook([["a", "x"], ["p", 2.5], ["q", "1.234"]])
    )


def test_each_sheet_is_a_table_unless_one_is_selected(save_file):
    path = save_file(
        build_workbook(**{"Q1 sales": ROWS, "Staff": [["name"], ["Ana"], ["Bo"]]}), "book.xlsx"
    )
    assert [(t.name, t.rows) for t in read_tables([path])] == [
        ("book_Q1_sales", 4),
        ("book_Staff", 2),
    ]
    assert [(t.name, t.rows) for t in read_tables([path], ReadOptions(sheet="staff"))] == [
        ("book", 2)
    ]
    assert 'only "Q1 sales", "Staff"' in get_parse_error(path.read_bytes(), sheet="Q2")
    assert (
        ParsedFile(build_workbook(Data=[["a"]], Lists=ROWS, edit=hide_sheet), sheet="Lists").text
        == CLEAN
    )


def test_oversized_sparse_sheet_raises_before_loading():
    assert "cell XFD1048576" in get_parse_error(
        build_workbook(ROWS, lambda sheet: sheet.cell(1048576, 16384, 1))
    )


def test_workbook_raises_when_unpacked_size_exceeds_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100_000)
    assert "bytes when unpacked" in get_parse_error(
        replace_part(build_workbook(ROWS), SHEET, lambda x: x + b" " * 100_000)
    )
    shared = replace_part(
        build_workbook(ROWS),
        "xl/sharedStrings.xml",
        lambda _: b"<sst><si><t>%b</t></si></sst>" % (b"x" * 30_000),
    )
    cells = b"<worksheet><sheetData><row>%b</row></sheetData></worksheet>" % (
        b'<c t="s"><v>0</v></c>' * 9
    )
    assert "characters of text" in get_parse_error(replace_part(shared, SHEET, lambda _: cells))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda book: book[: len(book) // 2],
        lambda book: replace_part(book, SHEET, lambda xml: xml[:-40]),
        lambda book: replace_part(book, SHEET, lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml),
        lambda book: replace_part(book, SHEET, lambda xml: xml.replace(b'r="A2"', b'r="?"')),
        lambda book: replace_part(book, "xl/_rels/workbook.xml.rels", lambda _: b"<a/>"),
        lambda _: b"\xd0\xcf\x11\xe0" + bytes(600),
    ],
)
def test_corrupt_workbook_raises_table_error(corrupt):
    assert "workbook is corrupt" in get_parse_error(corrupt(build_workbook(ROWS)))


@pytest.mark.parametrize(
    ("second", "oddities"),
    [("[$€-407]#,##0", [("n", "currencies")]), ("[$$-409]#,##0", []), ("[$-409]0.0", [])],
)
def test_amounts_formatted_in_several_currencies_are_flagged(second, oddities):
    def set_currency_formats(sheet):
        sheet["B2"].number_format, sheet["B3"].number_format = '"$"#,##0', second

    assert (
        ParsedFile(
            build_workbook([["a", "n"], ["x", 100], ["y", 250]], set_currency_formats)
        ).oddities
        == oddities
    )
