"""The real controller, pointed at the simulated API server: `controller.py URL`."""

import sys
from pathlib import Path

from autoscaler.controller.service import run
from autoscaler.kube.credentials import Credentials

run("podtide-system", "podtide-system", Path("no-plugins"), Credentials(sys.argv[1]))
