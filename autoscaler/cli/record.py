"""`podtide record`."""

import math
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.connection import Context, Kubeconfig, Name, Namespace, with_cluster
from autoscaler.cli.options import seconds
from autoscaler.cli.terminal import fail

if TYPE_CHECKING:
    from autoscaler.kube.client import Api


def record(
    name: Name,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file.", show_default="standard output")
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option("--for", metavar="DURATION", help="How long, such as 24h.", show_default="until Ctrl-C"),
    ] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Save a live revision's load for `podtide replay`, beginning with its last 60 active minutes."""
    from autoscaler.kube.resources import Key
    from autoscaler.tools.status.recording import Recording
    from autoscaler.tools.status.revisions import find

    length_s = math.inf if duration is None else seconds("--for", duration)

    async def follow(api: "Api", chosen: str) -> None:
        await find(api, chosen, name)
        with ExitStack() as stack:
            try:
                file = stack.enter_context(output.open("x", encoding="utf-8")) if output else sys.stdout
            except OSError as error:
                fail(f"Cannot create {output}: {error.strerror}. Name a new file.")
            recording = Recording(api, Key(chosen, name.rpartition("/")[2]), file)
            stack.callback(lambda: typer.echo(f"Recorded {recording.requests:,} requests.", err=True))
            await recording.run(length_s)

    with suppress(KeyboardInterrupt):
        with_cluster(kubeconfig, context, namespace, follow)
