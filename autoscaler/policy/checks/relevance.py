"""Tells the files and documents that hold settings from all the others in a repository."""

import difflib
import re
from pathlib import PurePath

from autoscaler.policy.settings.faults import fold
from autoscaler.policy.yaml_tree import Place

STDIN = "<stdin>"

# The fields that only a policy is likely to have.
TELLING_FIELDS = ("recommenders", "guards", "scorers", "max-hold")
POLICY_FIELDS = (*TELLING_FIELDS, "signals", "scrape", "drain", "size", "budget")
_MENTION = re.compile(
    r"knative|podtide|PodAutoscaler|InferenceService|InferenceGraph|specVersion|config-(autoscaler|network|deployment)"
    r"|scale-to-zero|stable-window|container-concurrency",
    re.IGNORECASE,
)
_POLICY_LINE = re.compile(rf"^({'|'.join(TELLING_FIELDS)}):", re.MULTILINE)
_DEFINITION = re.compile(r"^kind: CustomResourceDefinition\b", re.MULTILINE)
_FOLDED = [fold(name) for name in POLICY_FIELDS]


def mentions_settings(text: str) -> bool:
    return bool(_MENTION.search(text))


def may_be_ours(file: str, text: str) -> bool:
    """For text that cannot be parsed."""
    return mentions_settings(text) or bool(_POLICY_LINE.search(text)) or PurePath(file).name == "func.yaml"


def without_definitions(text: str) -> str:
    """Blanks each CustomResourceDefinition, since they hold no settings and take seconds to parse."""
    documents = re.split(r"(?m)(?=^---)", text)
    return "".join("#" + "\n" * each.count("\n") if _DEFINITION.search(each) else each for each in documents)


def is_policy(file: str, document: Place, *, named: bool) -> bool:
    """For a document with no kind. A file that the user has `named` gets the benefit of the doubt."""
    stem = PurePath(file).stem.lower()
    if "values" in stem or stem in ("chart", "kustomization"):
        return False
    names = [name for name, _ in document.fields()]
    near = [close for name in names[:50] for close in difflib.get_close_matches(fold(name[:50]), _FOLDED, 1, 0.8)]
    if any(item.fields() and not item("use").node for item in document.items()):
        return False
    if named and (not names or "polic" in stem or file == STDIN):
        return True
    is_telling = any(fold(name) in near for name in TELLING_FIELDS)
    return bool(near) and (2 * len(near) >= len(names) if is_telling or named else len(near) == len(names))
