import io
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from handrail import analyze, exact_json
from handrail.analysis import api
from handrail.analysis.report import claims_file
from handrail.analysis.tables import limits, read_tables
from handrail.analysis.tables.formats import xlsx_scan
from handrail.analysis.tables.query import run_query
from tests.analysis.tables.files import build_workbook, replace_part
from tests.invariants.oversized.probes import (
    HUGE_BYTES,
    create_sparse_file,
    register_probe,
    run_command,
)

SHEET = "xl/worksheets/sheet1.xml"
ROWS = [["a"], [1]]


def read_table_file(name, data=None):
    if data is not None:
        Path(name).write_bytes(data)
    return read_tables([name], cache=Path("cache"))


@register_probe(
    "Tables: File size", limits.MAX_FILE_BYTES, "more than 2,000,000,000 bytes", HUGE_BYTES, False
)
def read_large_file(size):
    read_table_file(create_sparse_file(size, "a,b\n", "a.csv"))


@register_probe("Tables: Columns", limits.MAX_COLUMNS, "more than 2,000 columns", 10**6, False)
def read_many_columns(size):
    read_table_file("a.csv", b"a," * size + b"\n" + b"1," * size)


@register_probe("Tables: Cells", limits.MAX_CELLS, "more than 200,000,000 cells", 4 * 10**8, False)
def read_many_cells(size):
    null_column = pa.chunked_array([pa.nulls(10**6, pa.int8())] * (size // 10**6))
    pq.write_table(pa.table({"a": null_column}), "a.parquet")
    read_table_file("a.parquet")


@register_probe(
    "Tables: CSV field length",
    *(limits.MAX_CELL_CHARACTERS, "10,000,000 characters", 2 * 10**7, False),
)
def read_long_field(size):
    read_table_file("a.csv", b"a,b\n1,2\n3," + b"x" * size)


@register_probe(
    "Tables: Uncompressed Parquet size",
    limits.MAX_UNPACKED_BYTES,
    "when unpacked",
    2 * 10**10,
    False,
)
def read_expanding_parquet(size):
    column = pa.DictionaryArray.from_arrays([0] * (size // 100_000), ["x" * 100_000])
    pq.write_table(pa.table({"a": column}), file := io.BytesIO(), store_schema=False)
    read_table_file("a.parquet", file.getvalue())


@register_probe("Tables: JSON object nesting depth", exact_json.MAX_DEPTH, "nested", 100_000, False)
def read_nested_json(size):
    read_table_file("a.jsonl", b'{"a":' * size + b"1" + b"}" * size)


@register_probe(
    "Tables: Sheets per workbook", limits.MAX_SHEETS, "more than 200 sheets", 300, False
)
def read_many_sheets(size):
    read_table_file("a.xlsx", build_workbook(**{f"s{n}": ROWS for n in range(size)}))


@register_probe(
    "Tables: Uncompressed `.xlsx` size",
    limits.MAX_WORKBOOK_BYTES,
    "when unpacked",
    HUGE_BYTES,
    False,
)
def read_expanding_workbook(size):
    Path("a.xlsx").write_bytes(build_workbook(ROWS))
    with zipfile.ZipFile("a.xlsx", "a") as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "")
        # Set only the declared size, because compressing that much data is slow.
        archive.filelist[-1].file_size = size
    read_table_file("a.xlsx")


@register_probe(
    "Tables: Workbook cells, from A1 to each sheet's last value",
    *(limits.MAX_WORKBOOK_CELLS, "20,000,000 cells", 10**9, False),
)
def read_large_sheet(size):
    read_table_file("a.xlsx", build_workbook(ROWS, lambda sheet: sheet.cell(size // 1000, 1000, 1)))


@register_probe(
    "Tables: Workbook XML nesting depth", xlsx_scan._MAX_DEPTH, "nested too deeply", 10**6, False
)
def read_nested_xml(size):
    nested_xml = b"<a>" * size + b"</a>" * size + b"<sheetData>"
    read_table_file(
        "a.xlsx",
        replace_part(
            build_workbook(ROWS), SHEET, lambda xml: xml.replace(b"<sheetData>", nested_xml)
        ),
    )


@register_probe(
    "Tables: Query result size", limits.MAX_RESULT_CELLS, "10,000,000 cells", 10**12, False
)
def query_large_result(size):
    run_query([], f"SELECT {'true, ' * 100} FROM range({size // 100})")


@register_probe(
    "Analysis: Question length", api.MAX_QUESTION_LENGTH, "1 to 4,000 characters", 10**7, False
)
def ask_long_question(size):
    analyze(create_sparse_file(4, "a\n1\n", "a.csv"), "?" * size)


@register_probe(
    "Analysis: `claims.json` length",
    claims_file.MAX_BYTES,
    "16,777,216 characters",
    HUGE_BYTES,
    False,
)
def verify_large_claims_file(size):
    return run_command("verify", create_sparse_file(size, name=claims_file.FILE_NAME).parent)
