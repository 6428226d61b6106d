"""Outside CI, skip a test that fails because an optional package is missing."""

import os
import re

import pytest

OPTIONAL = (
    *("agents", "apprise", "chardet", "duckdb", "fastapi", "jinja2", "langchain", "langchain_core"),
    *("langgraph", "matplotlib", "mcp", "mcp_types", "nbformat", "numpy", "openpyxl", "pandas"),
    *("platformdirs", "playwright", "prometheus_client", "psycopg", "pyarrow", "pydantic_ai"),
    *("python_calamine", "scipy", "standardwebhooks", "starlette", "uvicorn"),
)
_MISSING = re.compile(
    rf"(?m)^E .*(No module named '(?:{'|'.join(OPTIONAL)})'|needs the `\w+` extra)"
)


def _skip_if_missing(report):
    if report.failed and os.environ.get("CI") != "true":
        missing = _MISSING.search(report.longreprtext)
        if missing:
            reason = f'Skipped: {missing[1]}. Install it with: pip install ".[dev]"'
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, reason)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _skip_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skip_if_missing((yield))
