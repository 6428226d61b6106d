import json
import shutil
from hashlib import sha256
from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt

from handrail import HandrailError
from handrail.analysis import ReadOptions, verify
from handrail.analysis.report.claims_file import load_report
from tests.analysis.scripts import (
    ANSWER,
    JUDGMENT,
    REVENUE_SQL,
    SALES,
    RecordingModel,
    build_call,
    build_cell,
    build_judge,
    build_region_claim,
    build_report,
    build_revenue_claim,
    build_verifier_turns,
)

SAVED = Path(__file__).with_name("saved_report")
WORK = "totals = sales.groupby('region').revenue.sum()\ntotals.plot.bar()\nprint(totals.idxmax())"
MARKUP = "\n```\n</pre><script>go()</script><img src=x onerror=go()> ![x](//example.invalid/x)\x1b"


def parse_tags(html):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


def run_notebook(directory):
    notebook = nbformat.read(Path(directory, "notebook.ipynb"), 4)
    nbformat.validate(notebook)
    names = {}
    for notebook_cell in notebook.cells:
        if notebook_cell.cell_type == "code":
            exec(notebook_cell.source, names)


def test_report_directory_has_all_files_and_a_runnable_notebook(run_analysis, sales, capsys):
    analysis = run_analysis([{**build_cell(WORK), "cost_usd": 0.0125}, build_report()], out="out")
    assert sorted(path.name for path in analysis.folder.rglob("*")) == [
        *("chart-1.png", "charts", "claims.json", "handrail.db"),
        *("notebook.ipynb", "report.html", "transcript.md"),
    ]
    page = Path("out/report.html").read_text()
    expected = [
        ANSWER,
        "Verified",
        JUDGMENT,
        "totals.plot.bar()",
        REVENUE_SQL,
        "$0.0125",
        "scripted",
    ]
    for text in (*expected, sha256(sales.read_bytes()).hexdigest(), "is negative in 1 of 6"):
        assert text in page
    links = [
        value
        for _, attributes in parse_tags(page)
        for key, value in attributes.items()
        if key in ("src", "href")
    ]
    assert [link[:22] for link in links] == ["data:image/png;base64,"]
    assert all(part in Path("out/transcript.md").read_text() for part in (WORK, REVENUE_SQL))
    assert str(sales.parent) not in f"{page}{analysis.as_json()}"
    run_notebook("out")
    assert capsys.readouterr().out.splitlines() == [
        "North",
        "top_region: claimed North, recomputed North",
        "top_revenue: claimed 3734.31, recomputed 3734.31",
    ]


def test_unverified_report_shows_both_values_and_omits_draft_answer(run_analysis):
    analysis = run_analysis(
        [
            build_report(
                "North led with 4,234.56.", [build_region_claim(), build_revenue_claim(4234.56)]
            )
        ],
        out="out",
    )
    for text in (analysis.html(), Path("out/claims.json").read_text()):
        assert ("4234.56" in text, "3734.31" in text, "North led" in text) == (True, True, False)
    assert verify("out").reasons[0] == "The report was unverified when it was made."


def test_report_escapes_text_from_data_and_models(run_analysis, sales, tmp_path):
    sales.write_text(SALES.replace("East", "<script>go()</script>").replace("discount", "<iframe>"))
    canary = tmp_path / "canary"
    escape = f"#'''); __import__('pathlib').Path({str(canary)!r}).touch(); ('''"
    cells = [
        build_cell(f"print({MARKUP!r})"),
        build_cell(escape),
        build_cell(f"sales.to_csv({str(canary)!r})"),
    ]
    analyst = [{**build_call("<script>"), "text": MARKUP}, *cells]
    analyst.append(build_report(f"{ANSWER} <script>go()</script>", judgments=[JUDGMENT, MARKUP]))
    question = f"Who led?{MARKUP}"
    analysis = run_analysis(
        analyst, [build_verifier_turns()[0], build_judge(why=MARKUP)], question=question, out="out"
    )
    assert analysis.status == "verified"
    cover = nbformat.read("out/notebook.ipynb", 4).cells[0].source
    for html in (analysis.html(), *map(MarkdownIt().render, (analysis.transcript, cover))):
        assert not {"script", "img", "iframe", "a"} & {tag for tag, _ in parse_tags(html)}
        assert "\x1b" not in html
    run_notebook("out")
    assert not canary.exists()


def test_analyze_raises_before_calling_model_when_output_is_not_empty(run_analysis):
    Path("out").mkdir()
    run_analysis(out="out")
    before, analyst = Path("out/claims.json").read_bytes(), RecordingModel([build_report()])
    with pytest.raises(HandrailError, match="never replaces"):
        run_analysis(analyst, out="out")
    assert (Path("out/claims.json").read_bytes(), analyst.prompt_text) == (before, "")


def test_verify_reuses_read_options_and_reports_changed_data(run_analysis, sales):
    sales.write_text(dated := SALES.replace("2025-03-30", "2025-03-03").replace("-20", "-02"))
    run_analysis(out="out", options=ReadOptions(text_columns="date"))
    assert json.loads(Path("out/claims.json").read_text())["options"]["text_columns"] == "date"
    assert verify("out").answer == ANSWER
    sales.write_text(dated.replace("410.10", "410.11"))
    recheck = verify("out")
    assert (recheck.answer, recheck.changed) == (None, ["sales.csv"])
    assert [claim.verdict for claim in recheck.claims] == ["verified", "verified"]
    sales.write_text(dated.replace("999.99", "999.98"))
    assert str(verify("out").claims[1].recomputed.value) == "3734.3"


def test_verify_locates_moved_data_by_relative_or_explicit_path(run_analysis, sales, tmp_path):
    run_analysis(out="out")
    moved = Path(shutil.move(sales.parent, tmp_path / "moved"))
    assert verify(moved / "out").status == "verified"
    shutil.move(moved / "sales.csv", tmp_path)
    with pytest.raises(HandrailError, match="--data"):
        verify(moved / "out")
    assert verify(moved / "out", files=[tmp_path / "sales.csv"]).status == "verified"


def test_verify_fails_when_claims_file_is_edited(run_analysis):
    run_analysis(out="out")
    path = Path("out/claims.json")
    text = path.read_text()
    forged = text.replace("3734.31", "9999.99").replace("3,734.31", "9,999.99")
    for edited, reason in [
        (text.replace("3,734.31", "9,999.99"), "says $9,999.99"),
        (forged, "differs"),
        (forged.replace(REVENUE_SQL, "SELECT 9999.99"), "doesn't depend"),
    ]:
        path.write_text(edited)
        assert reason in verify("out").reasons[0]
    path.write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert verify("out").status == "verified"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 2}', "has format 2.*Upgrade"),
        ('{"format": 1}', "missing required field"),
        ("[]", "no format number"),
        ("{", "not a valid claims file"),
        (None, "Pass a report directory"),
    ],
)
def test_verify_raises_when_claims_file_is_newer_or_invalid(tmp_path, content, cause):
    if content:
        (tmp_path / "claims.json").write_text(content)
    with pytest.raises(HandrailError, match=cause):
        verify(tmp_path)


@pytest.fixture
def saved(sales, available):
    """A copy of a report of format 1, which must never be regenerated."""
    return Path(shutil.copytree(SAVED, "saved"))


def edit_claims_file(directory, change):
    record = json.loads((directory / "claims.json").read_text())
    change(record)
    (directory / "claims.json").write_text(json.dumps(record))


def test_verify_accepts_format_1_and_ignores_snapshot_hash(saved):
    assert json.loads((saved / "claims.json").read_text())["format"] == 1
    assert verify(saved).answer == ANSWER
    edit_claims_file(saved, lambda record: record["data"][0].update(snapshot_sha256="0" * 64))
    assert verify(saved).answer == ANSWER


def test_verify_accepts_renamed_data_file(saved):
    renamed = (saved / "sales.csv").rename("sales (1).csv")
    assert verify(saved, files=[renamed]).answer == ANSWER
    renamed.write_text(renamed.read_text().replace("1.200,50", "1.200,51"))
    analysis = verify(saved, files=[renamed])
    assert (analysis.answer, analysis.changed) == (None, ["sales.csv"])
    assert [claim.verdict for claim in analysis.claims] == ["verified", "verified"]


def test_verify_needs_only_the_moved_file(run_analysis, sales):
    (goals := sales.with_name("goals.csv")).write_text("region,goal\nNorth,3\n")
    run_analysis(files=[sales, goals], out="out")
    assert verify("out", files=[sales.rename("renamed.csv")]).answer == ANSWER


def test_verify_pins_queries_from_policy_and_not_from_claims_file(saved):
    constant = {"language": "sql", "code": "SELECT 3734.31", "pinned": True}
    edit_claims_file(saved, lambda record: record["claims"][1]["recomputed"].update(constant))
    assert "doesn't depend on the data" in verify(saved).reasons[0]
    pinned = verify(saved, policy={"metrics": {"top_revenue": "SELECT 3734.31"}})
    assert (pinned.answer, pinned.claims[1].recomputed.pinned) == (ANSWER, True)
    assert verify(saved, policy={"metrics": {"top_revenue": "sum(revenue)"}}).answer is None


def test_claims_file_cannot_relax_sandbox(saved):
    def relax_sandbox(record):
        record["sandbox"] = {"screen": False, "allow_imports": ["os"], "timeout": 1e9}
        computation = record["claims"][1]["recomputed"]
        computation["code"] = f"import os\n{computation['code']}"

    edit_claims_file(saved, relax_sandbox)
    assert load_report(saved).sandbox.to_keywords() == {"timeout": 300}
    assert "REJECTED" in verify(saved).reasons[0]
    policy = {"actions": {"run_python": {"sandbox": {"allow_imports": ["os"]}}}}
    assert verify(saved, policy=policy).answer == ANSWER


@pytest.mark.parametrize(("part", "repeat_count"), [("data", 0), ("files", 0), ("claims", 16)])
def test_verify_raises_when_claims_file_has_no_data_or_too_many_claims(saved, part, repeat_count):
    edit_claims_file(saved, lambda record: record.update({part: record[part] * repeat_count}))
    with pytest.raises(HandrailError, match="must name its data"):
        verify(saved)
