"""Scripted analysts and verifiers, and a small table whose answers are known."""

from pathlib import Path

from handrail.agent.prompts import format_transcript
from handrail.testing import ScriptedModel

SHARED = Path(__file__).parents[3] / "shared" / "data" / "sales.csv"
# Net: North 3734.31, South 2150.75, East 410.10. Without the refund, North has 4234.56.
SALES = """\
order_id,date,region,discount,revenue
1,2025-01-05,South,0.10,1200.50
2,2025-01-20,North,0.00,999.99
3,2025-02-11,East,0.05,410.10
4,2025-03-02,North,0.10,3234.57
5,2025-03-09,North,0.00,-500.25
6,2025-03-30,South,0.20,950.25
"""
QUESTION = "Which region had the most net revenue, and how much?"
ANSWER = "North had the most net revenue: $3,734.31."
JUDGMENT = "Refunds are negative rows and are included"
REGION_SQL = "SELECT region FROM sales GROUP BY 1 ORDER BY sum(revenue) DESC LIMIT 1"
REVENUE_SQL = "SELECT sum(revenue) FROM sales GROUP BY region ORDER BY 1 DESC LIMIT 1"
GROSS_SQL = REVENUE_SQL.replace("sales", "sales WHERE revenue > 0")
DONE = {"text": "Done."}


def build_call(tool, /, **args):
    return {"calls": [{"name": tool, "args": args}]}


def combine_turns(*turns):
    return {"calls": [tool_call for turn in turns for tool_call in turn["calls"]]}


def build_cell(code):
    return build_call("run_python", code=code)


def build_claim(name, value, definition="The sum of revenue in the top region."):
    return {"name": name, "value": value, "definition": definition}


def build_region_claim(value="North"):
    return build_claim("top_region", value, "The region with the largest sum of revenue.")


def build_revenue_claim(value=3734.31, *definition):
    return build_claim("top_revenue", value, *definition)


def build_report(answer=ANSWER, claims=None, judgments=(JUDGMENT,)):
    claims = [build_region_claim(), build_revenue_claim()] if claims is None else claims
    return build_call("report", answer=answer, claims=claims, judgments=list(judgments))


def build_recompute(name, sql):
    return build_call("recompute", name=name, sql=sql)


def build_judge(fits=True, why="It does."):
    return build_call("judge", fits=fits, why=why)


def build_verifier_turns(fits=True, **queries):
    queries = queries or {"top_region": REGION_SQL, "top_revenue": REVENUE_SQL}
    return [
        combine_turns(*(build_recompute(name, sql) for name, sql in queries.items())),
        build_judge(fits),
    ]


class RecordingModel(ScriptedModel):
    """A scripted model that records its latest prompt, except its own turns."""

    prompt_text = ""
    tools = ()

    def respond(self, prompt, on_text=None):
        received = [message for message in prompt.messages if not hasattr(message, "calls")]
        self.prompt_text = f"{prompt.instructions}\n{format_transcript(received)}"
        self.tools = [tool.name for tool in prompt.tools]
        return super().respond(prompt, on_text)
