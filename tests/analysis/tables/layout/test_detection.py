import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from handrail.analysis.tables import TableError
from tests.analysis.tables.files import ParsedFile, get_parse_error

HEADER = "region,item,units,amount\n"
NORTH = "North,pen,3,120.50\nNorth,ink,4,80.25\n"
SOUTH = "South,pen,5,45.00\nSouth,pad,9,310.10\n"
BODY = NORTH + SOUTH
CLEAN = HEADER + BODY
PAIRS = "region,amount\nNorth,200.75\nSouth,355.10\nEast,17.00\n"
WORDS = "name,town,role\nAna,Rome,cook\nBo,Oslo,pilot\nCy,Lima,nurse\n"

EQUIVALENT_FILES = {
    "title": "Sales report\n" + CLEAN,
    "padded titles": "Sales report,,,\n2024,,,\n,,,\n" + CLEAN,
    "centred title": ",Sales report,,\n" + CLEAN,
    "title with commas": "Sales of pens, pads, and ink\n\n" + CLEAN,
    "comments": "# made by a tool, version 2, on Monday, at noon\n# rows: 4\n" + CLEAN,
    "details": "Account,Main\nExported,2024-05-01\nRows,4\n\n" + CLEAN,
    "wide details": "From,2024-01-01,To,2024-05-01\n\n" + CLEAN,
    "wide details in words": "Report:,Sales,Owner:,Ana\n\n" + CLEAN,
    "group names": "Who,,Figures,\n" + CLEAN,
    "units": HEADER + ",-,pcs,(EUR)\n" + BODY,
    "rule": HEADER + "------,----,--,------\n" + BODY,
    "survey questions": HEADER
    + "Where?,What?,How many?,Cost\n"
    + ",".join(['"{""ImportId"":""Q""}"'] * 4)
    + "\n"
    + BODY,
    "margin": CLEAN + "All,-,21,555.85\n",
    "blank rows": HEADER + "\n" + NORTH + ",,,\n  \n" + SOUTH + "\n,,,\n",
    "total": CLEAN + "Total,,21,555.85\n",
    "total after a gap": CLEAN + "\nGRAND TOTAL:,,,555.85\n",
    "short total": CLEAN + "Total,555.85\n",
    "total in the second column": CLEAN + ",Summe,21,555.85\n",
    "total in a number column": CLEAN + ",,Total,555.85\n",
    "total with every cell filled": CLEAN + "Total,All,21,555.85\n",
    "total with dashes": CLEAN + "Total,-,21,555.85\n",
    "total with a longer label": CLEAN + "Total for 2024,,21,555.85\n",
    "total with no label": CLEAN + ",,21,555.85\n",
    "total in an unknown language": CLEAN + "Összesen,,21,555.85\n",
    "total with a currency": CLEAN + 'Total,,21,"$555.85"\n',
    "total on top": HEADER + "Total,,21,555.85\n" + BODY,
    "total and average": CLEAN + "Total,,21,555.85\nAverage,,5.25,138.96\nMax,,9,310.10\n",
    "subtotals": f"{HEADER}{NORTH}Sum,,7,200.75\n{SOUTH}Subtotal,,14,355.10\nTotal,,21,555.85\n",
    "excel's subtotals": f"{HEADER}{NORTH}North Total,,7,200.75\n{SOUTH}South Total,,14,355.10\n",
    "pivot subtotals": f"{HEADER}{NORTH}North,Total,7,200.75\n{SOUTH}South,Total,14,355.10\n",
    "subtotals with no word": f"{HEADER}{NORTH}North,,7,200.75\n{SOUTH}South,,14,355.10\n",
    "bare subtotals": f"{HEADER}{NORTH},,7,200.75\n\n{SOUTH},,14,355.10\n,,21,555.85\n",
    "subtotals above": f"{HEADER}Total North,,7,200.75\n{NORTH}Total South,,14,355.10\n{SOUTH}",
    "footnote": CLEAN + "Source: the shop,,,\n",
    "footnotes after a gap": CLEAN + "\nAll figures are net,,,\nConfidential,,,\n",
    "one word after a gap": CLEAN + ",,,\nConfidential,,,\n",
    "row count": CLEAN + "(4 rows)\n",
    "footer details": CLEAN + "\nExported by,Ana,,\nExported on,2024-05-01,,\n",
    "everything": "Sales\n\n" + CLEAN + "Total,,21,555.85\n\n* before tax\n",
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_non_data_rows_are_excluded_with_a_note(content):
    table = ParsedFile(content)
    assert table.text == CLEAN
    assert table.notes
    assert table.oddities == []


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Sales\n" + PAIRS, PAIRS),
        ("Report,Sales\nExported,2024-05-01\n\n" + PAIRS, PAIRS),
        ("Owner:,Ana\n" + PAIRS, PAIRS),
        (PAIRS + "Total,572.85\n", PAIRS),
        (PAIRS + "Total revenue,572.85\n", PAIRS),
        (PAIRS + ",572.85\n", PAIRS),
        (PAIRS + "Total,572.85\nAverage,190.95\n", PAIRS),
        ("Staff\n\n" + WORDS, WORDS),
        ("Staff,,\nOwner,Ana,\n\n" + WORDS, WORDS),
        ("Takings\n\namount\n5\n7\n", "amount\n5\n7\n"),
        ("year,n\n2023,5\n2024,7\nTotal,12\n", "year,n\n2023,5\n2024,7\n"),
        ("a;n\nx;1.200,5\ny;2.000\nSumme;3.200,5\n", "a,n\nx,1200.5\ny,2000.0\n"),
        ("a,n\nx,5\nTotal,5\n", "a,n\nx,5\n"),
        (
            "year,sex,n\n2023,F,15\n2023,M,16\n2023,Total,31\n2024,F,17\n2024,M,18\n2024,Total,35\n",
            "year,sex,n\n2023,F,15\n2023,M,16\n2024,F,17\n2024,M,18\n",
        ),
    ],
)
def test_non_data_rows_are_excluded_from_narrow_tables(content, expected):
    assert ParsedFile(content).text == expected


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "North,Total Wine,2,19.99\n",
        CLEAN + "North,Total,2,19.99\nSouth,Total,1,5.00\n",
        CLEAN + "North,Total,2,19.99\n",
        CLEAN + "North,Dim Sum,2,19.99\n",
        CLEAN + "West,,2,19.99\n",
        CLEAN + ",,2,19.99\n",
        CLEAN + "West,,,\n",
        CLEAN + "New Mexico,,,\n",
        CLEAN + "West,pen,21,19.99\n",
        PAIRS + "Total Wine,5.00\n",
        PAIRS + "Notebooks,\n",
        WORDS + "Max,Bern,cook\n",
        WORDS + "Total,Paris,owner\n",
        "name,age\nMax,31\nMin,25\nAna,40\n",
        "grade,n\nGood,4\nAverage,9\nPoor,2\n",
        "a,n\nx,1\ny,2\nz,3\n",
        "a,b\n1,1\n2,2\n3,3\n",
        "a,n\nx,0\ny,0\n,0\n",
        "a,n\nx,100.25\ny,100.25\n",
        "item,n\nPaper,5\nPages,6\nReport cover,7\n",
        "region,2023,2024\nNorth,5,6\nSouth,7,8\n",
        "source,n\na,1\nb,tbd\nc,3\n",
        "name,n\na,tbd\nb,2\nc,3\n",
        "name,age\nAna,30\nBo,40\nMax,35\n",
        "shop,n\nAldi,5\nTotal Wine,5\nLidl,2\n",
        "region,2024-01-31,2024-02-29\nNorth,5,6\nSouth,7,8\n",
        "0,1,2\n5,7,9\n4,4,1\n",
        "source,page\nmail,home\nad,shop\n",
        "Note,n\nx,1\n",
        "a,b,c,d,e\nx,,,,\ny,1,,,\nz,2,3,4,5\n",
        "name\nAna\nBo\n",
        "a,b\n",
        "stat,n\ncount,3.0\nmean,4.0\nstd,4.4\nmin,1.0\n25%,1.5\n50%,2.0\n75%,5.5\nmax,9.0\n",
    ],
)
def test_records_that_resemble_totals_titles_or_footnotes_are_kept(content):
    assert ParsedFile(content).text == content


def test_total_is_flagged_when_it_is_not_the_sum():
    table = ParsedFile(CLEAN + "Total,,99,9000.00\n")
    assert (table.text, table.oddities) == (CLEAN, [(None, "totals_mismatch")])


@pytest.mark.parametrize("last", ["Total,9000.00", "Everything,572.85"])
def test_ambiguous_total_requires_the_totals_option(last):
    assert "line 5" in (message := get_parse_error(f"{PAIRS}{last}\n"))
    assert "--totals" in message
    assert ParsedFile(f"{PAIRS}{last}\n", totals="drop").text == PAIRS
    assert ParsedFile(f"{PAIRS}{last}\n", totals="keep").text == f"{PAIRS}{last}\n"


def test_product_that_matches_a_sum_requires_the_totals_option():
    content = HEADER + NORTH + "North,Total Gym,7,200.75\n" + SOUTH
    assert "--totals" in get_parse_error(content)


@pytest.mark.parametrize("totals", [None, "drop"])
def test_compact_pivot_table_raises_unless_totals_are_kept(totals):
    content = "Row Labels,n\nEast,30\npen,10\nink,20\nWest,12\npen,5\nink,7\nGrand Total,42\n"
    assert "compact pivot table" in get_parse_error(content, totals=totals)
    assert len(ParsedFile(content, totals="keep")["n"]) == 7


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",v\n0,1.5\n1,2.5\n2,7.5\n", "column_1,v\n0,1.5\n1,2.5\n2,7.5\n"),
        (",v,v\n,low,high\nshop,,\nE,1,2\nW,4,9\n", "shop,low,high\nE,1,2\nW,4,9\n"),
        (",v,w\np,a,a\nshop,,\nE,1,2\nW,4,9\n", "shop,v a,w a\nE,1,2\nW,4,9\n"),
        (",a,All\nE,1,1\nW,4,4\nAll,5,5\n", "column_1,a,All\nE,1,1\nW,4,4\n"),
    ],
)
def test_pandas_export_with_an_index_returns_its_records(content, expected):
    assert ParsedFile(content).text == expected


def test_first_record_of_words_is_not_merged_into_the_header():
    records = "Bo,30,5\nCy,40,7\nDi,22,9\n"
    assert ParsedFile(f"name,age,n\nAna,unknown,absent\n{records}")["age"] == [None, 30, 40, 22]
    content = f"name,age,n\nAna,secret,absent\n{records}"
    assert "--header-row 1" in get_parse_error(content)
    assert ParsedFile(content, header_row=1)["name"] == ["Ana", "Bo", "Cy", "Di"]
    assert ParsedFile(content, header_row=2)["Ana"] == ["Bo", "Cy", "Di"]


def test_totals_note_omits_the_total_value():
    assert "555" not in ParsedFile(CLEAN + "Total,,21,555.85\n").notes


def test_calculations_below_a_total_require_a_range():
    content = CLEAN + "Subtotal,,,555.85\nVAT,,,111.17\nTo pay,,,667.02\n"
    assert "--range A1:D5" in get_parse_error(content)
    assert ParsedFile(content, range="A1:D5").text == CLEAN


def test_section_headings_become_a_column():
    table = ParsedFile("item,n\nNorth,\npen,3\nink,4\nTotal,7\n\nSouth,\npen,5\npad,9\nTotal,14\n")
    assert table.text == "item,n,section\npen,3,North\nink,4,North\npen,5,South\npad,9,South\n"


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (",,2023,\nregion,item,units,amount\n", "region,item,units,amount"),
        (",,2023,2024\nregion,item,n,n\n", "region,item,2023 n,2024 n"),
        ("region,item,Sold,\n,,units,amount\n", "region,item,units,amount"),
        (
            "region,item,Sold,Net\nname,name,units,amount\n",
            "region name,item name,Sold units,Net amount",
        ),
        (",item,n,N\n", "column_1,item,n,N_2"),
        ("a,a,a_2, b \t c\n", "a,a_3,a_2,b c"),
    ],
)
def test_column_names_are_unique(header, names):
    assert ParsedFile(header + BODY).text == f"{names}\n{BODY}"


def test_group_names_extend_across_their_columns():
    table = ParsedFile(",Q1,,Q2,\nregion,units,amount,units,amount\nNorth,1,2,3,4\nSouth,5,6,7,9\n")
    assert table.names == ["region", "Q1 units", "Q1 amount", "Q2 units", "Q2 amount"]


def test_unnamed_index_column_keeps_the_first_row_as_header():
    assert ParsedFile(",town,role\nAna,Rome,cook\nBo,Oslo,pilot\n").names == [
        "column_1",
        "town",
        "role",
    ]


def test_headerless_file_requires_header_row_and_keeps_all_records():
    assert "--header-row 0" in get_parse_error(BODY)
    assert ParsedFile(BODY, header_row=0).text == "column_1,column_2,column_3,column_4\n" + BODY
    assert ParsedFile("x,5,y,6\n" + CLEAN, header_row=2).text == CLEAN
    assert "line 9" in get_parse_error(CLEAN, header_row=9)


@pytest.mark.parametrize(
    ("content", "ranges"),
    [
        (CLEAN + "\n" + CLEAN, "A1:D5, A7:D11"),
        ("Actual,,,\n" + CLEAN + "Budget,,,\n" + CLEAN, "A2:D6, A8:D12"),
        (CLEAN + "Total,,21,555.85\n" + CLEAN, "A1:D6, A7:D11"),
        (CLEAN + "\n" + PAIRS, "A1:D5, A7:B10"),
        (PAIRS + "\n" + CLEAN, "A1:B4, A6:D10"),
        (PAIRS + "\nitem,cost\npen,1.50\n", "A1:B4, A6:B7"),
        (WORDS + "\nname,town,age\nAna,Rome,31\nBo,Oslo,40\n", "A1:C4, A6:C8"),
        ("a,n,,a,n\nx,1,,y,2\nz,3,,w,4\n", "A1:B3, D1:E3"),
        ("a,n,,b,m\nx,1,,y,2\nz,3,,,\n", "A1:B3, D1:E2"),
    ],
)
def test_multiple_tables_error_lists_their_ranges(content, ranges):
    assert f"at {ranges}. Select one, as with --range" in get_parse_error(content)


def test_range_selects_one_of_multiple_tables():
    assert ParsedFile(CLEAN + "\n" + PAIRS, range="A7:B10").text == PAIRS
    assert ParsedFile(CLEAN + "\n" + PAIRS, range="a1:d5").text == CLEAN
    assert ParsedFile(CLEAN, range="C1:D").names == ["units", "amount"]
    assert "All cells in --range are empty" in get_parse_error(CLEAN, range="K1:L9")


def test_record_with_a_word_among_numbers_is_not_the_header():
    assert ParsedFile(",name,n\na,Bo,tbd\nb,Cy,3\nc,Di,4\n")["name"] == ["Bo", "Cy", "Di"]


def test_records_with_nulls_are_kept_when_they_match_a_sum():
    rows = [
        f"{'' if n % 4 == 2 else 'a'},x,{n * n % 7 + 1000 * (1 + (n % 4 == 2))}" for n in range(400)
    ]
    assert len(ParsedFile("\n".join(["a,b,n", *rows]))["n"]) == 400


def test_coincidental_match_among_many_total_labels_drops_no_row():
    rows = [
        f"a,{1000 + n}\nb,{2001 + n}\nTotal Wine {n},{3011 if n == 5 else 7}" for n in range(20)
    ]
    assert len(ParsedFile("\n".join(["shop,n", *rows]))["n"]) == 60


def test_leading_subtotal_covers_the_last_row_of_its_group():
    table = ParsedFile(
        "a,b,n\nTotal x,,1111\nx,p,1000\nx,q,111\nTotal y,,3456\ny,p,3000\ny,q,456\n"
    )
    assert (table["n"], table.oddities) == ([1000, 111, 3000, 456], [])


@given(
    st.lists(st.tuples(st.sampled_from(["p", "q", ""]), st.integers(1, 5)), min_size=2),
    st.booleans(),
)
@example([("p", 1), ("", 1), ("q", 4), ("q", 1), ("p", 5)], False)
def test_small_coincidental_sums_drop_no_record(rows, has_total):
    numbers = [number for _, number in rows]
    lines = [f"{label},{number}" for label, number in rows] + [f"Total,{sum(numbers)}"] * has_total
    try:
        outcome = ParsedFile("\n".join(["a,n", *lines]))["n"]
    except TableError as error:
        outcome = "--totals" in str(error)
    assert outcome in (numbers, True)


@pytest.mark.parametrize(
    ("title", "table"),
    [
        ("Printed by,Desk 2, May 2024", "depth,pressure\n10,2\n20,3\n30,4\n"),
        ("Stock,,,,,Hall B", CLEAN),
    ],
)
def test_title_with_more_fields_than_the_table_is_excluded(title, table):
    parsed = ParsedFile(f"{title}\n{table}")
    assert parsed.text == table
    assert "Left out line 1, above the header" in parsed.notes


@pytest.mark.parametrize("second_row", ["kg,cm", "---,---"])
def test_name_beyond_the_fields_of_all_later_rows_is_a_ragged_row_error(second_row):
    error = get_parse_error(f"weight,height,age\n{second_row}\n61,170\n75,182\n80,177\n")
    assert "Found 2 fields on line 3, but 3 on line 1." in error
