"""Answers to the questions that users put on a PodAutoscaler."""

import time
from collections.abc import Callable, Mapping

import msgspec

from autoscaler.kube.podautoscalers import PodAutoscaler
from autoscaler.kube.questions import VERSION
from autoscaler.kube.resources import Json

LONGEST_QUESTION = 64


class _Answer(msgspec.Struct):
    asked: str


def new_answers(
    autoscaler: PodAutoscaler, answerers: Mapping[str, Callable[[], Json | None]]
) -> tuple[dict[str, str | None], bool]:
    """The changes to `status.annotations`, and whether any answer is still to come. One goes when its question does."""
    questions, given = autoscaler.annotations, autoscaler.status.get("annotations") or {}
    changes: dict[str, str | None] = {}
    owed = False
    for key, answer in answerers.items():
        if key not in questions:
            changes |= {key: None} if key in given else {}
        elif (asked := questions[key][:LONGEST_QUESTION]) != _asked(given.get(key, "")):
            if (body := answer()) is None:
                owed = True
            else:
                changes[key] = msgspec.json.encode(
                    {"version": VERSION, "asked": asked, "at": time.time(), **body}, enc_hook=float
                ).decode()
    return changes, owed


def _asked(answer: str) -> str | None:
    try:
        return msgspec.json.decode(answer, type=_Answer).asked
    except msgspec.DecodeError:
        return None
