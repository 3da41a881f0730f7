"""Output that suits a terminal or a pipe, in which other people's text stays text."""

from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from rich.console import Console

# So that nothing wraps before `grep` sees it.
PIPE_WIDTH = 1000


def harmless(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def fail(message: object) -> NoReturn:
    typer.echo("\n".join(map(harmless, str(message).splitlines())), err=True)
    raise typer.Exit(1)


def console() -> "Console":
    import os

    from rich.console import Console

    made = Console(
        markup=False, highlight=False, emoji=False, color_system=None if os.environ.get("NO_COLOR") else "auto"
    )
    made.width = made.width if made.is_terminal else PIPE_WIDTH
    return made
