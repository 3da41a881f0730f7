"""`podtide demo`."""

import typer

from autoscaler.cli.sandbox import sandbox_errors_as_messages


def demo() -> None:
    """Watch podtide wake, scale out and scale back to zero in a sandbox. Exits 0 only if every check passes."""
    with sandbox_errors_as_messages():
        from autoscaler.sandbox.demo.run import run_demo

        if not run_demo():
            raise typer.Exit(1)
