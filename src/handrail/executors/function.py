"""The executor of actions that are Python functions, and the inspection of their signatures."""

import contextvars
import importlib
import inspect
import logging
import os
import sys
import threading
import traceback
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Generic, NotRequired, TypeVar

import msgspec
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from handrail.async_bridge import EventLoopClosedError, await_blocking, mark_loop_blocked
from handrail.errors import ActionFailed, PolicyError
from handrail.exact_json import (
    decode,
    encode,
    format_value,
    loads,
    normalize_json,
    replace_surrogates,
)
from handrail.executors.protocol import CallContext, Job, Outcome

NO_DEFAULT = inspect.Parameter.empty


IDLE_TIMEOUT_SECONDS = 60.0
_UNTYPED_ANNOTATIONS = (NO_DEFAULT, Any)
T = TypeVar("T")
_TaskQueue = SimpleQueue[Callable[[], None]]
_idle_queues: list[_TaskQueue] = []


class FunctionExecutor:
    """Calls the function of `signature` with the parameters `declared_names`.

    Raises PolicyError if the declared parameters don't match the function's.
    """

    def __init__(self, signature: "Signature", declared_names: list[str]) -> None:
        self._signature = signature
        parameters = signature.parameters
        for name in declared_names:
            if name in signature.context_names or not (
                name in parameters or signature.has_var_keyword
            ):
                raise PolicyError(
                    f"The policy gives {signature.name} the parameter `{name}`, which its function "
                    "doesn't take. Add it to the function."
                )
        for name, parameter in parameters.items():
            if name not in declared_names and parameter.default is NO_DEFAULT:
                raise PolicyError(
                    f"The function for {signature.name} needs `{name}`, which the policy doesn't "
                    "send. Declare it under `parameters`, without `send: false`."
                )
        sent_parameters = [parameters[name] for name in declared_names if name in parameters]
        self._adapters = {
            p.name: signature.build_adapter(p.annotation).validate_python
            for p in sent_parameters
            if p.annotation not in _UNTYPED_ANNOTATIONS
        }
        self._defaults = {
            p.name: _convert_to_json(p.default)
            for p in sent_parameters
            if p.default is not NO_DEFAULT and p.default is not None
        }
        self._omitted_arguments = {p.name: None for p in sent_parameters if p.default is NO_DEFAULT}

    def normalize_arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        """Apply the function's defaults and validators to `args`. Raises ValueError if invalid.

        The gate decides on the result, so nobody approves 100 for a function that receives 50.
        """
        normalized = self._round_trip_arguments({**self._defaults, **args})
        if normalized != args and self._round_trip_arguments(normalized) != normalized:
            raise ValueError("the function's validators change them again on each validation")
        return normalized

    def run(self, job: Job) -> Outcome:
        """Call the function for `job`. The outcome is `unknown` if the call times out."""
        if job.timeout_seconds is None:
            return self._call_function(job)
        try:
            return run_with_timeout(
                partial(self._call_function, job), job.timeout_seconds, job.on_late_outcome
            )
        except TimeoutError:
            reason = f"The action did not return within its `timeout` of {job.timeout_seconds:g} s"
            return Outcome("unknown", reason=reason)

    def _call_function(self, job: Job) -> Outcome:
        try:
            arguments = self._omitted_arguments | self._convert_arguments(job.args)
        except ValueError as error:
            return Outcome("failed", reason=f"The arguments are invalid for the function: {error}")
        arguments.update(dict.fromkeys(self._signature.context_names, job.context))
        try:
            result = self._signature.function(**arguments)
            if inspect.isawaitable(result):
                result = await_blocking(result)
        except ActionFailed as error:
            return Outcome(
                "failed", reason="The action refused", explanation=replace_surrogates(str(error))
            )
        except EventLoopClosedError:
            return Outcome("unknown", reason="The action's event loop ended before it returned")
        except Exception as error:
            detail = _format_traceback(error)
            logging.getLogger("handrail").warning("%s raised %s", self._signature.name, detail)
            return Outcome(
                "unknown", reason=f"The action raised {type(error).__name__}", detail=detail
            )
        try:
            return Outcome("done", loads(encode(result)))
        except Exception:
            reason = f"The action's result, a {type(result).__name__}, is not JSON serializable"
            return Outcome("done" if job.is_write else "failed", reason=reason)

    def _convert_arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        # A copy, so that the function can't change what is recorded.
        converted: dict[str, Any] = normalize_json(args)
        for name in self._adapters.keys() & args.keys():
            try:
                converted[name] = self._adapters[name](args[name])
            except ValidationError as error:
                first_error = error.errors()[0]
                path = ".".join(map(str, (name, *first_error["loc"])))
                raise ValueError(f"`{path}`: {first_error['msg']}") from None
            except Exception as error:
                raise ValueError(f"checking `{name}` raised {type(error).__name__}") from None
        return converted

    def _round_trip_arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        normalized = dict(args)
        for name, value in self._convert_arguments(args).items():
            if not (isinstance(value, str | int) and value == args[name]):
                serialized = _convert_to_json(value)
                if serialized != args[name] and format_value(serialized) != format_value(
                    args[name]
                ):
                    normalized[name] = serialized
        return normalized


class Signature:
    """The parameters of `function`, which implements the action `name`.

    Raises PolicyError if `function` is a generator or can't be called with keyword arguments.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise PolicyError(f"{name} is a generator, which would do nothing. Return a value.")
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
        except (NameError, TypeError, ValueError) as error:
            raise PolicyError(f"The signature of {name} can't be read: {error}.") from None
        if any(p.kind is p.POSITIONAL_ONLY for p in parameters):
            raise PolicyError(f"{name} must take its arguments by name. Remove the `/`.")
        named_parameters = [
            p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        self.has_var_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.context_names = [p.name for p in named_parameters if p.annotation is CallContext]
        self.parameters = {p.name: p for p in named_parameters if p.annotation is not CallContext}

    def build_adapter(self, hint: Any) -> TypeAdapter[Any]:
        """Return a validator for the type `hint`. Raises PolicyError if JSON can't express it."""
        try:
            return TypeAdapter(hint)
        except PydanticUserError:
            raise PolicyError(
                f"{self.name} has a parameter that JSON can't express: {hint}."
            ) from None

    def build_declaration(self) -> dict[str, Any]:
        """Return the action's `description` and `parameters`, from docstring and type hints."""
        from docstring_parser import parse

        docstring = parse(inspect.getdoc(self.function) or "")
        fields = {}
        for name, parameter in self.parameters.items():
            hint = typing.Any if parameter.annotation is NO_DEFAULT else parameter.annotation
            fields[name] = hint if parameter.default is NO_DEFAULT else NotRequired[hint]
        arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
        schema = self.build_adapter(arguments).json_schema(schema_generator=_SchemaGenerator)
        schema.pop("title", None)
        for documented in docstring.params:
            if documented.arg_name in fields and documented.description:
                schema["properties"][documented.arg_name]["description"] = documented.description
        for name, parameter in self.parameters.items():
            if parameter.default is not NO_DEFAULT and parameter.default is not None:
                schema["properties"][name]["default"] = _convert_to_json(parameter.default)
        return {"description": (docstring.description or "").strip(), "parameters": schema}


def import_function(reference: str, directory: Path) -> Callable[..., Any]:
    """Import `reference`, a `package.module:function`, searching `directory` last.

    Raises ValueError if it can't be imported or is not callable.
    """
    module_name, _, attribute = reference.partition(":")
    if not (module_name and attribute):
        raise ValueError("Write it as package.module:function.")
    if str(directory.absolute()) not in sys.path:
        sys.path.append(str(directory.absolute()))
    try:
        target: Any = importlib.import_module(module_name)
        for name in attribute.split("."):
            target = getattr(target, name)
    except Exception as error:
        raise ValueError(f"Can't import `{reference}`: {type(error).__name__}: {error}.") from None
    if not callable(target):
        raise ValueError(f"`{reference}` is not a function.")
    function: Callable[..., Any] = target
    return function


class _SchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        # Pydantic would also accept text, with which a rule can't calculate.
        number: dict[str, Any] = super().decimal_schema(schema)["anyOf"][0]
        return number


def _format_traceback(error: Exception) -> str:
    """Return the type and locations of `error`, but not its message, which may hold a secret."""
    locations = [
        f"{Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return f"{type(error).__name__} at {' > '.join(locations[1:][-8:])}"


def _serialize_object(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    return value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)


_encode = msgspec.json.Encoder(
    decimal_format="number", enc_hook=_serialize_object, order="deterministic"
).encode


def _convert_to_json(value: Any) -> Any:
    """Return the JSON form of the function argument `value`."""
    return normalize_json(decode(_encode(value)))


def run_with_timeout(
    function: Callable[[], T], timeout_seconds: float, on_late_result: Callable[[T], None]
) -> T:
    """Call `function` on a daemon thread, in a copy of the caller's context.

    Returns its result and raises its exception. After `timeout_seconds` it raises `TimeoutError`,
    and a result that arrives later is passed to `on_late_result` on the function's thread.
    `ThreadPoolExecutor` is unsuitable: it joins its threads, so a hung function would block exit.
    """
    task = _Task(function, on_late_result)
    try:
        queue = _idle_queues.pop()
    except IndexError:
        queue = SimpleQueue()
        threading.Thread(
            target=_run_worker, args=[queue], name="handrail-action", daemon=True
        ).start()
    queue.put(task.run)
    return task.wait_for_result(timeout_seconds)


class _Task(Generic[T]):
    def __init__(self, function: Callable[[], T], on_late_result: Callable[[T], None]) -> None:
        self._function = function
        self._on_late_result = on_late_result
        self._context = contextvars.copy_context()
        if asyncio := sys.modules.get("asyncio"):
            with suppress(RuntimeError):  # No loop is running.
                self._context.run(mark_loop_blocked, asyncio.get_running_loop())
        self._finished = threading.Lock()
        self._finished.acquire()
        # The first thread to acquire this decides whether the result is returned or is late.
        self._claim = threading.Lock()
        self._result: T
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._result = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        if self._claim.acquire(blocking=False):
            self._finished.release()
        elif self._error is None:
            self._on_late_result(self._result)

    def wait_for_result(self, timeout_seconds: float) -> T:
        try:
            is_finished = self._finished.acquire(timeout=timeout_seconds)
        except BaseException:
            self._claim.acquire(blocking=False)
            raise
        if not is_finished and self._claim.acquire(blocking=False):
            raise TimeoutError
        if self._error is not None:
            raise self._error
        return self._result


def _run_worker(queue: _TaskQueue) -> None:
    run_task = queue.get()
    while True:
        try:
            run_task()
        except Exception as error:
            logging.getLogger("handrail").warning("A late result was not recorded: %s", error)
        del run_task
        _idle_queues.append(queue)
        try:
            run_task = queue.get(timeout=IDLE_TIMEOUT_SECONDS)
        except Empty:
            try:
                _idle_queues.remove(queue)
            except ValueError:
                # A caller has just taken this queue, and is about to put a task in it.
                run_task = queue.get()
            else:
                return


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_queues.clear)
