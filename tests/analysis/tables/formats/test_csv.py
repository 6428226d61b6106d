import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.analysis.tables import TableError, limits
from handrail.analysis.tables.diagnostics import Diagnostics
from handrail.analysis.tables.formats import csv as csv_format
from tests.analysis.tables.files import ParsedFile, get_parse_error

HEADER = "day,town,amount\n"
BODY = "2024-03-14,Köln,1200.50\n2024-05-20,Genève,-80.25\n2024-07-31,São Paulo,45.00\n"
CLEAN = HEADER + BODY
GERMAN = (
    "day;town;amount\n14.03.2024;Köln;1.200,50\n20.05.2024;Genève;-80,25\n31.07.2024;São Paulo;45\n"
)

EQUIVALENT_FILES = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "double-spaced": CLEAN.replace("\n", "\n\n"),
    "no last line end": CLEAN.rstrip(),
    "padded with zero bytes": CLEAN + "\0\0\0",
    "end-of-file mark": CLEAN + "\x1a",
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "cells wrapped for Excel": CLEAN.replace("Köln", '="Köln"'),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", " | "),
    "german": GERMAN,
    "german with tabs": GERMAN.replace(";", "\t"),
    "german with a title": "Umsatz, netto\n\n" + GERMAN,
    "declared separator": "sep=^\n" + CLEAN.replace(",", "^"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "padded quotes": "".join('"' + x.replace(",", '" , "') + '"\n' for x in CLEAN.splitlines()),
    "no-break spaces": CLEAN.replace("Köln", "\xa0Köln\xa0"),
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after every record": HEADER + BODY.replace("\n", ",\n"),
    "separator after the header": HEADER.replace("\n", ",\n") + BODY,
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "code fence": f"```csv\n{CLEAN}```\n",
    "concatenated": HEADER + BODY.replace("2024-07", f"\ufeff{HEADER}2024-07"),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_dialect_and_encoding_variants_parse_to_the_same_table(content):
    assert ParsedFile(content).table.equals(ParsedFile(CLEAN).table)
    assert ParsedFile(content).text == CLEAN


def test_clean_file_has_no_notes():
    assert ParsedFile(CLEAN).notes == ""


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1,5\n2,25\n3,75\n", ["1.50", "2.25", "3.75"]),
        ("x\n1.234,50\n2\n", ["1234.50", "2.00"]),
        ('x\n"a;b"\n"c;d"\n', ["a;b", "c;d"]),
        ("x\na;b\nc\nd\n", ["a;b", "c", "d"]),
        ("x,y\na;b;c,1\nd;e;f,2\n", ["a;b;c", "d;e;f"]),
        ("x;y, net\na;1,5\nb;2,5\n", ["a", "b"]),
        ("y;x\nLee, A, Jr;1\nWu, B, Sr;2\n", ["1", "2"]),
        ('x,y\n5" nail,1\n"say ""hi""",2\n"two\nlines",3\n', ['5" nail', 'say "hi"', "two\nlines"]),
        ('x,y\n"a"" ,b",1\n', ['a" ,b']),
        ("x\ty\n\t1\na\t2\n", [None, "a"]),
        ("[id],x\n1,a\n", ["a"]),
    ],
)
def test_separators_and_quotes_inside_values_are_preserved(content, expected):
    assert ParsedFile(content).format_column("x") == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CLEAN + "2024-08-01,Paris, Texas,5.00\n", "4 fields on line 5"),
        (CLEAN + "2024-08-01,Paris, Texas,\n", "4 fields on line 5"),
        (CLEAN + "2024-08-01,Par", "2 fields on line 5"),
        (CLEAN + "2024-0", "1 field on line 5"),
        (HEADER + BODY.replace(".", ","), "4 fields on line 2"),
        ('a,b\n"two\nlines",1\nx,2,3\ny,4\n', "line 4"),
        ('a,b\n1,"open\n2,x\n3,y\n', "line 2 opens with a quote"),
        ('a,b\n1,"open\n2,x\n3,"again\n', "line 2 opens with a quote"),
        ("", "empty"),
        (" \n,,\n", "empty"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (bytes(range(128)) * 4, "not text"),
        ("<html><table>", "HTML"),
    ],
)
def test_malformed_file_error_names_the_line_or_cause(content, expected):
    assert expected in get_parse_error(content)


@pytest.mark.parametrize(
    ("town", "encoding"),
    [("Москва", "cp1251"), ("東京都", "shift_jis"), ("北京", "gbk"), ("Wrocław", "cp1250"),
     ("Zürich", "mac_roman"),],
)  # fmt: skip
def test_ambiguous_encoding_requires_the_encoding_option(town, encoding):
    content = f"town,n\n{town},1\n".encode(encoding)
    assert "--encoding" in get_parse_error(content)
    assert ParsedFile(content, encoding=encoding)["town"] == [town]


@pytest.mark.parametrize(
    "town", ["Zürich", "St John\u2019s", "£5 shop", "Muñoz", "Tromsø", "25°C", "Crème brûlée"]
)
def test_cp1252_word_at_end_of_long_file_is_decoded(town):
    table = ParsedFile(("town,n\n" + "Rome,1\n" * 30_000 + f"{town},2\n").encode("cp1252"))
    assert table["town"][-1] == town
    assert town[:8] in table.notes


def test_late_accent_among_codes_is_decoded_as_cp1252():
    rows = "".join(f"{n},2025-01-{n % 28 + 1:02},c{n % 9},{n % 10}\n" for n in range(30_000))
    table = ParsedFile(f"id,d,city,v\n{rows}1,2025-01-01,Zürich,1\n".encode("cp1252"))
    assert table["city"][-1] == "Zürich"


@pytest.mark.parametrize("town", ["Zürich", "£5 shop", "Muñoz", "Tromsø", "Größe", "Conceição"])
def test_short_cp1252_file_is_decoded_or_requires_the_encoding_option(town):
    try:
        outcome = ParsedFile(f"town,n\n{town},2\n".encode("cp1252"))["town"]
    except TableError as error:
        outcome = "--encoding, such as cp1252" in str(error)
    assert outcome in ([town], True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("город,товар\nМосква,книги для детей\nКазань,новые столы и стулья\n", "cp1251"),  # noqa: RUF001
        ("店舗,商品\n東京,りんごのジュース\n大阪,みかんとぶどう\n", "shift_jis"),
        ("town,n\nRome,1\nOslo,2\n", "utf-16-le"),
    ],
)
def test_unambiguous_encoding_is_detected(text, encoding):
    assert ParsedFile(text.encode(encoding)).text == text


def test_invalid_utf8_byte_is_flagged_and_explicit_encoding_reports_its_line(read_table):
    content = CLEAN.encode() + b"2024-08-01,Cr\xe8te,1\n"
    assert ("town", "garbled") in [
        (oddity.column, oddity.kind) for oddity in read_table(content).oddities
    ]
    assert "Line 5" in get_parse_error(content, encoding="utf-8")


def test_text_identical_in_two_encodings_needs_no_option():
    content = "Date;Libellé;Montant\n14/01/2025;Café;1\xa0234,50 €\n15/01/2025;Thé;-12,00 €\n"
    content += ";Total général;1\xa0222,50 €\n"
    assert ParsedFile(content.encode("cp1252"))["Libellé"] == ["Café", "Thé"]


def test_separator_option_accepts_a_name():
    assert ParsedFile("a b\nx 1\ny   2\n", separator="space").text == "a,b\nx,1\ny,2\n"


def get_rows_or_error(data):
    try:
        grid = csv_format.read_grid(data, ",", Diagnostics())
    except TableError as error:
        return str(error)
    rows = zip(grid.lines, grid.field_counts, grid.get_rows(range(len(grid.lines))), strict=False)
    return [(line, row[:width]) for line, width, row in rows if any(row)]


@st.composite
def generate_csv(draw):
    cells = st.text('ab ,"\n\r1é', max_size=4) | st.sampled_from(["x", "12", ""])
    rows = draw(st.lists(st.lists(cells, min_size=2, max_size=2), min_size=4, max_size=20))
    csv.writer(
        file := io.StringIO(), lineterminator=draw(st.sampled_from(["\n", "\r\n"]))
    ).writerows(rows)
    text = file.getvalue()
    offset = draw(st.integers(0, len(text)))
    return (
        text[:offset] + draw(st.sampled_from(["", "", '"', ",", "\n", " ", "\r"])) + text[offset:]
    ).encode()


@settings(max_examples=200)
@given(generate_csv())
def test_arrow_parser_agrees_with_strict_parser(data):
    with pytest.MonkeyPatch.context() as patch:
        strict = get_rows_or_error(data)
        patch.setattr(csv_format, "BLOCK_BYTES", 16)
        assert get_rows_or_error(data) == strict


def test_multi_block_file_keeps_line_numbers_and_late_values(monkeypatch):
    monkeypatch.setattr(csv_format, "BLOCK_BYTES", 2000)
    body = "".join(f"{n},a,{n % 7}\n" for n in range(3000))
    table = ParsedFile(f"Title\n\nid,kind,n\n{body}3000,b,0.5\nTotal,,8994.5\n")
    assert (len(table["n"]), sum(table["n"]), table.oddities) == (3001, 8994.5, [])
    assert "line 3002" in get_parse_error(f"id,kind,n\n{body}1,2,3,4\n{body}")


def test_read_raises_when_column_or_cell_limit_is_exceeded(monkeypatch):
    assert "2,000 columns" in get_parse_error("a," * 1_000_000)
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    assert "1,000 cells" in get_parse_error("a," * 100 + "\n" * 100)
