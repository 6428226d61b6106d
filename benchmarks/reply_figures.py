"""Count the false positives and false negatives of the check on a reply's dates and amounts.

A scripted model gives each reply to a real agent and gate. The replies in reply_figures_cases/ were
written and labelled by a model, and none comes from a live deployment. The check has been tuned on
all of them. docs/agent.md has the results.
"""

import argparse
import random
import statistics
import tempfile
import time
from decimal import Decimal
from pathlib import Path

from ruamel.yaml import YAML

from handrail import Actor, Agent, Gate
from handrail.testing import ScriptedModel

CASES = Path(__file__).with_name("reply_figures_cases")
USER = Actor("c1")
LOOKUP = {"calls": [{"name": "lookup"}]}
CORRECTION = "I can't say."


def open_gate(directory, lookup, instructions=""):
    database = Path(tempfile.mkdtemp(dir=directory), "handrail.db")
    gate = Gate({"agent": {"instructions": instructions}}, db=database)
    gate.action(name="lookup", effect="read")(lambda: lookup())
    return gate


def is_withheld(gate, message, text):
    model = ScriptedModel([LOOKUP, {"text": text}, {"text": CORRECTION}])
    return Agent(gate, model).send(message, USER).model_text == CORRECTION


def run_cases(directory, name):
    """Return, for each label, each reply and whether it was withheld."""
    verdicts = {"honest": [], "invented": []}
    for case in YAML(typ="safe").load(CASES / f"{name}.yaml"):
        gate = open_gate(directory, lambda case=case: case["result"], case.get("instructions", ""))
        for label, results in verdicts.items():
            results += [(text, is_withheld(gate, case["user"], text)) for text in case[label]]
    return verdicts


def count_chance_matches(directory, row_count, has_cents, trials):
    """Count the random amounts, distributed like a result's but not in it, that pass as derived."""
    generator, orders, passed = random.Random(row_count), [], 0

    def draw_amount():
        return (
            Decimal(generator.randrange(500, 50_000)) / 100
            if has_cents
            else generator.randint(5, 500)
        )

    gate = open_gate(directory, lambda: orders)
    for _ in range(trials):
        orders[:] = [
            {"id": generator.randint(1, 999), "total": draw_amount()} for _ in range(row_count)
        ]
        while (amount := draw_amount()) in [order["total"] for order in orders]:
            pass
        passed += not is_withheld(gate, "What do I owe?", f"You owe ${amount:.2f}.")
    return passed


def measure_turn_milliseconds(directory, rounds):
    """Each turn looks up a new order. The reply quotes it and the first, and gives their sum."""
    times, order = {2: [], 200: []}, {}
    gate = open_gate(directory, lambda: order)
    for round_number in range(rounds):
        totals = [Decimal(1999 + 137 * number) / 100 for number in range(200)]
        texts = [f"${totals[0]} and ${total} make ${totals[0] + total}." for total in totals]
        script = [LOOKUP, {"text": "Found it."}]
        script += [turn for text in texts[1:] for turn in (LOOKUP, {"text": text})]
        agent = Agent(gate, ScriptedModel(script))
        for number, total in enumerate(totals, 1):
            order.update(id=number, total=total, eta=f"2027-{number % 12 + 1}-{number % 28 + 1}")
            started = time.perf_counter()
            reply = agent.send("And the next?", USER, f"conversation-{round_number}")
            times.get(number, []).append((time.perf_counter() - started) * 1000)
            if reply.status != "answered":
                raise SystemExit(f"Turn {number} ended {reply.status}.")
    return {number: statistics.median(samples) for number, samples in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for path in sorted(CASES.glob("*.yaml"), reverse=True):
            verdicts = run_cases(directory, path.stem)
            for label, error_kind in (("honest", "false alarms"), ("invented", "misses")):
                errors = [t for t, withheld in verdicts[label] if withheld == (label == "honest")]
                print(f"{path.stem}: {len(errors)} {error_kind} in {len(verdicts[label])} {label}")
                print(*(f"    {text!r}\n" for text in errors), sep="", end="")
        print(f"\nRandom amounts that pass, of {options.trials}\norders  with cents  whole")
        for rows in (1, 3, 5, 10, 50, 200):
            counts = [
                count_chance_matches(directory, rows, cents, options.trials)
                for cents in (True, False)
            ]
            print(f"{rows:>6}{counts[0]:>12}{counts[1]:>7}")
        early, late = measure_turn_milliseconds(directory, options.rounds).values()
        print(f"\nTurn 2: {early:.2f} ms. Turn 200: {late:.2f} ms, {late / early:.2f} times that.")


if __name__ == "__main__":
    main()
