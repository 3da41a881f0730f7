"""Writes the sources and the PodAutoscalers as YAML."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from autoscaler.policy.settings.sources import SOURCES_CONFIG_MAP
from autoscaler.tools.convert.objects import Value

# The handover applies the two parts of the output at different times, by this label.
LABEL = "podtide.dev/from-keda"


@dataclass(frozen=True, slots=True)
class Source:
    entry: dict[str, Any]
    credentials: dict[str, Value]
    # Two sources with a gap are the same only if one value fills it.
    unknown: list[str]
    queries: dict[str, str] = field(default_factory=dict, compare=False)

    def with_query(self, name: str, query: str) -> "Source":
        return replace(self, queries=self.queries | {name: query})


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(value: object, *, compact: bool = False) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, default_flow_style=None if compact else False, width=2**20)


def manifests(sources: Mapping[str, Source], autoscalers: Iterable[dict[str, Any]], podtide_namespace: str) -> str:
    data = {}
    for name, source in sources.items():
        extra = {"secret": name if source.credentials else "", "queries": source.queries}
        data[name] = to_yaml({key: value for key, value in (source.entry | extra).items() if value})
    metadata = {"name": SOURCES_CONFIG_MAP, "namespace": podtide_namespace, "labels": {LABEL: "sources"}}
    config_map = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}] if data else []
    return "---\n".join(map(to_yaml, [*config_map, *autoscalers]))
