"""Other platforms, simulated by disabling features in a host, and the results of `diagnose`."""

import json
import platform
from dataclasses import asdict

import pytest

from handrail.errors import SandboxError
from handrail.sandbox import Sandbox, Walls, diagnose, diagnostics, libc, warm
from handrail.sandbox.platform import _LIBRARIES
from tests.sandbox.helpers import run_host
from tests.support.requirements import require_capability

HOST_WITHOUT = """
import dataclasses, errno, json, pyseccomp
syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for name in {calls!r}:
    syscall_filter.add_rule(pyseccomp.ERRNO(errno.EPERM), name)
syscall_filter.load()
from handrail.sandbox import Sandbox, diagnose
try:
    result = Sandbox().run("1 + 1").stdout
except Exception as error:
    result = f"{{type(error).__name__}}: {{error}}"
print(json.dumps([result, dataclasses.asdict(diagnose())]))
"""


def run_host_without(calls, tmp_path):
    result, diagnosis = json.loads(run_host(HOST_WITHOUT.format(calls=calls), tmp_path))
    enforced_layers = [c["name"] for c in diagnosis["checks"] if c["kind"] == "wall" and c["holds"]]
    return result, diagnosis["usable"], enforced_layers


@pytest.mark.parametrize(
    ("denied_call", "remaining"),
    [
        pytest.param("mount", "Landlock", id="unshare works but the next step fails"),
        pytest.param("landlock_create_ruleset", "namespaces", id="no Landlock"),
    ],
)
def test_sandbox_uses_remaining_layer_when_one_fails(denied_call, remaining, available, tmp_path):
    require_capability(available.namespaces and available.landlock >= 3, "this needs both layers")
    assert run_host_without([denied_call], tmp_path) == ("2\n", True, [remaining])


def test_sandbox_raises_with_requirements_when_no_layer_works(available, tmp_path):
    result, usable, enforced_layers = run_host_without(
        ["unshare", "landlock_create_ruleset"], tmp_path
    )
    assert result.startswith("SandboxError")
    assert all(word in result for word in ("unshare", "landlock_create_ruleset", "WSL2"))
    assert (usable, enforced_layers) == (False, [])


@pytest.mark.parametrize("abi", [1, 2, 4, 5])
def test_each_landlock_abi_runs_code_and_denies_root_listing(abi, available, start_sandbox):
    require_capability(
        available.namespaces and available.landlock >= abi, f"this needs Landlock ABI {abi}"
    )
    sandbox = start_sandbox(walls=Walls(True, abi), screen=False)
    assert sandbox.run("import os; open('a', 'w').close()").ok
    assert "PermissionError" in sandbox.run("os.listdir('/')").error


@pytest.mark.parametrize(("machine", "table"), [("x86_64", "X86_64"), ("aarch64", "AARCH64")])
def test_syscall_numbers_match_libseccomp(machine, table, available):
    import pyseccomp

    numbers = {**libc._SYSCALL_NUMBERS, "pivot_root": libc._PIVOT_ROOT[machine]}
    architecture = getattr(pyseccomp.Arch, table)
    assert {name: pyseccomp.resolve_syscall(architecture, name) for name in numbers} == numbers


@pytest.mark.parametrize("system", ["Darwin", "Windows"])
def test_sandbox_raises_with_alternatives_on_unsupported_os(system, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    for entry_point in (Sandbox, warm):
        with pytest.raises(SandboxError, match=f"{system}.*WSL2.*Docker"):
            entry_point()
    assert not diagnose().usable


def test_package_imports_without_unix_modules_or_extra(tmp_path):
    code = f"""
import os, platform, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", *{_LIBRARIES}]))
del os.fork, os.register_at_fork
platform.system, platform.machine = lambda: "Linux", lambda: "x86_64"
import handrail.sandbox
print(*sorted({{name.split(".")[1] for name in sys.modules if name.startswith("handrail.")}}))
try:
    handrail.sandbox.Sandbox().run("1")
except handrail.errors.SandboxError as error:
    print(error)
"""
    imported, error = run_host(code, tmp_path).splitlines()
    assert imported == "backoff errors lazy sandbox"
    assert 'pip install ".[analysis]"' in error


def test_diagnose_reports_every_layer_and_limit_as_json(available):
    report = json.loads(json.dumps(asdict(diagnose())))
    assert report["usable"], report
    assert {check["name"]: check["holds"] for check in report["checks"]} == {
        "namespaces": available.namespaces,
        "Landlock": available.landlock >= 3,
        **dict.fromkeys(["timeout", "memory", "disk", "open files", "threads", "output"], True),
        "live sandboxes": True,
    }


def test_diagnose_detects_leaking_layer_and_unenforced_limit(available, monkeypatch):
    def create_faulty_sandbox(files=(), **options):
        options.pop("open_files", None)
        return Sandbox([*files, *(path.with_name("secret") for path in files)], **options)

    monkeypatch.setattr(diagnostics, "Sandbox", create_faulty_sandbox)
    report = diagnose()
    failed = [check.detail for check in report.checks if not check.holds]
    assert not report.usable
    assert "did not block: reading a file" in failed
    assert "open_files=16 was not enforced." in failed


@pytest.mark.parametrize(
    ("code", "holds"),
    [
        ("raise OSError(errno.EMFILE, 'any text')", True),
        ("raise OSError(errno.EPERM, 'Too many open files')", False),
    ],
)
def test_limit_check_reads_the_errno_and_not_the_message(code, holds, available):
    pattern = "OSError(errno=errno.EMFILE)"
    assert diagnostics._check_limit("open files", code, pattern, open_files=16).holds is holds


def test_output_check_fails_when_output_is_not_truncated(available, monkeypatch):
    monkeypatch.setattr(diagnostics, "Sandbox", lambda **options: Sandbox())
    assert diagnostics._check_output_limit().detail == "output_chars=100 was not enforced."


def test_diagnose_fails_when_control_cell_fails(available, monkeypatch):
    monkeypatch.setattr(diagnostics, "Sandbox", lambda files=(), **options: Sandbox(**options))
    report = diagnose()
    assert not report.usable
    assert "could not be tested: the control cell failed" in [c.detail for c in report.checks]
