import pytest


@pytest.fixture
def db(tmp_path):
    """The check runs no SQL of its own, so one database is enough."""
    return str(tmp_path / "handrail.db")
