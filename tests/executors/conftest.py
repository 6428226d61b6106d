import pytest

from tests.mcp.support import Upstream


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path)
