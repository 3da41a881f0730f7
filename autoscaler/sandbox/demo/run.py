"""Runs the demo's scenario in a sandbox of its own."""

import asyncio

from rich.console import Console
from rich.live import Live

from autoscaler.kube.resources import Key
from autoscaler.sandbox.demo.app import open_app
from autoscaler.sandbox.demo.manifests import autoscaler_config
from autoscaler.sandbox.demo.scenario import CONFIG, Scenario
from autoscaler.sandbox.demo.view import plain_line, render
from autoscaler.sandbox.handle import Sandbox

FRAME_S = 0.2


def run_demo() -> bool:
    """Return whether every check passed."""
    console = Console(markup=False, highlight=False)
    with Sandbox(progress=lambda doing: console.print(f"{doing}...", style="dim")) as sandbox:
        sandbox.apply(autoscaler_config(CONFIG))
        if passed := asyncio.run(show(sandbox, Key("default", "demo"), console)):
            console.print("Every check passed. To try it yourself: podtide sandbox up", style="bold green")
        else:
            Console(stderr=True).out(
                f"The demo failed. podtide's logs end:\n{sandbox.podtide_logs(10)}", highlight=False
            )
        return passed


async def show(sandbox: Sandbox, key: Key, console: Console) -> bool:
    async with open_app(sandbox, key) as app:
        scenario = Scenario(app)
        if not console.is_interactive or not console.encoding.startswith("utf"):
            return await scenario.run(lambda scene: console.out(plain_line(scene)))
        running = app.tasks.create_task(scenario.run())
        with Live(console=console, auto_refresh=False) as live:
            while not running.done():
                await asyncio.wait([running], timeout=FRAME_S)
                live.update(render(scenario, console.width), refresh=True)
        return running.result()
