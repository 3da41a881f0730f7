"""`podtide top`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from autoscaler.cli.connection import Context, Kubeconfig, Namespace, with_cluster
from autoscaler.cli.options import Format, Output
from autoscaler.cli.terminal import console

if TYPE_CHECKING:
    from autoscaler.kube.client import Api

REFRESH_S = 0.5


def top(
    namespace: Namespace = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")] = False,
    once: Annotated[bool, typer.Option("--once", help="Print the table and exit, as it does in a pipe.")] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a live table of podtide's revisions, with the reason for each count."""
    import asyncio
    import json

    from rich.live import Live

    from autoscaler.kube.cache import Cache
    from autoscaler.kube.podautoscalers import parse_pod_autoscaler
    from autoscaler.kube.resources import POD_AUTOSCALERS
    from autoscaler.tools.status.revisions import list_autoscalers
    from autoscaler.tools.status.screen import overview
    from autoscaler.tools.status.summaries import summaries

    async def show(api: "Api", chosen: str) -> None:
        chosen, terminal = "" if all_namespaces else chosen, console()
        rows = summaries(await list_autoscalers(api, chosen))
        if output is Format.JSON:
            typer.echo(json.dumps(rows, indent=2))
        elif once or not terminal.is_terminal:
            terminal.print(overview(rows, chosen))
        else:
            cache = Cache(api, POD_AUTOSCALERS, parse_pod_autoscaler, namespace=chosen)
            watching = asyncio.create_task(cache.run())
            with Live(console=terminal, screen=True, auto_refresh=False) as live:
                while not watching.done():
                    rows = summaries(cache.all()) if cache.synced.is_set() else rows
                    live.update(overview(rows, chosen, terminal.height - 2), refresh=True)
                    await asyncio.sleep(REFRESH_S)

    with suppress(KeyboardInterrupt):
        with_cluster(kubeconfig, context, namespace, show)
