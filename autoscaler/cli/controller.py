"""`podtide controller`."""

from pathlib import Path
from typing import Annotated

import typer


def controller(
    namespace: Annotated[
        str, typer.Option(envvar="POD_NAMESPACE", help="The namespace that podtide is installed in.")
    ] = "podtide-system",
    config_namespace: Annotated[
        str | None, typer.Option(help="Where Knative's ConfigMaps are.", show_default="podtide's own namespace")
    ] = None,
    plugins: Annotated[Path, typer.Option(help="A folder of plugin files.")] = Path("/etc/podtide/plugins"),
) -> None:
    """Run the controller. The manifests in config/ run it for you."""
    from autoscaler.controller.service import run

    run(namespace, config_namespace or namespace, plugins)
