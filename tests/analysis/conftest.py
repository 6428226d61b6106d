from contextlib import closing

import pytest

from handrail.analysis import analyze
from handrail.analysis.dataset import Dataset
from handrail.analysis.tables import read_tables
from handrail.testing import ScriptedModel
from tests.analysis import scripts


@pytest.fixture
def sales(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    (path := tmp_path / "work" / "sales.csv").write_text(scripts.SALES)
    return path


@pytest.fixture(scope="session")
def dataset(tmp_path_factory, available):
    directory = tmp_path_factory.mktemp("dataset")
    (directory / "sales.csv").write_text(scripts.SALES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HANDRAIL_CACHE", str(directory / "cache"))
        tables = read_tables([directory / "sales.csv"])
    with closing(Dataset(tables)) as dataset:
        yield dataset


@pytest.fixture
def run_analysis(sales, available):
    def run_analysis(
        analyst=None, verifier=None, question=scripts.QUESTION, files=sales, **options
    ):
        """Analyse the sample table with scripted models, which by default give correct values."""
        models = (analyst or [scripts.build_report()], verifier or scripts.build_verifier_turns())
        model, verifier_model = (ScriptedModel(s) if isinstance(s, list) else s for s in models)
        return analyze(files, question, model=model, verifier=verifier_model, **options)

    return run_analysis
