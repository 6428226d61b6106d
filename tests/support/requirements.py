"""Markers and fixtures for platform requirements."""

import os

import pytest

from handrail import SandboxError
from handrail.sandbox import available_walls

# For tests that do not depend on the database back end.
sqlite_only = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def require_capability(condition, reason):
    """Unless `condition` is true, skip the test with `reason`, or fail it in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def available():
    """The isolation mechanisms that this machine supports."""
    try:
        return available_walls()
    except SandboxError as error:
        return require_capability(False, str(error))
