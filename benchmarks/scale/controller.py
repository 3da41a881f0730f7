"""The real controller, pointed at the simulated API server: `controller.py URL`."""

import ssl
import sys
from pathlib import Path

from autoscaler.controller.service import run
from autoscaler.kube.credentials import Credentials


async def nobody() -> None:
    return None


run(
    "podtide-system",
    "podtide-system",
    Path("no-plugins"),
    Credentials(sys.argv[1], ssl.create_default_context(), nobody),
)
