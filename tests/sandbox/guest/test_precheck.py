import ast

import pytest

from handrail.sandbox.guest.precheck import ALLOWED_IMPORTS, check_cell
from tests.sandbox.helpers import run_successfully


def get_rejection(code):
    return check_cell(ast.parse(code), set(ALLOWED_IMPORTS), {})


@pytest.mark.parametrize(
    "code",
    [
        "import os",
        "import re, os.path as p",
        "import requests",  # begins like `re`
        "from os import path",
        "from . import x",
        "from .pandas import x",
        "print(open('x'))",
        "reader = open",
        "open = open('x')",
        "eval('1')",
        "exec('1')",
        "compile('1', '', 'eval')",
        "input()",
        "breakpoint()",
        "__import__('os')",
        "__builtins__",
        "().__class__",
        "int.__subclasses__()",
        "f'{len.__self__}'",
        "def f(): return f.__globals__",
        "getattr(f, '__code__')",
        "from json import __builtins__ as b",
    ],
)
def test_check_cell_rejects_denied_code_with_line_number(code):
    assert get_rejection(f"x = 1\n\n{code}").startswith("REJECTED before execution: line 3: ")


@pytest.mark.parametrize(
    "code",
    [
        "import pandas as pd, numpy as np, matplotlib.pyplot as plt",
        "from scipy import stats; from scipy.stats import *",
        "import re, itertools, warnings, decimal",
        "import asyncio, threading, concurrent.futures; from pathlib import Path",
        "pd.__version__, type(x).__name__, x.__class__.__name__",
        "if __name__ == '__main__': pass",
        "re.compile('a'), df.eval('a + b'), df.open",
        "open, close = df['open'], df['close']; close - open",
        "def scale(input): return input * 2",
        "class A(B):\n  def __init__(self): super().__init__()",
        "print('import os; open(x).__class__')  # eval(x)",
    ],
)
def test_check_cell_accepts_ordinary_analysis_code(code):
    assert get_rejection(code) is None


def test_rejected_cell_executes_no_line(sandbox):
    cell = sandbox.run("x = 1; print(x)\nimport os")
    assert (cell.ok, cell.stdout) == (False, "")
    assert cell.error.startswith("REJECTED before execution: line 2: importing os")
    assert "NameError" in sandbox.run("x").error


def test_every_allowed_module_imports_in_sandbox(sandbox):
    run_successfully(sandbox, "import " + ", ".join(ALLOWED_IMPORTS))


def test_allow_imports_extends_list_for_one_sandbox_only(start_sandbox):
    sandbox = start_sandbox(allow_imports=["os.path", "html"])
    run_successfully(sandbox, "import html.parser, pandas; from os import path")
    assert "REJECTED" in sandbox.run("from os import environ").error
    assert "REJECTED" in start_sandbox().run("import html").error
