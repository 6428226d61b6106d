import errno
import os

import pytest

from handrail.sandbox import File

pytestmark = pytest.mark.usefixtures("available")


def test_exec_reads_inputs_and_saves_outputs_in_a_new_directory(handrail, tmp_path):
    (tmp_path / "in.csv").write_text("a\n2\n3\n")
    code = (
        "import pandas as pd\ndf = pd.read_csv('in.csv')\ndf.to_csv('conftest.py')\nint(df.a.sum())"
    )
    (tmp_path / "job.py").write_bytes(code.replace("\n", "\r\n").encode("utf-8-sig"))
    result = handrail("exec job.py --file in.csv")
    assert (result.code, result.out) == (0, "5\n")
    assert [path.parent.name[:13] for path in tmp_path.rglob("conftest.py")] == ["handrail-out-"]
    assert handrail("exec job.py --file in.csv --out here --json").json["files"] == [
        "here/conftest.py"
    ]
    assert "Nothing ran" in handrail("exec job.py --file in.csv --out here").err


def test_exec_is_blocked_by_the_screen_and_by_isolation(handrail, tmp_path):
    (tmp_path / ".env").write_text("canary")
    (tmp_path / "job.py").write_text(f"print(open({str(tmp_path / '.env')!r}).read())")
    screened, isolated = handrail("exec job.py"), handrail("exec job.py --no-screen")
    assert (screened.code, screened.err.startswith("REJECTED before execution")) == (1, True)
    assert (isolated.code, isolated.out) == (1, "")
    assert "FileNotFoundError" in isolated.err or "PermissionError" in isolated.err
    (tmp_path / "job.py").write_text("print(open('given').read())")
    (tmp_path / "given").write_text("readable")
    assert handrail("exec job.py --no-screen --file given").out == "readable\n"


def test_exec_names_the_directory_when_the_disk_is_full(handrail, tmp_path, monkeypatch):
    def raise_enospc(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(File, "save", raise_enospc)
    (tmp_path / "job.py").write_text("open('result', 'w').close()")
    result = handrail("exec job.py --no-screen --out results")
    assert (result.code, "Can't write results: No space" in result.err) == (1, True)


def test_exec_escapes_control_characters(handrail, tmp_path):
    (tmp_path / "job.py").write_text("print('\\x1b[2J'); raise ValueError('\\x1b[2J')")
    result = handrail("exec job.py")
    assert "[2J" in result.out
    assert "\x1b" not in result.out + result.err


def test_doctor_reports_each_isolation_layer(handrail, available):
    output = handrail("doctor --json").json
    layers = {
        check["name"]: check["holds"] for check in output["checks"] if check["kind"] == "wall"
    }
    assert output["usable"]
    assert layers == {"namespaces": available.namespaces, "Landlock": available.landlock >= 3}
