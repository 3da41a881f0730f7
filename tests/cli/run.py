import os
import subprocess
import sys
from pathlib import Path

from autoscaler.tools.check.manifests import review

ROOT = Path(__file__).parents[2]
PODTIDE = Path(sys.executable).with_name("podtide")


def podtide(*words, stdin="", cwd=None, **env):
    return subprocess.run(
        [PODTIDE, *map(str, words)], input=stdin, capture_output=True, text=True, cwd=cwd, env={**os.environ, **env}
    )


def check(texts, catalog):
    return review(texts, catalog).faults
