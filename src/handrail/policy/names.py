"""The pattern of action names, and the names of built-in actions and tools."""

import re

# The tool names that every model provider accepts.
ACTION_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
ESCALATE = "escalate_to_human"
RUN_PYTHON = "run_python"
STATUS_TOOL = "handrail_status"
