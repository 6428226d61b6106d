import os
import re
import subprocess
import sys
import tempfile

import pytest

from tests.support.requirements import require_capability


@pytest.mark.parametrize("suite", ["guest/isolation/test_containment.py", "host/test_limits.py"])
def test_suite_passes_as_ordinary_user(suite, available):
    from tests.sandbox import ordinary_user

    require_capability(
        os.geteuid() == 0, "only root can run the suite both as root and as an ordinary user"
    )
    command = [sys.executable, ordinary_user.__file__, "-m", "pytest", f"tests/sandbox/{suite}"]
    options = ["-q", "--confcutdir=tests/sandbox", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, ordinary_user.NOBODY, ordinary_user.NOBODY)
        inherited = {name: os.environ[name] for name in ("PATH", "CI") if name in os.environ}
        overrides = {"HOME": home, "TMPDIR": home, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        result = subprocess.run(
            [*command, *options],
            env=inherited | overrides,
            capture_output=True,
            text=True,
            timeout=600,
        )
    require_capability(
        result.returncode != ordinary_user.UNAVAILABLE, "root can't create a mount namespace here"
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr
    require_capability(
        re.search(r"^\d+ passed in", result.stdout, re.MULTILINE), result.stdout[-2000:]
    )
