"""Plays the story in a sandbox of its own."""

import asyncio

from rich.console import Console
from rich.live import Live

from autoscaler.demo.manifests import autoscaler_config
from autoscaler.demo.scene import open_scene
from autoscaler.demo.story import CONFIG, Story
from autoscaler.demo.view import plain_line, render
from autoscaler.kube.resources import Key
from autoscaler.sandbox.handle import Sandbox

FRAME_S = 0.2


def run_demo() -> bool:
    """Return whether every check passed."""
    console = Console(markup=False, highlight=False)
    with Sandbox(progress=lambda step: console.print(f"{step}...", style="dim")) as sandbox:
        sandbox.apply(autoscaler_config(CONFIG))
        if passed := asyncio.run(show(sandbox, Key("default", "demo"), console)):
            console.print("Every check passed. To try it yourself: podtide sandbox up", style="bold green")
        else:
            Console(stderr=True).out(
                f"The demo failed. podtide's logs end:\n{sandbox.podtide_logs(10)}", highlight=False
            )
        return passed


async def show(sandbox: Sandbox, app: Key, console: Console) -> bool:
    async with open_scene(sandbox, app) as scene:
        story = Story(scene)
        if not console.is_interactive or not console.encoding.startswith("utf"):
            return await story.play(lambda step: console.out(plain_line(step)))
        playing = scene.tasks.create_task(story.play())
        with Live(console=console, auto_refresh=False) as live:
            while not playing.done():
                await asyncio.wait([playing], timeout=FRAME_S)
                live.update(render(story, console.width), refresh=True)
        return playing.result()
