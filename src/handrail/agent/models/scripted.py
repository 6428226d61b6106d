"""A test double for a model, which returns a fixed list of turns."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args

from handrail.agent.models.protocol import OnText, Prompt, Stop, ToolCall, Turn, UserText
from handrail.errors import ModelError
from handrail.exact_json import dumps, normalize_json
from handrail.policy.errors import PolicyValidationError, prefix_error_path, suggest_name
from handrail.policy.loader import Document

_TURN_KEYS = ("text", "calls", "stop", "cost_usd")
_CALL_KEYS = ("name", "args", "id")
_SUMMARY_LENGTH = 2000


class ScriptedModel:
    """Returns `turns` in order, starting from the first in each conversation.

    A turn has `text`, `calls` or both, and optionally `cost_usd` and `stop`. A call has `name` and
    `args`; a string `args` reaches the gate unparsed. Raises `PolicyError` for an invalid script.
    """

    name = "scripted"

    def __init__(self, turns: Sequence[Mapping[str, Any]] | Document) -> None:
        script = turns if isinstance(turns, Document) else Document(turns, "The script")
        try:
            if not isinstance(script.content, list | tuple):
                message = "A script is a list of turns, each with `text` or `calls`."
                raise PolicyValidationError(message)
            self._turns = [_parse_turn(turn, step) for step, turn in enumerate(script.content)]
        except PolicyValidationError as error:
            raise script.build_error(error) from None

    @classmethod
    def from_file(cls, path: Path) -> "ScriptedModel":
        """Load a script from the YAML or JSON file at `path`. Raises `PolicyError` if invalid."""
        from handrail.policy.yaml_file import read_yaml

        return cls(read_yaml(path))

    def respond(self, prompt: Prompt, on_text: OnText | None = None) -> Turn:
        """Return turn `prompt.step`, passing its text to `on_text`, or raise `ModelError`."""
        if prompt.purpose == "summary":
            user_text = " ".join(m.text for m in prompt.messages if isinstance(m, UserText))
            return Turn(f"(A scripted model can only quote.) {user_text[-_SUMMARY_LENGTH:]}")
        if prompt.step >= len(self._turns):
            raise ModelError(f"The script has no turn {prompt.step + 1}. Add one to it.")
        turn = self._turns[prompt.step]
        if on_text and turn.text:
            on_text(turn.text)
        return turn


def _parse_turn(turn: Any, step: int) -> Turn:
    with prefix_error_path(step):
        _validate_keys(turn, _TURN_KEYS)
        if turn.get("stop", "done") not in get_args(Stop):
            raise PolicyValidationError(suggest_name(turn["stop"], get_args(Stop)), "stop")
        calls = []
        for index, call in enumerate(turn.get("calls") or ()):
            with prefix_error_path("calls", index):
                _validate_keys(call, _CALL_KEYS)
                if "name" not in call:
                    raise PolicyValidationError("A call needs a `name`.")
            call_id = str(call.get("id", f"scripted_{step}_{index}"))
            arguments = _serialize_arguments(call.get("args", {}))
            calls.append(ToolCall(call_id, str(call["name"]), arguments))
        try:
            cost = Decimal(normalize_json(turn.get("cost_usd", 0)))
        except (ValueError, TypeError, ArithmeticError):
            raise PolicyValidationError("This must be a number.", "cost_usd") from None
        return Turn(str(turn.get("text") or ""), tuple(calls), turn.get("stop", "done"), cost)


def _validate_keys(value: Any, allowed_keys: tuple[str, ...]) -> None:
    if not isinstance(value, Mapping):
        key_list = ", ".join(allowed_keys)
        raise PolicyValidationError(f"This must be a mapping, with keys from: {key_list}.")
    for key in value:
        if key not in allowed_keys:
            hint = suggest_name(key, allowed_keys)
            raise PolicyValidationError(f"Unknown key `{key}`. {hint}", key)


def _serialize_arguments(args: Any) -> str:
    if isinstance(args, str):
        return args
    try:
        return dumps(normalize_json(args))
    except ValueError:
        # Invalid values such as NaN must reach the gate, so that tests can see it deny them.
        return json.dumps(args, default=str)
