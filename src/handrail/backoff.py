"""Delays between attempts."""

import random
from time import sleep

INITIAL_DELAY_SECONDS = 0.1
MAX_DELAY_SECONDS = 10.0
_MAX_EXPONENT = 30


def compute_backoff(attempt: int, initial_seconds: float, max_seconds: float) -> float:
    """The delay after `attempt` (from 0): `initial_seconds`, doubling up to `max_seconds`.

    Jitter shortens it by up to a fifth, so that callers which failed together don't retry together.
    """
    delay = min(initial_seconds * 2.0 ** min(attempt, _MAX_EXPONENT), max_seconds)
    return delay * random.uniform(0.8, 1)


def sleep_before_retry(attempt: int, retry_after: float | None) -> bool:
    """Back off after `attempt`, for at least `retry_after` seconds, and return True.

    Returns False immediately if `retry_after` is over `MAX_DELAY_SECONDS`.
    """
    if retry_after is not None and retry_after > MAX_DELAY_SECONDS:
        return False
    sleep(max(compute_backoff(attempt, INITIAL_DELAY_SECONDS, MAX_DELAY_SECONDS), retry_after or 0))
    return True


def compute_poll_delay(
    elapsed_seconds: float, initial_seconds: float, max_seconds: float, growth_rate: float
) -> float:
    """Return `initial_seconds` plus `growth_rate` times `elapsed_seconds`, up to `max_seconds`."""
    return min(initial_seconds + elapsed_seconds * growth_rate, max_seconds)


def sleep_before_poll(elapsed_seconds: float, max_seconds: float = 0.1) -> None:
    """Sleep between polls, in proportion to `elapsed_seconds` and at most `max_seconds`."""
    sleep(compute_poll_delay(elapsed_seconds, 0.002, max_seconds, growth_rate=0.1))
