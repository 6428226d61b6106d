"""Imported by the fork server, so that its children inherit the results of one-time work.

It must start no thread and open no ledger, because every child is a fork of this process.
"""

import gc

from handrail.policy.policy import Policy
from tests.support.shop import build_shop_policy

# The first policy builds the validators of all later ones. Loading it sends no request.
Policy(build_shop_policy("http://127.0.0.1"))
# A garbage collection in a child would write to, and so copy, every inherited page.
gc.freeze()
