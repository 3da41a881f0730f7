"""Runs a page of the manual: its `sh` blocks in one shell, checked against the `text` block after each."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.cli.run import PODTIDE, ROOT

END = "-- end of a block --"


class Page:
    def __init__(self, name):
        text = (ROOT / f"docs/tasks/{name}.md").read_text()
        self.steps = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.DOTALL)

    @contextmanager
    def running(self, folder, env):
        folder.mkdir()
        for name in ("examples", "sdk"):
            (folder / name).symlink_to(ROOT / name)
        script = "".join(f"{commands}echo '{END}'\n" for commands, _ in self.steps)
        self._log = folder / "output"
        env = env | {"PATH": f"{PODTIDE.parent}{os.pathsep}{env['PATH']}"}
        with (
            self._log.open("a") as log,
            subprocess.Popen(
                ["bash", "-ec", script], cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
            ) as self._shell,
        ):
            try:
                yield self
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(self._shell.pid, signal.SIGKILL)

    def check(self):
        """In a `text` block, each line is a part of some line of the output, and `...` stands for any text."""
        with suppress(subprocess.TimeoutExpired):
            self._shell.wait(240)
        output = self._log.read_text()
        assert self._shell.returncode == 0, output
        assert any(shown for _, shown in self.steps)
        for (_, shown), printed in zip(self.steps, output.split(END)[:-1], strict=True):
            for line in shown.splitlines():
                parts = (r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))
                assert re.search(".*".join(parts), printed), f"{line!r} is not in:\n{printed}"
