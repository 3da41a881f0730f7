"""Finds the line of a plugin author's code that an error should name."""

import inspect
from collections.abc import Callable
from typing import Any


def package_of(function: Callable[..., Any] | None) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def defined_at(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return _place(code.co_filename, code.co_firstlineno) if code else ""


def raised(error: BaseException, package: str) -> str:
    """As in "raised KeyError at jobs.py, line 16": the last line in a plugin file or in the plugin's `package`."""
    place, entry = "", error.__traceback__
    while entry:
        file, module = entry.tb_frame.f_code.co_filename, str(entry.tb_frame.f_globals.get("__name__"))
        if _is_plugin_file(file) or module.partition(".")[0] == package:
            place = _place(file, entry.tb_lineno)
        entry = entry.tb_next
    # A file that does not compile has no frame.
    if isinstance(error, SyntaxError) and error.filename and error.filename.endswith(".py") and error.lineno:
        place = _place(error.filename, error.lineno)
    return f"raised {type(error).__name__}" + (f" at {place}" if place else "")


def failure(error: BaseException, package: str) -> str:
    """`raised`, with the error's message."""
    message = str(error.msg if isinstance(error, SyntaxError) else error)
    return raised(error, package) + (f": {message}" if message else "")


def _is_plugin_file(file: str) -> bool:
    """A plugin file is compiled from its text, under a name with no folder."""
    return file.endswith(".py") and "/" not in file and "\\" not in file


def _place(file: str, line: int) -> str:
    return f"{file.rpartition('/')[2]}, line {line}"
