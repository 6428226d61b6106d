"""The bridge between the synchronous core and asyncio, in both directions."""

import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future, ThreadPoolExecutor

P = ParamSpec("P")
T = TypeVar("T")
Owner = TypeVar("Owner")

# Threads wait on models and services, so there are many more of them than cores.
MAX_THREADS = 256
_caller_loop: ContextVar["AbstractEventLoop | None"] = ContextVar("caller_loop", default=None)
# Event loops whose threads are waiting for the current code, and so can't run anything for it.
_blocked_loops: ContextVar[tuple["AbstractEventLoop", ...]] = ContextVar("blocked", default=())
_LOOP_POLL_SECONDS = 0.1


class EventLoopClosedError(RuntimeError):
    """The event loop ended while a coroutine was suspended on it."""


def make_async(
    method: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]]:
    """Wrap `method` to run on a thread. It runs to completion even if its caller is cancelled."""

    async def call_async(owner: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        # An action that awaits the gate already holds a pool thread. If it queued for a second
        # one, enough such actions would deadlock the pool.
        dedicated_pool = ThreadPoolExecutor(1, "handrail") if _caller_loop.get() else None
        context = copy_context()
        context.run(_caller_loop.set, asyncio.get_running_loop())
        call = partial(method, owner, *args, **kwargs)
        future = (dedicated_pool or _get_pool()).submit(context.run, call)
        if dedicated_pool:
            dedicated_pool.shutdown(wait=False)
        return await asyncio.wrap_future(future)

    call_async.__doc__ = f"`{method.__name__}`, for async callers."
    return call_async


def submit_with_context(function: Callable[[], T], pool: "ThreadPoolExecutor") -> "Future[T]":
    """Submit `function` to `pool` in a copy of the current context, and return its future."""
    return pool.submit(copy_context().run, function)


def mark_loop_blocked(loop: "AbstractEventLoop") -> None:
    """Record in the current context that the thread of `loop` is about to block."""
    _blocked_loops.set((*_blocked_loops.get(), loop))


def await_blocking(awaitable: Awaitable[T]) -> T:
    """Block until `awaitable` completes, and return its result.

    It runs on the async caller's loop, to which its clients are bound, or else on a background
    loop. Raises EventLoopClosedError if the caller's loop ends after it has started.
    """
    return copy_context().run(_await_on_any_loop, awaitable)


def _await_on_any_loop(awaitable: Awaitable[T]) -> T:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with suppress(RuntimeError):  # No loop is running.
        mark_loop_blocked(asyncio.get_running_loop())
    start_claim = threading.Lock()

    async def await_unless_claimed() -> Any:
        return await awaitable if start_claim.acquire(blocking=False) else None

    async def await_result() -> T:
        return await awaitable

    loop = _caller_loop.get()
    if loop and loop.is_running() and loop not in _blocked_loops.get():
        try:
            result: T = _await_while_open(await_unless_claimed(), loop)
            return result
        except EventLoopClosedError:
            # If the awaitable has not started, the background loop can still run it.
            if not start_claim.acquire(blocking=False):
                raise
    if _get_background_loop() in _blocked_loops.get():
        with ThreadPoolExecutor(1) as pool:
            return submit_with_context(partial(asyncio.run, await_result()), pool).result()
    return asyncio.run_coroutine_threadsafe(await_result(), _get_background_loop()).result()


def _await_while_open(coroutine: Coroutine[Any, Any, T], loop: "AbstractEventLoop") -> T:
    import asyncio
    from concurrent.futures import wait

    try:
        future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    except RuntimeError:
        coroutine.close()
        raise EventLoopClosedError from None
    # A loop that closes, or that is left stopped when the program exits, resolves no future.
    while not future.done():
        is_abandoned = not loop.is_running() and _is_interpreter_exiting()
        if (loop.is_closed() or is_abandoned) and not future.done():
            raise EventLoopClosedError
        wait([future], _LOOP_POLL_SECONDS)
    if future.cancelled():
        raise EventLoopClosedError
    return future.result()


def _is_interpreter_exiting() -> bool:
    """Thread pools are joined before `atexit` runs, and by then they refuse new work."""
    try:
        _get_pool().submit(bool)
    except RuntimeError:
        return True
    return False


@cache
def _get_pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(MAX_THREADS, "handrail")


@cache
def _get_background_loop() -> "AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="handrail-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
    os.register_at_fork(after_in_child=_get_background_loop.cache_clear)
