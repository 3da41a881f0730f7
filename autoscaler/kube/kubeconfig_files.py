"""Merges and edits kubeconfig files.

The library's merger takes the last file's `current-context`, fails on an empty file or a null, and quotes a user's
whole entry, with its secrets, in errors.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import yaml
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.kube_config import ConfigNode

from autoscaler.kube.resources import Json

LARGEST_FILE = 2**24


def merged(paths: str) -> ConfigNode:
    """`paths` may be a list, as in KUBECONFIG. Missing files are passed over, and the first to name an entry wins."""
    names = [paths] if os.path.exists(paths) else map(os.path.expanduser, paths.split(os.pathsep))
    files = {os.path.abspath(name): _read(Path(name)) for name in names if os.path.exists(name)}
    if not files:
        raise ConfigException("there is no such file")
    current = (content["current-context"] for content in files.values() if content.get("current-context"))
    config: Json = {"current-context": next(current, None)}
    for part in ("clusters", "users", "contexts"):
        entries: dict[str, ConfigNode] = {}
        for path, content in files.items():
            for entry in content.get(part) or ():
                name = entry.get("name")
                entry = {part.removesuffix("s"): {}} | _without_blanks(entry)
                entries.setdefault(name, ConfigNode(f"{part}[name={name}]", entry, path))
        config[part] = list(entries.values())
    return ConfigNode("kubeconfig", config)


def save_provider_config(path: Path, user: str, changes: dict[str, str]) -> None:
    path = path.resolve()
    content = _read(path)
    for entry in content["users"]:
        if entry.get("name") == user:
            entry["user"]["auth-provider"]["config"] |= changes
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        yaml.safe_dump(content, file, sort_keys=False)
    os.replace(file.name, path)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        text = file.read(LARGEST_FILE + 1)
    if len(text) > LARGEST_FILE:
        raise ConfigException(f"{path} is larger than {LARGEST_FILE // 2**20} MiB")
    try:
        # JSON may be indented with tabs, which YAML forbids.
        return next(yaml.safe_load_all(text.replace(b"\t", b" ") if text.lstrip()[:1] == b"{" else text), None) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ConfigException(f"{path} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None


def _without_blanks(value: Any) -> Any:
    """For kubectl, null and an empty string mean that a field is not set."""
    if isinstance(value, dict):
        return {key: _without_blanks(each) for key, each in value.items() if each not in (None, "")}
    return value
