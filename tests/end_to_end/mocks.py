"""Starts the mocks that `handrail.yaml` in this directory needs.

To try a real model against them, run `python -m tests.end_to_end.mocks OUTPUT_DIRECTORY` in the
repository's root. It writes the policy there, prints each effect, and reads fault names from stdin.
"""

import argparse
import json
import shlex
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template

from tests.support import mock_service, mock_shopify
from tests.support.mock_shopify import MockShopify
from tests.support.mock_slack import MockSlack
from tests.support.mock_stripe import MockStripe
from tests.support.service import TOKEN, drop_response, respond_normally

POLICY_PATH = Path(__file__).with_name("handrail.yaml")
CUSTOMER_OPTIONS = ["--as", "c1:customer", "--attributes", json.dumps({"stripe_customer": "cus_1"})]


@dataclass
class Mocks:
    stripe: MockStripe
    shopify: MockShopify
    slack: MockSlack

    def get_effects(self):
        return [*self.stripe.effects, *self.shopify.effects, *self.slack.effects]

    def substitute_variables(self, template):
        """Return the policy text `template` with these mocks' URLs and token."""
        variables = {f"{name.upper()}_URL": mock.url for name, mock in vars(self).items()}
        return Template(template).safe_substitute(variables, MOCK_TOKEN=TOKEN)

    def write_policy(self, output_directory):
        """Write the policy with these mocks' URLs to `output_directory`, and return its path."""
        path = output_directory / "handrail.yaml"
        path.write_text(self.substitute_variables(POLICY_PATH.read_text()))
        return path

    def inject_mutation_fault(self, fault):
        """Apply `fault` to the next `cancel_order` mutation, which follows one fact query."""
        self.shopify.inject_fault(respond_normally)
        self.shopify.inject_fault(fault)


@contextmanager
def start_mocks():
    with ExitStack() as stack:
        yield Mocks(*(stack.enter_context(cls()) for cls in (MockStripe, MockShopify, MockSlack)))


def build_fault_commands(mocks):
    execution_fault, stripe_fault = mocks.stripe.inject_execution_fault, mocks.stripe.inject_fault
    return {
        "stripe-declined": partial(execution_fault, is_declined=True),
        "stripe-500-before-commit": partial(execution_fault, internal_error="before_commit"),
        "stripe-500-after-commit": partial(execution_fault, internal_error="after_commit"),
        "stripe-blocked": partial(execution_fault, is_blocked=True),
        "stripe-429": partial(stripe_fault, mock_service.limit_rate(1)),
        "stripe-499": partial(stripe_fault, mock_service.fail_after_commit(499)),
        "stripe-lost-reply": partial(stripe_fault, drop_response),
        "stripe-read-503": partial(stripe_fault, mock_service.fail_before_commit(503), "GET", 3),
        "shopify-throttled": partial(mocks.inject_mutation_fault, mock_shopify.throttle_query()),
        "shopify-errors": partial(
            mocks.inject_mutation_fault, mock_shopify.fail_resolver_after_commit()
        ),
        "slack-archived": partial(mocks.slack.archived_channels.add, "C0SUPPORT"),
    }


def print_effects(mocks):
    printed_counts = dict.fromkeys(vars(mocks), 0)
    while True:
        time.sleep(0.1)
        for name, mock in vars(mocks).items():
            for effect in mock.effects[printed_counts[name] :]:
                print(f"mock {name} recorded: {effect}", flush=True)
                printed_counts[name] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    with start_mocks() as mocks, suppress(KeyboardInterrupt):
        commands = build_fault_commands(mocks)
        chat = ["handrail", "chat", "--policy", str(mocks.write_policy(output_directory))]
        print("Mocks of Stripe, Shopify and Slack are running. Ctrl-C stops them.")
        print(f"Chat: {shlex.join([*chat, *CUSTOMER_OPTIONS])} --model MODEL")
        print("The customer has charges ch_1001 and ch_1002, and orders 5001 and 5002 (shipped).")
        print(f"Type a fault to inject it: {', '.join(commands)}", flush=True)
        threading.Thread(target=print_effects, args=[mocks], daemon=True).start()
        for name in map(str.strip, sys.stdin):
            if name in commands:
                commands[name]()
            print(f"Injected {name}." if name in commands else f"No fault {name!r}.", flush=True)
        # Keep serving if stdin is closed.
        threading.Event().wait()


if __name__ == "__main__":
    main()
