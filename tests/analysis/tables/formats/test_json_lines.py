import pytest

from tests.analysis.tables.files import ParsedFile, get_parse_error


def test_json_lines_keep_exact_numbers_and_late_keys():
    table = ParsedFile(
        '{"id": "007", "price": 1.234, "at": "2024-03-14", "who": null, "ok": true}\r\n\n'
        '{"price": 0.10, "id": "8", "who": {"name": " Ana "}, "tags": [1, "a"], "at": NaN}\n'
    )
    assert table.text == (
        'id,price,at,ok,who.name,tags\n007,1.234,2024-03-14,True,,\n8,0.100,,,Ana,[1,"a"]\n'
    )
    assert ParsedFile('[\n {"a": 1},\n {"a": "2.5"}\n]').format_column("a") == ["1.0", "2.5"]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ('{"a": 1', "line 2"),
        ('{"a": 1, "a": 2}', "duplicate key"),
        ("[1]", "Line 2 is not a JSON object"),
        ('{"a": "\\ud800"}', "invalid Unicode"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested"),
        ('{"a":' + "[" * 100_000, "nested"),
        ('{"a": 1e999999999999999999999}', "out of range"),
    ],
    ids=lambda text: text[:20],
)
def test_json_error_names_the_line_or_cause(second, expected):
    assert expected in get_parse_error('{"a": 1}\n' + second)


@pytest.mark.parametrize(
    "content",
    [
        '{"count": 2, "results": [{"a": 1}, {"a": 4}]}',
        '{\n "orders": [\n  {"a": 1},\n  {"a": 4}\n ]\n}\n',
    ],
)
def test_json_envelope_returns_its_records(content):
    assert (table := ParsedFile(content)).text == "a\n1\n4\n"
    assert "the list under" in table.notes


def test_json_single_record_returns_one_row():
    assert ParsedFile('{"id": 7, "items": [{"a": 1}, {"a": 4}]}\n')["id"] == [7]
    assert ParsedFile('{\n "id": 7\n}')["id"] == [7]


def test_json_oriented_by_columns_raises():
    assert 'orient="records"' in get_parse_error('{"a":{"0":1,"1":2},"b":{"0":3,"1":4}}')


def test_json_after_a_comment_raises():
    assert "JSON on line 1" in get_parse_error('// orders\n{"a": 1, "b": 2}\n')
