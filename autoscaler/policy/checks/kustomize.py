"""Reads kustomizations: which object a patch is for, and what a JSON Patch or a generator would write."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.policy.checks.files import DEEPEST_NESTING
from autoscaler.policy.yaml_tree import Place


class Identity(NamedTuple):
    """An object's group, kind and name. A part that is not given is empty."""

    group: str = ""
    kind: str = ""
    name: str = ""


def identity_of(manifest: Place) -> Identity:
    group = manifest("apiVersion").text.rpartition("/")[0]
    return Identity(group, manifest("kind").text, manifest("metadata", "name").text)


def target_of(patch: Place) -> Identity:
    return Identity(*(patch("target", part).text for part in Identity._fields))


def patch_files(file: str, kustomization: Place) -> Iterator[tuple[str, Identity]]:
    """The path of each file that the kustomization uses as a patch, and the patch's target."""
    for field in ("patches", "patchesStrategicMerge", "patchesJson6902"):
        for patch in kustomization(field).items():
            if path := patch("path").text or patch.text:
                yield os.path.normpath(os.path.join(os.path.dirname(file), path)), target_of(patch)


def written_by(operation: Place) -> Place | None:
    """The part of an object that a JSON Patch's operation writes, as a manifest that has nothing else."""
    path, value = operation("path"), operation("value")
    if operation("op").text not in ("add", "replace") or not (path.text.startswith("/") and value.node):
        return None
    written = Place(value.node, value.node.start_mark.line + 1)
    for key in reversed(path.text.split("/")[1:DEEPEST_NESTING]):
        written = Place.of({key.replace("~1", "/").replace("~0", "~"): written}, written.line)
    return Place(written.node, path.line)


def unescaped_key(operation: Place) -> str | None:
    """The annotation in an operation's path, if its slash is not written as `~1`."""
    key = operation("path").text.partition("/annotations/")[2]
    return key if "/" in key and operation("op").node else None


def literals(generator: Place) -> Iterator[tuple[str, Place]]:
    """The data of an entry of `configMapGenerator`."""
    for literal in generator("literals").items():
        key, _, value = literal.text.partition("=")
        yield key, Place.of(value.strip("\"'"), literal.line)
