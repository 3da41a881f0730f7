"""The process that runs one source's plugins: it reads the source, then one call after another, from standard input."""

import json
import os
import pickle
import signal
import struct
import sys
import traceback
from dataclasses import replace
from typing import Any

from autoscaler.plugins.catalog import Plugin
from autoscaler.plugins.sources import load
from decider.plugins.answers import NonsenseError, ask, one_line

LENGTH = struct.Struct("!I")
CALL_DEADLINE_S = 2
LOAD_DEADLINE_S = 20
MOST_STATE_BYTES = 16 * 1024
MOST_MEMORY_BYTES = 512 * 2**20


def frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data


def main() -> None:
    # What a plugin prints goes to the log, and it cannot read our calls.
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.nice(10)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))
    plugins: dict[str, Plugin] = {}
    while header := calls.read(LENGTH.size):
        request = pickle.loads(calls.read(*LENGTH.unpack(header)))
        # Ends a loop that outlives the process which would have cut it off.
        signal.alarm(2 * LOAD_DEADLINE_S)
        try:
            if plugins:
                reply: object = _call(plugins, *request)
            else:
                plugins = {plugin.name: plugin for plugin in load(request)}
                reply = [replace(plugin, function=None) for plugin in plugins.values()]
        except Exception as error:
            reply = _failure(error)
        signal.alarm(0)
        replies.write(frame(reply))
        replies.flush()


def _call(plugins: dict[str, Plugin], name: str, fleet: Any, options: Any, state: str | None) -> tuple[Any, str]:
    plugin = plugins.get(name)
    if plugin is None or plugin.function is None:
        raise LookupError(f"{name} is no longer installed")
    answer, after = ask(
        plugin.function, plugin.kind, fleet, options, json.loads(state or "null"), stateful=plugin.stateful
    )
    remedy = f"a state is JSON data of at most {MOST_STATE_BYTES} bytes"
    try:
        text = json.dumps(after, separators=(",", ":"))
    except (TypeError, ValueError):
        raise NonsenseError(after, remedy) from None
    if len(text) > MOST_STATE_BYTES:
        raise NonsenseError(after, remedy)
    return answer, text


def _failure(error: Exception) -> str:
    if isinstance(error, NonsenseError):
        return one_line(str(error))
    last = traceback.extract_tb(error.__traceback__)[-1]
    ours = last.filename.startswith(os.path.dirname(__file__))
    place = "" if ours else f" at {os.path.basename(last.filename)}, line {last.lineno}"
    return one_line(f"raised {type(error).__name__}{place}: {error}")


if __name__ == "__main__":
    main()
