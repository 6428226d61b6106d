"""The results of cells: output, errors, figures, files and inputs."""

import os
from pathlib import Path

import pytest

from handrail.errors import SandboxError
from handrail.sandbox import Sandbox, Walls
from tests.sandbox.helpers import run_successfully

PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]);"


def get_filenames(cell):
    return [file.name for file in cell.files]


def test_variables_persist_across_cells_and_errors(sandbox):
    run_successfully(sandbox, "x = 20\ndef double(): return 2 * x")
    failed = sandbox.run("x += 1\n1 / 0")
    assert (failed.ok, failed.variables_kept, failed.stopped_by) == (False, True, None)
    assert run_successfully(sandbox, "double()").stdout == "42\n"


def test_last_expression_is_displayed(sandbox):
    expected = {
        "'a'": "'a'\n",
        "1\n2": "2\n",
        "print(1)": "1\n",
        "None": "",
        "'é';  # hidden": "",
        "1  # shown;": "1\n",
        "x = 1": "",
        "": "",
        "display(1, 2)": "1\n2\n",
        "print(1); exit(); print(2)": "1\n",
        "import dataclasses as d\n@d.dataclass\nclass P: x: 'int'\nP(1)": "P(x=1)\n",
    }
    assert {code: run_successfully(sandbox, code).stdout for code in expected} == expected


def test_warnings_are_interleaved_with_output(sandbox):
    cell = run_successfully(
        sandbox, "import warnings; print('a'); warnings.warn('careful'); print('b')"
    )
    assert cell.stdout.startswith("a\n<cell 1>:1: UserWarning: careful")
    assert cell.stdout.endswith("b\n")


def test_libraries_print_no_font_warnings_or_progress_bars(sandbox):
    assert (
        run_successfully(sandbox, f"{PLOT} plt.title('x', fontfamily='No Such Font');").stdout == ""
    )
    setting = "import duckdb; duckdb.sql(\"select current_setting('enable_progress_bar')\")"
    assert run_successfully(sandbox, f"{setting}.fetchall()").stdout == "[(False,)]\n"


def test_traceback_contains_only_cell_frames(sandbox):
    run_successfully(sandbox, "import pandas as pd\ndef pick(table):\n    return table['missing']")
    error = sandbox.run("table = pd.DataFrame()\npick(table)").error
    frames = [line.strip() for line in error.splitlines() if line.startswith("  File")]
    assert frames == ['File "<cell 2>", line 2, in <module>', 'File "<cell 1>", line 3, in pick']
    assert "return table['missing']" in error
    assert error.endswith("KeyError: 'missing'")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("x = 1\nif x", "line 2"),
        ("return 1", "SyntaxError"),
        ("\0", "null bytes"),
        ("'\ud800'", "UnicodeEncodeError"),
        ("(" * 5000, "SyntaxError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("exit(3)", "SystemExit: 3"),
        ("class E(Exception):\n  def __str__(self): raise SystemExit\nraise E", "E: "),
        ("raise ValueError('😀' * 3_000_000)", "characters omitted"),
        ("#" * 200_000, "REJECTED before execution"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_invalid_code_returns_error_and_keeps_variables(code, expected, sandbox):
    run_successfully(sandbox, "kept = 1")
    cell = sandbox.run(code)
    assert expected in cell.error
    assert "handrail" not in cell.error
    assert run_successfully(sandbox, "kept").stdout == "1\n"


def test_traceback_carets_align_on_last_line(sandbox):
    for suffix in ("", "\n"):
        *_, line, carets, _ = sandbox.run(f"x = 1 + 1 / 0{suffix}").error.splitlines()
        assert carets.index("^") == line.index("/")


def test_matplotlib_magic_is_skipped_except_inside_string(sandbox):
    code = "%matplotlib inline\nif 1:\n  %matplotlib agg\nprint('''\n%matplotlib x''')\n1 / 0"
    cell = sandbox.run(code)
    assert cell.stdout == "\n%matplotlib x\n"
    assert "line 6" in cell.error


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("x = 1\n%timeit x", "no % magics"),
        ("%%time\nx = 1", "no % magics"),
        ("!pip install x", "! commands"),
        ("from IPython.display import display", "display() is built in"),
        ("import pandas; pandas.read_csv('/no/such/sales.csv')", "working directory"),
        ("import pathlib; pathlib.Path('.').chmod(0o700)", "can't change a file's mode"),
    ],
)
def test_error_includes_hint_for_unsupported_operation(code, hint, screen, start_sandbox):
    assert hint in start_sandbox(screen=screen).run(code).error


def test_savefig_prints_note_when_figure_is_empty(sandbox):
    assert run_successfully(sandbox, f"{PLOT} plt.savefig('a.png')").stdout == ""
    assert (
        "figure is empty"
        in run_successfully(sandbox, f"{PLOT} plt.show(); plt.savefig('b.png')").stdout
    )


def test_run_sends_code_larger_than_socket_buffer(sandbox):
    assert run_successfully(sandbox, f"len('{'😀' * 140_000}')").stdout == "140000\n"


def test_stdout_is_restored_after_cell_closes_it(start_sandbox):
    sandbox = start_sandbox(screen=False)
    run_successfully(sandbox, "import sys; sys.stdout.close()")
    assert run_successfully(sandbox, "print(1)").stdout == "1\n"


def test_reading_stdin_raises_eof_error(start_sandbox):
    assert "EOFError" in start_sandbox(screen=False).run("input()").error


def test_crash_reports_cause_and_keeps_output_and_files(start_sandbox):
    sandbox = start_sandbox(screen=False)
    cell = sandbox.run("import ctypes; print(1); open('a', 'w').close(); ctypes.string_at(0)")
    assert (cell.stopped_by, cell.variables_kept) == ("crash", False)
    assert (cell.stdout, get_filenames(cell)) == ("1\n", ["a"])
    assert "Segmentation fault" in cell.error
    assert "exit code 3" in sandbox.run("import os; os._exit(3)").error
    assert run_successfully(sandbox, "1").variables_kept


def test_figure_is_returned_once_by_cell_that_created_it(sandbox):
    shown = run_successfully(sandbox, f"{PLOT} plt.show(); {PLOT} plt.show()")
    assert get_filenames(shown) == ["figure-1.png", "figure-2.png"]
    assert shown.files[0].data.startswith(b"\x89PNG")
    assert get_filenames(run_successfully(sandbox, "plt.show()")) == []
    assert get_filenames(
        run_successfully(sandbox, f"{PLOT} plt.savefig('own.png'); plt.show()")
    ) == ["own.png"]
    changed = run_successfully(
        sandbox, f"{PLOT} plt.savefig('own.png'); plt.title('later'); plt.show()"
    )
    assert get_filenames(changed) == ["own.png", "figure-3.png"]
    assert get_filenames(
        run_successfully(sandbox, f"import matplotlib; matplotlib.use('Agg'); {PLOT}")
    ) == ["figure-4.png"]


def test_failed_cell_figure_is_not_returned_by_next_cell(sandbox):
    assert get_filenames(sandbox.run(f"{PLOT} 1 / 0")) == []
    assert get_filenames(run_successfully(sandbox, "plt.show()")) == []


def test_file_is_returned_after_each_rewrite_of_same_size(start_sandbox):
    sandbox = start_sandbox(screen=False)
    for digit in "0123456789":
        (file,) = run_successfully(sandbox, f"print({digit}, file=open('n.txt', 'w'))").files
        assert file.data == f"{digit}\n".encode()


def test_file_is_usable_after_sandbox_closes(start_sandbox, tmp_path):
    sandbox = start_sandbox(screen=False)
    (file,) = run_successfully(
        sandbox, "import os; os.mkdir('out'); print(1, file=open('out/a.txt', 'w'))"
    ).files
    sandbox.close()
    assert file.save(tmp_path) == tmp_path / "out/a.txt"
    assert (tmp_path / "out/a.txt").read_text() == Path(file).read_text() == "1\n"
    with pytest.raises(FileExistsError):
        file.save(tmp_path)
    assert (
        run_successfully(start_sandbox([file], screen=False), "open('a.txt').read()").stdout
        == "'1\\n'\n"
    )


def test_random_seeds_differ_between_sandboxes(start_sandbox):
    code = """
import random, numpy as np, pandas as pd, scipy.stats, duckdb
print(random.random(), np.random.random(), scipy.stats.norm.rvs())
print(pd.RangeIndex(10**5).to_series().sample(3).to_numpy().tobytes().hex())
print(duckdb.sql("select random()").fetchall()[0][0])
"""
    first, second = (run_successfully(start_sandbox(), code).stdout.split() for _ in range(2))
    assert [a != b for a, b in zip(first, second, strict=True)] == [True] * 5


def test_input_resolves_by_name_and_path_through_symlinks(start_unscreened, tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/my données.csv").write_text("x")
    (tmp_path / "hop").symlink_to("real")
    (tmp_path / "link.csv").symlink_to("hop/../hop/my données.csv")
    monkeypatch.chdir(tmp_path)
    sandbox = start_unscreened({"a.csv": "link.csv", "b é.csv": "real/my données.csv"})
    paths = ["a.csv", "b é.csv", str(tmp_path / "link.csv")]
    cell = run_successfully(sandbox, f"print(*(open(path).read() for path in {paths}))")
    assert (cell.stdout, cell.files) == ("x x x\n", ())


def test_input_resolves_through_parent_directory(start_unscreened, tmp_path, monkeypatch):
    for name in ("data", "notebooks", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/a.csv").write_text("x")
    (tmp_path / "notebooks/.env").touch()
    (tmp_path / "link.csv").symlink_to("other/../data/a.csv")
    monkeypatch.chdir(tmp_path / "notebooks")
    sandbox = start_unscreened(["../data/a.csv", "../link.csv"])
    assert (
        run_successfully(sandbox, "print(open('a.csv').read(), open('link.csv').read())").stdout
        == "x x\n"
    )
    assert not sandbox.run(f"open('{tmp_path}/notebooks/.env')").ok


def test_cell_has_note_when_host_replaces_input(start_unscreened, walls, tmp_path):
    input_path, new = tmp_path / "a.csv", tmp_path / "new"
    input_path.write_text("first")
    sandbox, read = start_unscreened([input_path]), "print(open('a.csv').read())"
    input_path.write_text("second")
    cell = run_successfully(sandbox, read)
    assert (cell.stdout, cell.notes) == ("second\n", ())
    new.write_text("third")
    new.replace(input_path)
    cell = sandbox.run(read)
    assert "replaced" in cell.notes[0]
    assert "a.csv" in cell.notes[0]
    assert cell.stdout == "second\n" if walls.namespaces else "changed on the host" in cell.error


def test_start_raises_when_input_is_unreadable(start_sandbox, tmp_path):
    (tmp_path / "unreadable.csv").touch(mode=0)
    with pytest.raises(SandboxError, match=r"Permission denied: 'unreadable\.csv'"):
        start_sandbox([tmp_path / "unreadable.csv"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"files": ["no-such.csv"]}, "no-such.csv was not found"),
        ({"files": [os.path.dirname(__file__)]}, "not a regular file"),
        ({"files": [os.devnull]}, "not a regular file"),
        ({"files": __file__}, "must be a list"),
        ({"files": [1]}, "must be a list"),
        ({"files": [__file__, __file__]}, "used twice"),
        ({"files": {"../x": __file__}}, "not a plain file name"),
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"timeout": None}, "timeout must be"),
        ({"memory_mb": -1}, "memory_mb must be"),
        ({"disk_mb": 0}, "disk_mb must be"),
        ({"threads": 1.5}, "threads must be"),
        ({"screen": None}, "screen must be"),
        ({"allow_imports": "os"}, "must be a list"),
        ({"allow_imports": ["a b"]}, "not a module name"),
        ({"walls": "none"}, "walls must be"),
        ({"walls": Walls(False, 0)}, "not enough to contain code"),
        ({"walls": Walls(True, -1)}, "is not supported here"),
        ({"walls": Walls(False, 2)}, "No code was run"),
        ({"walls": Walls(False, 99)}, "is not supported here"),
    ],
)
def test_sandbox_raises_when_option_is_invalid(options, message, available):
    with pytest.raises(SandboxError, match=message):
        Sandbox(**options).run("1")


def test_cell_returns_file_changed_through_memory_mapping(sandbox):
    sandbox.run("import numpy as np; data = np.memmap('data.bin', mode='w+', shape=2); data[0] = 1")
    assert [file.data for file in sandbox.run("data[1] = 2").files] == [b"\x01\x02"]
    assert sandbox.run("data[1]").files == ()
    reopened = sandbox.run(
        "del data; other = np.memmap('data.bin', mode='r+'); other += 1; del other"
    )
    assert [file.data for file in reopened.files] == [b"\x02\x03"]
