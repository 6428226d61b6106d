"""`python -m handrail`."""

import sys

from handrail.cli import run

sys.exit(run())
