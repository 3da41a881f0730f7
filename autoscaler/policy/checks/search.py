"""Searches a whole document for objects and settings, at any depth and within strings."""

import re
from collections.abc import Iterator

import yaml

from autoscaler.policy.checks import config_maps, kustomize
from autoscaler.policy.checks.annotations import (
    Reading,
    annotation_problems,
    is_ours,
    known_key,
    meant_key,
)
from autoscaler.policy.checks.files import Problem, documents
from autoscaler.policy.checks.kinds import KindChecker, misplaced
from autoscaler.policy.checks.kustomize import Identity, identity_of
from autoscaler.policy.checks.relevance import mentions_settings
from autoscaler.policy.settings.keys import CONFIG_MAPS
from autoscaler.policy.yaml_tree import Place, UnreadableError

# Objects of these groups hold patterns and schemas of settings, and no settings.
RULE_GROUPS = ("kyverno.io", "gatekeeper.sh", "admissionregistration.k8s.io", "apiextensions.k8s.io")
# What the cluster wrote, and what selects objects.
UNREAD_FIELDS = ("status", "managedFields", "kubectl.kubernetes.io/last-applied-configuration", "_example", "selector")
DEEPEST_EMBEDDING = 3
# As in a pipeline's `kn service update --annotation KEY=VALUE`.
ARGUMENT = re.compile(r"""((?:autoscaling\.knative\.dev|podtide\.dev)/[\w-]+)=["']?([\w.%+-]+)(?=["',\s]|$)""")
MANIFEST_FIELDS = {"kind", "metadata", "spec", "data", "status"}


class Search:
    def __init__(self, kinds: KindChecker) -> None:
        self._kinds = kinds

    def problems(self, document: Place, reading: Reading, target: Identity, depth: int = 0) -> Iterator[Problem]:
        """`target` is the object that the document is a patch for, if that is known."""
        # An alias makes one node reachable many times over, and even from within itself.
        visited: set[yaml.Node | None] = set()
        # Each place has its key, and the remedy if a setting there does nothing.
        pending: list[tuple[str, Place, Identity, str | None]] = [("", document, target, None)]
        while pending:
            key, place, target, remedy = pending.pop()
            if place.node in visited or key in UNREAD_FIELDS:
                continue
            if place.is_scalar:
                yield from self._embedded(place, reading, target, depth)
                continue
            visited.add(place.node)
            if name := kustomize.unescaped_key(place):
                if is_ours(name):
                    yield Problem(
                        place("path").line, f"the path must have {name.replace('/', '~1')}, with no slash in it"
                    )
                continue
            patched = kustomize.written_by(place)
            identity = target if patched else identity_of(place)
            if identity.group.endswith(RULE_GROUPS):
                continue
            inner = reading._replace(partial=True) if patched else reading
            if patched:
                place = patched
            if identity.kind and (patched or _is_manifest(place, at_top=place is document)):
                found, homes, remedy = self._kinds.check(place, identity, inner)
                yield from found
                visited.update(field.node for home in homes for _, field in home.fields())
            elif not remedy:
                yield from self._generated_config(key, place, reading)
            fields = [(name, field) for name, field in place.fields() if field.node not in visited]
            if is_ours(name := place("name").text or place("key").text) and place("value").node:
                fields = [(name, place("value"))]
            yield from self._elsewhere(key, fields, reading, remedy)
            target = kustomize.target_of(place) if place("target", "kind").node else target
            pending += ((name, field, target, remedy) for name, field in fields if not is_ours(name))
            pending += ((key or "items", item, target, remedy) for item in place.items())

    def _generated_config(self, key: str, place: Place, reading: Reading) -> list[Problem]:
        """In a kustomization's generator, or in the values of a chart that installs Knative."""
        reading = reading._replace(partial=True, typed=False)
        if key == "configMapGenerator":
            return self._kinds.config(place("name").text, kustomize.literals(place), reading)
        name, fields = config_maps.full_name(key), (place("data") if place("data").node else place).fields()
        is_knatives = name == "config-autoscaler" and any(each in CONFIG_MAPS[name] for each, _ in fields)
        return self._kinds.config(name, fields, reading) if is_knatives else []

    def _elsewhere(
        self, key: str, fields: list[tuple[str, Place]], reading: Reading, remedy: str | None
    ) -> Iterator[Problem]:
        # Knative and podtide have labels under the same prefixes.
        if key.lower().endswith("labels"):
            fields = [(name, field) for name, field in fields if known_key(name)]
        if remedy:
            yield from misplaced(fields, remedy)
        elif any(is_ours(name) or meant_key(name) for name, _ in fields):
            yield from annotation_problems(fields, self._kinds.defaults, reading._replace(partial=True, typed=False))

    def _embedded(self, place: Place, reading: Reading, target: Identity, depth: int) -> Iterator[Problem]:
        """Text that is itself YAML, such as an inline patch, or a chart's values in an Argo CD Application."""
        if depth >= DEEPEST_EMBEDDING or not (target.kind or mentions_settings(place.text)):
            return
        for name, value in ARGUMENT.findall(place.text):
            yield from self._elsewhere("", [(name, Place.of(value, place.line))], reading, None)
        if "\n" not in place.text and not place.text.startswith(("[", "{")):
            return
        try:
            inside = documents(place.text)
        except UnreadableError:
            return
        for document in inside:
            if not document.is_scalar:
                for each in self.problems(document, reading._replace(partial=True), target, depth + 1):
                    yield each._replace(line=place.line_of_text(each.line) or place.line)


def _is_manifest(place: Place, *, at_top: bool) -> bool:
    """A chart's values may have a `kind` too. A reference, as in `ownerReferences`, has an `apiVersion` as well."""
    names = {name for name, _ in place.fields()}
    if "apiVersion" not in names:
        return at_top and names <= MANIFEST_FIELDS
    return at_top or not names.isdisjoint(MANIFEST_FIELDS - {"kind"})
