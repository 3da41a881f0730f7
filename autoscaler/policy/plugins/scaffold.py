"""Writes a new plugin and its test, for `podtide plugins new`."""

import builtins
import keyword
import re
from importlib.util import find_spec
from pathlib import Path
from string import Template

from autoscaler.policy.plugins.catalog import built_in_plugins, source_kinds
from autoscaler.policy.plugins.modules import is_loaded
from decider.plugins.kinds import Kind

TEMPLATES = Path(__file__).with_name("templates")
POLICIES = {
    Kind.RECOMMENDER: "recommenders: [window, backlog, {use: $name, per-pod: 5}]",
    Kind.GUARD: "guards: [{use: $name, above: 10}]",
    Kind.SCORER: "scorers: [$name]",
}


class ScaffoldError(Exception):
    pass


def write_plugin(name: str, kind: Kind, folder: Path) -> list[Path]:
    """Returns the plugin's file and the test's. No existing file is replaced."""
    module = name.replace("-", "_")
    texts = {
        folder / f"{prefix}{module}.py": Template((TEMPLATES / f"{prefix}{kind}.py.in").read_text())
        for prefix in ("", "test_")
    }
    _check_name(name, module, " ".join(each.template for each in texts.values()))
    if taken := [path for path in texts if path.exists()]:
        raise ScaffoldError(f"{taken[0]} exists already; choose another name, or remove the file")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, template in texts.items():
            path.write_text(template.substitute(module=module))
    except OSError as error:
        raise ScaffoldError(f"{error.filename} cannot be written: {error.strerror}; choose another --dir") from None
    return list(texts)


def usage(name: str, kind: Kind) -> str:
    """Where a user names the plugin."""
    name = name.replace("_", "-")
    if kind is Kind.SOURCE:
        return f"In an entry of the ConfigMap podtide-sources:\n  kind: {name}"
    return f"In the annotation podtide.dev/policy:\n  {Template(POLICIES[kind]).substitute(name=name)}"


def _check_name(name: str, module: str, templates: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 63:
        raise ScaffoldError(
            f"NAME is {name[:80]!r}; use up to 63 lower-case letters, digits and dashes, as in open-jobs"
        )
    imported = re.findall(r"\w+", " ".join(re.findall(r"^from \S+ import (.*)", templates, re.MULTILINE)))
    if module.replace("_", "-") in {**built_in_plugins(), **source_kinds({})}:
        problem = "a built-in plugin"
    elif not is_loaded(f"{module}.py") or module.startswith("test"):
        problem = "how tests are named"
    elif keyword.iskeyword(module) or hasattr(builtins, module) or module in imported:
        problem = "a name that the plugin's code needs"
    elif (spec := find_spec(module)) and spec.origin:
        problem = "an installed Python module"
    else:
        return
    raise ScaffoldError(f"NAME is {name!r}, which is {problem}; choose another, such as my-{name}")
