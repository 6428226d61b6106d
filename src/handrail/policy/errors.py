"""Errors from validating a policy and from evaluating its expressions."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# The keys and list indexes that lead to a value in a policy.
KeyPath = tuple[str | int, ...]


class PolicyValidationError(ValueError):
    """An invalid value in a policy, described by `message` and located at `path`."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: KeyPath = path


class EvaluationError(Exception):
    """An expression can't be evaluated. The message has no values, so a requester may see it."""


@contextmanager
def prefix_error_path(*path: str | int) -> Iterator[None]:
    """Prepend `path` to the path of any PolicyValidationError that the block raises."""
    try:
        yield
    except PolicyValidationError as error:
        error.path = (*path, *error.path)
        raise


def map_children(function: Callable[[Any], Any], container: Any) -> Any:
    """Map `function` over the values of `container`, adding the key or index to an error's path."""
    results = {}
    for key, child in container.items() if isinstance(container, dict) else enumerate(container):
        with prefix_error_path(key):
            results[key] = function(child)
    return results if isinstance(container, dict) else list(results.values())


def check_choice(name: object, choices: Collection[str], message: str, *path: str | int) -> None:
    """Unless `name` is in `choices`, raise PolicyValidationError at `path` with `message`."""
    if name not in choices:
        raise PolicyValidationError(f"{message} {suggest_name(name, choices)}", *path)


def find_closest_name(word: object, candidates: Iterable[str]) -> str | None:
    """Return the one of `candidates` that `word` is probably a misspelling of, or None."""
    return next(iter(difflib.get_close_matches(str(word).lower(), candidates, n=1)), None)


def suggest_name(word: object, candidates: Iterable[str], prefix: str = "") -> str:
    """Return a hint that names the closest of `candidates` to `word`, or all, after `prefix`."""
    choices = sorted(candidates)
    if (closest := find_closest_name(word, choices)) is not None:
        return f"Did you mean `{prefix}{closest}`?"
    if not choices:
        return "None is declared."
    suffix = ", ..." if len(choices) > 25 else "."
    return f"Choose from: {', '.join(prefix + choice for choice in choices[:25])}{suffix}"
