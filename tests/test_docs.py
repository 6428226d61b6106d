import re
from pathlib import Path

import pytest

from handrail.policy.policy import Policy
from handrail.server.settings import load_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def _use_example_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").write_text("region,revenue\nNorth,2\nSouth,3\n")


def find_code_blocks(language, pages):
    return [
        pytest.param(block, id=f"{page.name}-{index}")
        for page in pages
        for index, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", find_code_blocks("python", PAGES))
def test_python_example_runs(code, request):
    if "Sandbox" in code or "analyze(" in code:
        request.getfixturevalue("available")
    exec(code, namespace := {"__name__": "example"})
    assert "cell" not in namespace or (
        namespace["cell"].ok and Path("charts/figure-1.png").exists()
    )


@pytest.mark.parametrize("text", find_code_blocks("yaml", PAGES))
def test_policy_example_loads_without_warnings(text, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("SHOP_TOKEN", "dummy-token")
    monkeypatch.setenv("WEBHOOK_SECRET", "A" * 32)
    for name in ("SLACK_URL", "MAIL_URL"):
        monkeypatch.setenv(name, "json://127.0.0.1")
    (tmp_path / "handrail.yaml").write_text(text)
    policy = Policy(tmp_path / "handrail.yaml")
    load_settings(policy)
    assert policy.warnings() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_page_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings),
        ]
