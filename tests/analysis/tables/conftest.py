import pytest

from handrail.analysis.tables import ReadOptions, TableError, read_tables


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tables"


@pytest.fixture
def save_file(tmp_path):
    def save_file(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_file


@pytest.fixture
def read_table(save_file):
    def read_table(content, name="t.csv", **options):
        (table,) = read_tables([save_file(content, name)], ReadOptions(**options))
        return table

    return read_table


@pytest.fixture
def get_read_error(read_table):
    def get_read_error(content, name="t.csv", **options):
        with pytest.raises(TableError) as caught:
            read_table(content, name, **options)
        return str(caught.value)

    return get_read_error
