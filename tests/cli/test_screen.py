import io

import pytest
from rich.console import Console

from autoscaler.tools.status.screen import screen
from tests.compatibility.test_stored_formats import Sample


@pytest.mark.parametrize(
    ("replicas", "states", "left_out", "ready", "expected"),
    [
        (2, [], 0, 0, "0 running, 0 ready, 2 not created;"),
        (3, ["unscheduled", "unready", "ready"], 0, 1, "2 running, 1 ready, 1 pending;"),
        (1, ["cordoned", "ready"], 0, 2, "2 running, 2 ready;"),
        (80, ["ready"] * 50, 30, 80, "80 running, 80 ready;"),
        (80, ["pending"] * 50, 30, 5, "5 running, 5 ready, 75 pending;"),
    ],
)
def test_only_pods_that_run_are_called_running(replicas, states, left_out, ready, expected):
    answer, console = Sample("ask-why").json("ask-why"), Console(file=io.StringIO(), width=200)
    pods = [answer["pods"][0] | {"state": state} for state in states]
    console.print(
        screen(answer | {"problems": [], "replicas": replicas, "pods": pods, "pods_left_out": left_out, "ready": ready})
    )
    assert expected in console.file.getvalue()
