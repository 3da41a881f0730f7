"""`podtide plugins`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from autoscaler.plugins.catalog import Catalog

PluginFolder = Annotated[
    Path | None, typer.Option("--plugins", exists=True, file_okay=False, help="A folder of plugin files.")
]


def installed(folder: Path | None) -> tuple["Catalog", dict[str, str]]:
    """The catalog and its faults, as a controller would find them."""
    import asyncio

    from autoscaler.plugins.library import Library

    async def read() -> tuple["Catalog", dict[str, str]]:
        async with Library(folder) as library:
            return library.catalog, library.faults

    return asyncio.run(read())


def plugins(folder: PluginFolder = None) -> None:
    """List the plugins with their options. Exits 1 if one that is installed does not load."""
    from autoscaler.plugins.options import wording
    from decider.plugins.kinds import Kind

    catalog, faults = installed(folder)
    for kind in Kind:
        typer.secho(f"{kind.title()}s", bold=True)
        for name, plugin in sorted(catalog.items()):
            if plugin.kind is kind:
                typer.echo(f"  {typer.style(name, bold=True)} ({plugin.source})\n    {plugin.summary}".rstrip())
                for key, option in plugin.options.items():
                    unset = "required" if option.required else f"default {option.default or 'none'}"
                    typer.echo(f"      {key}: {wording(option.annotation)} ({unset})")
    for source, fault in faults.items():
        typer.echo(f"{source} {fault}", err=True)
    raise typer.Exit(bool(faults))
