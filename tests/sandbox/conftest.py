import sys
from contextlib import ExitStack

import pytest

from handrail.sandbox import Sandbox, Walls
from tests.support import requirements
from tests.support.requirements import require_capability

# Repeated here, because the unprivileged run loads no conftest above this one.
available = requirements.available

# These import Linux-only modules.
LINUX_ONLY = ["guest/isolation/test_containment.py", "host/test_workdir.py"]
collect_ignore = [] if sys.platform == "linux" else LINUX_ONLY


@pytest.fixture(scope="session", params=["both", "namespaces", "landlock", "landlock-abi-3"])
def walls(request, available):
    """Each combination of isolation layers under which every guarantee must hold."""
    namespaces = request.param in ("both", "namespaces")
    require_capability(available.namespaces or not namespaces, "user namespaces are not available")
    if request.param == "namespaces":
        return Walls(namespaces, 0)
    require_capability(available.landlock >= 3, "Landlock ABI 3 is not available")
    return Walls(namespaces, 3 if request.param == "landlock-abi-3" else available.landlock)


@pytest.fixture
def start_sandbox(available):
    """Starts sandboxes, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda *files, **options: stack.enter_context(Sandbox(*files, **options))


@pytest.fixture
def start_unscreened(start_sandbox, walls):
    """Starts sandboxes without the screen, under each combination of layers."""
    return lambda *files, **options: start_sandbox(*files, walls=walls, screen=False, **options)


@pytest.fixture
def sandbox(start_sandbox):
    return start_sandbox()
