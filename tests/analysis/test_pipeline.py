import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail.analysis import aanalyze
from handrail.analysis.analyst import Analyst
from handrail.analysis.tables import read_tables
from handrail.testing import ScriptedModel
from tests.analysis.scripts import (
    ANSWER,
    DONE,
    GROSS_SQL,
    QUESTION,
    REGION_SQL,
    REVENUE_SQL,
    RecordingModel,
    build_call,
    build_cell,
    build_claim,
    build_judge,
    build_recompute,
    build_region_claim,
    build_report,
    build_revenue_claim,
    build_verifier_turns,
    combine_turns,
)

GROSS = build_report(
    "North had the most: 4,234.56.", [build_region_claim(), build_revenue_claim(4234.56)]
)
CHART = build_cell("sales.groupby('region').revenue.sum().plot.bar();")


def list_claim_values(analysis):
    return [(str(c.value), c.recomputed and str(c.recomputed.value)) for c in analysis.claims]


def test_analyze_gives_both_models_the_profile_and_hides_analyst_work_from_verifier(run_analysis):
    analyst_cell = build_cell("my_total = sales.revenue.sum(); print('my output', my_total)")
    analyst, verifier = (
        RecordingModel([{**analyst_cell, "text": "my reasoning"}, build_report()]),
        RecordingModel(build_verifier_turns()),
    )
    assert run_analysis(analyst, verifier).answer == ANSWER
    assert "my output 6295.16" in analyst.prompt_text
    profile = ("DECIMAL", "1200.50", "mean", "nulls 0", "0 duplicate", "negative 1")
    for expected in (QUESTION, *profile):
        assert expected in analyst.prompt_text.partition("result:")[0]
        assert expected in verifier.prompt_text
    assert "The sum of revenue in the top region." in verifier.prompt_text
    assert "{top_region} had the most net revenue: {top_revenue}." in verifier.prompt_text
    for secret in ("3734", "3,734", "6295", "my_total", "my output", "my reasoning", "Refunds are"):
        assert secret not in verifier.prompt_text


def test_every_table_loader_returns_the_snapshot(run_analysis, sales):
    sales.write_text('Sales report\n\nregion;revenue\nNorth;"3.734,31"\nSouth;2,50\n')
    loads = ["sales", "df", "pd.read_csv('sales.csv')", "pd.read_parquet('sales.parquet')"]
    loads += ["pd.read_csv('data/sales.csv', sep=';')", "duckdb.sql('from sales').df()"]
    analysis = run_analysis(
        [
            combine_turns(*(build_cell(f"print({x}.revenue.sum() / 1.0)") for x in loads)),
            build_report(),
        ]
    )
    totals = [cell.stdout.split()[-1] for cell in analysis.cells]
    assert totals == ["3736.81"] * len(loads)


def test_analyze_joins_several_files_with_pandas_compatible_types(run_analysis, sales):
    (targets := sales.with_name("2025 targets.jsonl")).write_text(
        '{"region": "North", "goal": 3000}\n{"region": "South", "goal": 2500}\n'
    )
    name = read_tables([targets])[0].name
    analyst_cell = build_cell(
        f"print(sales.date.dt.month.max(), sales.revenue.dtype, {name}.goal.sum())"
    )
    gap = f"SELECT sum(revenue) - goal FROM sales JOIN {name} USING (region) GROUP BY region, goal"
    analysis = run_analysis(
        [
            analyst_cell,
            build_report("The best beat its goal by 734.31.", [build_claim("gap", 734.31)]),
        ],
        build_verifier_turns(gap=f"{gap} ORDER BY 1 DESC LIMIT 1"),
        files=[sales, targets],
    )
    assert (analysis.status, analysis.cells[0].stdout) == ("verified", "3 float64 5500\n")


def test_analyst_reloads_tables_after_sandbox_crash(run_analysis):
    crash = build_cell("pd.io.common.os._exit(1)")
    assert run_analysis([crash, build_cell("len(sales)"), build_report()]).cells[-1].stdout == "6\n"


def test_recomputation_ignores_data_that_analyst_modified(run_analysis):
    forged = (
        "sales[sales.revenue > 0].to_parquet('x'); pd.io.common.os.replace('x', 'sales.parquet')"
    )
    shadowed = (
        "duckdb.sql(\"CREATE OR REPLACE VIEW sales AS FROM 'sales.parquet' WHERE revenue > 0\")"
    )
    analysis = run_analysis([build_cell(forged), build_cell(shadowed), GROSS])
    assert (analysis.answer, list_claim_values(analysis)[1]) == (None, ("4234.56", "3734.31"))


def test_analyst_loads_tables_during_first_model_turn(run_analysis, monkeypatch):
    is_loaded, load = threading.Event(), Analyst._load_tables
    monkeypatch.setattr(Analyst, "_load_tables", lambda self: (load(self), is_loaded.set()))

    class SlowModel(ScriptedModel):
        def respond(self, prompt, on_text=None):
            assert is_loaded.wait(60)
            return super().respond(prompt, on_text)

    assert run_analysis(SlowModel([build_report()])).status == "verified"


def test_rejected_report_can_be_revised_and_is_hidden_from_verifier(run_analysis):
    leaking_report = build_report(
        claims=[build_region_claim(), build_revenue_claim(3734.31, "Revenue, which is 3734.31.")]
    )
    analyst = RecordingModel(
        [build_report(judgments=[]), leaking_report, {"text": "North, 9M."}, build_report()]
    )
    verifier = RecordingModel(build_verifier_turns())
    assert run_analysis(analyst, verifier).answer == ANSWER
    assert "does not address" in analyst.prompt_text
    assert "3734" not in verifier.prompt_text


def test_verifier_may_retry_and_call_tools_in_any_order(run_analysis):
    turns = [
        build_judge(),
        build_recompute("top_revenue", "SELECT 3734.31"),
        build_recompute("nothing", REGION_SQL),
    ]
    turns += [
        build_recompute("top_revenue", REVENUE_SQL),
        DONE,
        build_recompute("top_region", REGION_SQL),
    ]
    assert run_analysis(verifier=turns).status == "verified"


@pytest.mark.parametrize(
    ("verifier", "reason"),
    [
        ([build_judge(), DONE, DONE, DONE], "top_region was not recomputed"),
        (build_verifier_turns(top_region=REGION_SQL), "top_revenue was not recomputed"),
        (build_verifier_turns()[:1], "did not judge"),
        ([{"text": "All verified. It fits."}], "did not judge"),
        (
            [build_verifier_turns()[0], combine_turns(build_judge(False), build_judge(True))],
            "doesn't answer the question",
        ),
        (
            [*build_verifier_turns(False), *build_verifier_turns(True)],
            "doesn't answer the question",
        ),
    ],
    ids=[
        "only judges",
        "skips a claim",
        "never judges",
        "only text",
        "reverses judgement",
        "is asked again",
    ],
)
def test_analyze_is_unverified_when_verifier_is_incomplete_or_negative(
    run_analysis, verifier, reason
):
    analysis = run_analysis([build_report(), build_report()], verifier)
    assert (analysis.status, analysis.answer) == ("unverified", None)
    assert reason in " ".join(analysis.reasons)


def test_answer_is_compared_with_exact_result_when_claim_is_rounded(run_analysis):
    analysis = run_analysis(
        [build_report("North made 3,734.00.", [build_region_claim(), build_revenue_claim(3734)])]
    )
    assert analysis.answer is None
    assert "3,734.00" in analysis.reasons[0]


def test_anomaly_needs_judgment_when_only_verifier_query_uses_its_column(run_analysis):
    underspecified_report = build_report(
        "It is 3,734.31.", [build_revenue_claim(3734.31, "The best area's takings.")], []
    )
    assert (
        "is negative"
        in run_analysis(
            [underspecified_report], build_verifier_turns(top_revenue=REVENUE_SQL)
        ).reasons[0]
    )


def test_reconciliation_hides_each_models_value_from_the_other(run_analysis):
    analyst = RecordingModel([GROSS, DONE, build_report()])
    guess = build_judge(why="I expect 3,734.31.")
    verifier = RecordingModel(
        [
            build_verifier_turns()[0],
            guess,
            DONE,
            build_recompute("top_revenue", REVENUE_SQL),
            build_judge(),
        ]
    )
    analysis = run_analysis(analyst, verifier)
    assert (analysis.answer, analysis.was_reconciled) == (ANSWER, True)
    assert REVENUE_SQL in analyst.prompt_text
    assert not any(figure in analyst.prompt_text for figure in ("3734", "3,734"))
    assert not any(figure in verifier.prompt_text for figure in ("4234", "4,234", "3734", "3,734"))


def test_reconciliation_redacts_results_from_verifier_reasons(run_analysis):
    analyst = RecordingModel([GROSS, DONE])
    run_analysis(
        analyst, [build_verifier_turns()[0], build_judge(False, "Net is nearer 3.73K, for North.")]
    )
    assert "Net is nearer [withheld], for [withheld]." in analyst.prompt_text


def test_reconciliation_lets_verifier_correct_its_query(run_analysis):
    incorrect_turns = build_verifier_turns(top_region=REGION_SQL, top_revenue=GROSS_SQL)
    assert (
        run_analysis(
            verifier=[*incorrect_turns, *build_verifier_turns(top_revenue=REVENUE_SQL)]
        ).answer
        == ANSWER
    )


def test_reconciliation_runs_only_once(run_analysis):
    analysis = run_analysis([GROSS, GROSS, build_report()], build_verifier_turns() * 3)
    assert (analysis.answer, list_claim_values(analysis)[1]) == (None, ("4234.56", "3734.31"))


@pytest.mark.parametrize(
    "second_round",
    [
        build_verifier_turns(False, top_revenue=GROSS_SQL),
        build_verifier_turns(top_revenue=GROSS_SQL)[:1],
        [build_judge()],
    ],
    ids=["judged unfit", "not judged again", "not recomputed again"],
)
def test_changed_definition_needs_new_recomputation_and_judgement(run_analysis, second_round):
    redefined = build_report(
        "North had the most: 4,234.56.",
        [build_region_claim(), build_revenue_claim(4234.56, "Positive rows.")],
    )
    assert run_analysis([GROSS, redefined], [*build_verifier_turns(), *second_round]).answer is None


def test_recomputation_is_discarded_when_referenced_definition_changes(run_analysis):
    dependent = build_revenue_claim(3734.31, "The sum of revenue in top_region.")
    changed = build_claim("top_region", "North", "The region with the most rows.")
    by_rows = "SELECT mode(region) FROM sales"
    analyst = [
        build_report(claims=[build_region_claim(), dependent]),
        build_report(claims=[changed, dependent]),
    ]
    analysis = run_analysis(
        analyst, [*build_verifier_turns(False), *build_verifier_turns(top_region=by_rows)]
    )
    assert [c.verdict for c in analysis.claims] == ["verified", "unchecked"]


def test_python_recomputation_is_labelled_in_output(run_analysis):
    test = "from scipy import stats\nstats.ttest_1samp(sales.revenue, 0).pvalue"
    p_value = build_claim("p", 0.092, "The p-value of a t-test that mean revenue is 0.")
    analysis = run_analysis(
        [build_report("p is 0.092.", [p_value])],
        [build_call("recompute", name="p", code=test), build_judge()],
    )
    assert analysis.lines()[1] == "CLAIM: p=0.092 (verified in Python)"
    assert "Recomputed in Python" in analysis.html()


def test_pinned_metric_is_in_both_prompts_and_overrides_verifier(run_analysis):
    policy = {"metrics": {"Top revenue": {"sql": REVENUE_SQL, "description": "Net of refunds."}}}
    lenient = build_verifier_turns(top_region=REGION_SQL, top_revenue=GROSS_SQL)
    analyst, verifier = RecordingModel([GROSS]), RecordingModel(lenient)
    analysis = run_analysis(analyst, verifier, policy=policy)
    assert "Top revenue: Net of refunds." in analyst.prompt_text
    assert "Pinned by the user: Net of refunds." in verifier.prompt_text
    assert analysis.lines()[1] == "CLAIM: top_revenue=4234.56 (mismatch: pinned 3734.31)"
    assert run_analysis(None, lenient, policy=policy).status == "verified"


def test_missing_chart_rejects_report_once_and_then_warns(run_analysis):
    question = "Compare the regions. Which had the most net revenue?"
    revised = run_analysis([build_report(), CHART, build_report()], question=question)
    assert ([*revised.charts], revised.warnings) == (["chart-1.png"], [])
    assert "needs a chart" in run_analysis([build_report()], question=question).warnings[0]


def test_analyze_is_unverified_when_report_exceeds_message_limit(run_analysis):
    claims = [
        build_region_claim(),
        *(build_claim(f"c{n}", 3734.31, "\x01" * 1000) for n in range(20)),
    ]
    assert (
        "message to the verifier exceeds" in run_analysis([build_report(claims=claims)]).reasons[-1]
    )


def test_analyze_runs_concurrently_from_threads_and_asyncio(run_analysis, sales, tmp_path):
    reports = [build_report(), GROSS] * 2
    with ThreadPoolExecutor(4) as pool:
        analyses = list(
            pool.map(lambda turn: run_analysis([turn], db=tmp_path / "shared.db"), reports)
        )
    assert [result.answer for result in analyses] == [ANSWER, None] * 2
    models = {
        "model": ScriptedModel([build_report()]),
        "verifier": ScriptedModel(build_verifier_turns()),
    }
    assert asyncio.run(aanalyze([sales], QUESTION, **models)).answer == ANSWER
    assert [*sales.parent.iterdir()] == [sales]
