from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.analysis.tables.files import ParsedFile, build_csv, get_parse_error


def parse_cells(cells, separator=",", **options):
    return ParsedFile(build_csv(cells.split("|"), separator), **options)


def format_cells(table):
    return "|".join(value or "" for value in table.format_column("x"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|-2|+3|0", "1|-2|3|0"),
        ("1|.5|-0.25", "1.00|0.50|-0.25"),
        ("1.234|5.678", "1.234|5.678"),
        ("1,234|5.5", "1234.0|5.5"),
        ("1,234|5,5", "1.234|5.500"),
        ("1,234|1,234,567", "1234|1234567"),
        ("1,234|0,567", "1.234|0.567"),
        ("1,250|310", "1250|310"),
        ("$1,234|$2,345", "1234|2345"),
        ("1.234.567|2.345", "1234567|2345"),
        ("1 234,5|12\u202f345", "1234.5|12345.0"),
        ("1'234.50|1\u2019000", "1234.50|1000.00"),
        ("12,34,567.5|1,00,000", "1234567.5|100000.0"),
        ("($5.00)|$(6.00)|-$7|$-8|9-|\u221210|$ -", "-5.00|-6.00|-7.00|-8.00|-9.00|-10.00|0.00"),
        ("5,50 €|-7 €|(8,00 €)", "5.50|-7.00|-8.00"),
        ("EUR 5.50|7 EUR", "5.50|7.00"),
        ("Rs. 500|Rs.20", "500|20"),
        ("CHF 12.\u2013|CHF 1'234.50|-3.-", "12.00|1234.50|-3.00"),
        ("12,-|7,50", "12.00|7.50"),
        ("1 200 Ft|300 Ft", "1200|300"),
        ("%12,5|%7", "0.125|0.070"),
        ("1.5|-|--|.|2", "1.5||||2.0"),
        ("$5.50|7", "5.50|7.00"),
        ("12%|7.5 %|-100%|0", "0.120|0.075|-1.000|0.000"),
        ("5 kg|7.5kg", "5.0|7.5"),
        ("1e3|2.5E-2|1.234e+03", "1000.000|0.025|1234.000"),
        ("\uff11\uff12|3", "12|3"),
        ("1|NA|n/a|-|NULL||nan|5", "1|||||||5"),
        ("9223372036854775807|1", "9223372036854775807|1"),
        ("12345678901234567890.12|1", "12345678901234567890.12|1.00"),
        ("1.123456789012345678|2", "1.123456789012345678|2.000000000000000000"),
        ("0.30000000000000004|1", "0.30000000000000004|1.0"),
        ("1.5|inf|-Infinity", "1.5|inf|-inf"),
        ("1e-300|1", "1e-300|1.0"),
        ("TRUE|false|", "True|False|"),
    ],
)
def test_formatted_numbers_are_parsed_exactly(cells, expected):
    table = parse_cells(cells)
    assert format_cells(table) == expected
    assert not isinstance(table["x"][0], str)


@pytest.mark.parametrize(
    "cells",
    [
        "01234|55555",
        "+4915112345678|+33123456789",
        "192.168.100.200|10.100.100.100",
        "1.2.10|1.3.11|2.0.12",
        "12-34-56|40-47-84",
        "555-1234|555-9876",
        "12A|14B",
        "5k|7k",
        "10²|20²",
        "0x10|0x20",
        "NA|US|None|-",
        "yes|no",
        "2024-01|2024-02",
        "Jan 2024|May 2024",
        "Mar-24|Apr-24",
        "12:30|14:00",
        "1_000|2_000",
        "=1+1|@SUM(A1)",
    ],
)
def test_codes_and_labels_stay_text(cells):
    assert parse_cells(cells)["x"] == cells.split("|")


@pytest.mark.parametrize(
    "cells",
    [
        "1|2|3|C4",
        "1.5|2.5|ask|call",
        "12345678901234567890123|1",
        "007.50|010.00",
        "1e999|1",
        "12E3|1002",
    ],
)
def test_numbers_that_must_stay_text_are_flagged(cells):
    table = parse_cells(cells)
    assert (table["x"], table.oddities) == (cells.split("|"), [("x", "mixed")])


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        ("1,234|5,678", ",", "--decimal-mark"),
        ("1,234|5,678", ";", "--decimal-mark"),
        ("1.234|5.678", ";", "--decimal-mark"),
        ("1.234|5.678", "\t", "--decimal-mark"),
        ("1,234|567", ",", "--decimal-mark"),
        ("€1.234|€5.678", ",", "--decimal-mark"),
        ("1.250|310", ",", "--decimal-mark"),
        ("1.5|2,5", ";", '"2,5" on line 3'),
        ("$5|€6", ",", '"€6" on line 3'),
        ("5%|6", ",", "mixes units"),
        ("1.5|2.5|3.5|about 4", ",", '"about 4" on line 5'),
        ("1.5|2.5|3.5|1,23,4.5", ",", "line 5"),
        ("03/04/2025|05/06/2025", ",", "--date-order dmy or --date-order mdy"),
        ("03.04.2025|05.06.2025", ",", "--date-order"),
        ("25/01/14|25/02/20", ",", "--date-order ymd"),
        ("13/04/2025|04/13/2025", ",", "mixes date orders"),
        ("2025-01-01|2025-01-02|2025-01-03|2025-02-30", ",", '"2025-02-30" on line 5'),
        ("2025-01-01 10:00Z|2025-01-01 11:00", ",", "line 3 has none"),
    ],
)
def test_ambiguous_or_inconsistent_column_error_names_the_column_and_cause(
    cells, separator, expected
):
    content = build_csv(cells.split("|"), separator)
    assert expected in (message := get_parse_error(content))
    assert '"x"' in message
    assert ParsedFile(content, text_columns="X")["x"] == cells.split("|")


def test_version_column_stays_text():
    assert ParsedFile("app_version,conversion\n1.10,1.10\n1.1,1.1\n").text == (
        "app_version,conversion\n1.10,1.10\n1.1,1.10\n"
    )


def test_option_resolves_an_ambiguous_column():
    assert format_cells(parse_cells("1,234|5,678", decimal_mark=".")) == "1234|5678"
    assert format_cells(parse_cells("1,234|5,678", decimal_mark=",")) == "1.234|5.678"
    assert format_cells(parse_cells("1.234|5.678", decimal_mark=",")) == "1234|5678"
    assert format_cells(parse_cells("03/04/2025", date_order="dmy")) == "2025-04-03"
    assert format_cells(parse_cells("03/04/2025", date_order="mdy")) == "2025-03-04"
    assert format_cells(parse_cells("25/01/14", date_order="ymd")) == "2025-01-14"
    assert format_cells(parse_cells("1.5|2.5|tbd|-999|3", missing="tbd, -999")) == "1.5|2.5|||3.0"


def test_other_columns_resolve_ambiguity_only_when_they_agree():
    assert ParsedFile('a,x\n2.50,"1,234"\n')["x"] == [1234]
    assert ParsedFile("a;x\n2,50;1.234\n")["x"] == [1234]
    assert ParsedFile("a;x\n2,50;1,234\n")["x"] == [Decimal("1.234")]
    assert "--decimal-mark" in get_parse_error("a;b;x\n2,50;2.50;1.234\n")
    assert "--decimal-mark" in get_parse_error("version;x\n2.5;1,234\n")
    assert "--decimal-mark" in get_parse_error('a,x\n"2,50",1.234\n')
    assert ParsedFile("a,x\n31/01/2025,03/04/2025\n")["x"] == [date(2025, 4, 3)]
    assert ParsedFile("a;x\nq;03.04.2025\n")["x"] == [date(2025, 4, 3)]
    assert "--date-order" in get_parse_error("a,b,x\n31/01/2025,01/31/2025,03/04/2025\n")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("2025/1/4|2025.02.03|2025年3月2日", "2025-01-04|2025-02-03|2025-03-02"),
        ("4 Jan 2025|04-FEB-25|March 2nd, 2025", "2025-01-04|2025-02-04|2025-03-02"),
        ("Tue, 4 Mar 2025|4. März 2025|4 de marzo de 2025", "2025-03-04|2025-03-04|2025-03-04"),
        ("1/31/25|2/3/25", "2025-01-31|2025-02-03"),
        ("14/01/25|20/02/25|01/03/25", "2025-01-14|2025-02-20|2025-03-01"),
        ("01/01/2025|02/02/2025", "2025-01-01|2025-02-02"),
        ("2025-03-04|31/01/2025", "2025-03-04|2025-01-31"),
        ("2025-03-04 00:00:00|2025-03-05T00:00", "2025-03-04|2025-03-05"),
        ("1/31/2025 12:05 AM|1/31/2025 12:05:09 pm", "2025-01-31 00:05:00|2025-01-31 12:05:09"),
        ("2025-03-04|2025-03-04 10:00:00.5", "2025-03-04 00:00:00|2025-03-04 10:00:00.500000"),
        ("2025-03-04T10:00:00.1234567", "2025-03-04 10:00:00.123456"),
        (
            "2025-03-04T23:30:00-05:00|2025-03-04T10:00:00Z",
            "2025-03-05 04:30:00|2025-03-04 10:00:00",
        ),
    ],
)
def test_formatted_dates_are_parsed(cells, expected):
    table = parse_cells(cells)
    assert format_cells(table) == expected
    assert isinstance(table["x"][0], date)


def test_zone_shifts_short_years_and_error_cells_are_flagged():
    assert parse_cells("2025-03-04T23:30:00-05:00").oddities == [("x", "time_zone")]
    assert parse_cells("2025-03-04T23:30:00+00:00").oddities == []
    assert parse_cells("31/01/45").oddities == [("x", "short_years")]
    table = parse_cells("1.5|#DIV/0!|2")
    assert (format_cells(table), table.oddities) == ("1.5||2.0", [("x", "errors")])
    assert "line 3" in table.notes


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [
        ("Order Date", "45671", date(2025, 1, 14)),
        ("orderDate", "45671.5", datetime.fromisoformat("2025-01-14 12:00")),
        ("date", "20250114", date(2025, 1, 14)),
        ("date", "20251399", 20251399),
        ("Sales To Date", "45671", 45671),
        ("update", "45671", 45671),
        ("amount", "45671", 45671),
    ],
)
def test_number_is_converted_to_date_only_when_column_name_ends_in_date(name, cell, value):
    assert ParsedFile(build_csv([cell], name=name))[name] == [value]
