"""Thread pools for the synchronous core, and wake-ups for requests that wait on a call."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal, TypeVar

from handrail.server.errors import Problem, build_retry_header

T = TypeVar("T")
PoolName = Literal["ledger", "services", "models", "bulk"]

# One pool for each kind of blocking work, so that no kind starves another.
# The values are the thread count and the maximum number of tasks in flight per owner.
_POOL_LIMITS: dict[PoolName, tuple[int, int]] = {
    "models": (1024, 800),
    "services": (512, 400),
    "bulk": (4, 16),  # For scanning the audit log and storing files.
    "ledger": (32, 10_000),
}


class Pool:
    """A pool of `thread_count` threads, with at most `max_per_owner` tasks in flight per owner."""

    def __init__(self, name: str, thread_count: int, max_per_owner: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count, f"handrail-{name}")
        self._max_per_owner = max_per_owner
        self._in_flight: Counter[str] = Counter()

    def submit_work(self, owner: str, work: Callable[[], T]) -> asyncio.Future[T]:
        """Run `work` for `owner`, to completion even if the client disconnects.

        Raises a 429 Problem if `owner` is at its limit.
        """
        if self._in_flight[owner] >= self._max_per_owner:
            detail = f"This token has {self._max_per_owner} such requests in progress."
            raise Problem(429, detail, build_retry_header(0), code="concurrency_limited")
        future = asyncio.get_running_loop().run_in_executor(self._executor, work)
        self._in_flight[owner] += 1
        future.add_done_callback(lambda _: self._release_slot(owner))
        return future

    def _release_slot(self, owner: str) -> None:
        self._in_flight[owner] -= 1
        if not self._in_flight[owner]:
            del self._in_flight[owner]

    @property
    def is_idle(self) -> bool:
        """Whether no task is in flight."""
        return not self._in_flight

    def close(self) -> None:
        """Wait for the tasks in flight, and stop the threads."""
        self._executor.shutdown()


def create_pools() -> dict[PoolName, Pool]:
    """Return a server's pools, by name."""
    return {name: Pool(name, *limits) for name, limits in _POOL_LIMITS.items()}


class Waiters:
    """The events that long-polling requests wait on, by call id."""

    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def __bool__(self) -> bool:
        return bool(self._events)

    @contextmanager
    def watch_call(self, call_id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set when the call `call_id` may have changed."""
        self._loop, event = asyncio.get_running_loop(), asyncio.Event()
        self._events.setdefault(call_id, set()).add(event)
        try:
            yield event
        finally:
            self._events[call_id].discard(event)
            if not self._events[call_id]:
                del self._events[call_id]

    def notify_changes(self, call_ids: Iterable[str] | None = None) -> None:
        """Wake the waiters on `call_ids`, or all if it is None. Thread-safe."""
        if self._loop and self._events:
            self._loop.call_soon_threadsafe(self._set_events, call_ids)

    def _set_events(self, call_ids: Iterable[str] | None) -> None:
        for call_id in self._events if call_ids is None else call_ids:
            for event in self._events.get(call_id, ()):
                event.set()
