"""Runs `async` plugins where no event loop is running: in a worker, or in replay."""

import asyncio
import inspect
import os
from collections.abc import Callable, Coroutine
from functools import cache, wraps
from typing import Any, TypeVar

Result = TypeVar("Result")


def run(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """All calls share one event loop, since the connections that a plugin keeps belong to it."""
    return _runner(os.getpid()).run(coroutine)


def blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function itself, unless it is `async`."""
    if not any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function)))):
        return function

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        return run(result) if inspect.iscoroutine(result) else result

    return call


@cache
def _runner(process: int) -> asyncio.Runner:
    """A forked process cannot use its parent's runner."""
    return asyncio.Runner(loop_factory=asyncio.new_event_loop)
