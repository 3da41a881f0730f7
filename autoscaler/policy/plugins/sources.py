"""Where other authors' plugins come from: entry points and a folder of files. Both are the operator's to install."""

import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from autoscaler.policy.plugins import helper_modules
from autoscaler.policy.plugins.catalog import Plugin, ShapeError, describe, plugins_in
from decider.plugins.tracebacks import failure

GROUP = "podtide.plugins"
PLUGINS_CONFIG_MAP = "podtide-plugins"


class Source(NamedTuple):
    name: str
    # A file's content, so that every worker runs the same version of it; None for an entry point.
    code: bytes | None = None
    # The files beside it that it imports, by module name.
    helpers: tuple[tuple[str, bytes], ...] = ()
    # Another file imports it, so it need not have a plugin.
    is_helper: bool = False


def installed_sources() -> list[Source]:
    return [Source(point.value) for point in sorted(entry_points(group=GROUP))]


def is_loaded(file_name: str) -> bool:
    return file_name.endswith(".py") and not file_name.startswith((".", "test_", "conftest"))


def file_sources(folder: Path) -> list[Source]:
    codes = {path.stem: path.read_bytes() for path in sorted(folder.glob("*.py")) if is_loaded(path.name)}
    imports = {module: helper_modules.imported_by(module, codes) for module in codes}
    helpers = set[str]().union(*imports.values())
    return [
        Source(f"{module}.py", code, tuple((each, codes[each]) for each in sorted(imports[module])), module in helpers)
        for module, code in codes.items()
    ]


def load(source: Source) -> list[Plugin]:
    """Runs the source's code, so the controller calls this only in a worker."""
    module = source.name.removesuffix(".py")
    if source.code is None:
        found = EntryPoint("", source.name, GROUP).load()
    else:
        helper_modules.offer(dict(source.helpers))
        found = sys.modules[f"podtide_plugin_{module}"] = ModuleType(f"podtide_plugin_{module}")
        exec(compile(source.code, source.name, "exec"), vars(found))
    plugins = list(plugins_in(found, source.name)) if isinstance(found, ModuleType) else [describe(found, source.name)]
    if not (plugins or source.is_helper):
        raise ShapeError(
            "it has no plugin, and no file imports it; mark a function with @recommender, @guard, @scorer or @source"
        )
    if not plugins and helper_modules.is_installed(module):
        raise ShapeError(f"it has no plugin, and `import {module}` finds an installed module instead; rename the file")
    return plugins


def load_failure(source: Source, error: Exception) -> str:
    package = source.name.partition(":")[0].partition(".")[0] if source.code is None else ""
    return str(error) if isinstance(error, ShapeError) else failure(error, package)
