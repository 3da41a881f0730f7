"""Answers to the questions that users put on a PodAutoscaler."""

import time
from collections.abc import Callable

import msgspec

from autoscaler.controller.revision import Revision
from autoscaler.kube.questions import ASK_LOAD_KEY, VERSION
from autoscaler.kube.resources import Json

LONGEST_QUESTION = 64


class _Answer(msgspec.Struct):
    asked: str


def _load(revision: Revision) -> Json:
    return {"minutes": revision.ledger.minutes()}


def new_answers(revision: Revision) -> dict[str, str | None]:
    """The changes to `status.annotations`. An answer goes when its question does."""
    questions, given = revision.autoscaler.annotations, revision.autoscaler.status.get("annotations") or {}
    answerers: dict[str, Callable[[Revision], Json]] = {ASK_LOAD_KEY: _load}
    changes: dict[str, str | None] = {}
    for key, answer in answerers.items():
        if key not in questions:
            changes |= {key: None} if key in given else {}
        elif (asked := questions[key][:LONGEST_QUESTION]) != _asked(given.get(key, "")):
            body = {"version": VERSION, "asked": asked, "at": time.time(), **answer(revision)}
            changes[key] = msgspec.json.encode(body).decode()
    return changes


def _asked(answer: str) -> str | None:
    try:
        return msgspec.json.decode(answer, type=_Answer).asked
    except msgspec.DecodeError:
        return None
