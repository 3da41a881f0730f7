"""The entry point. Commands import what they need when they run, so that the rest start quickly."""

import typer

from autoscaler.cli import sandbox
from autoscaler.cli.controller import controller
from autoscaler.cli.demo import demo
from autoscaler.cli.plugins import plugins
from autoscaler.cli.record import record
from autoscaler.cli.replay import replay

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(replay)
app.command()(record)
app.command()(plugins)
app.command()(controller)
app.add_typer(sandbox.app, name="sandbox")


@app.callback()
def options() -> None:
    """A pluggable autoscaler for Knative that never removes a working pod."""


def main() -> None:
    app()
