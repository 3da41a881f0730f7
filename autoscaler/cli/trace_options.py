"""The options and steps that `replay` and `tune` share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from autoscaler.cli.options import interval_seconds, seconds
from autoscaler.cli.terminal import fail, progress_bar, tell

if TYPE_CHECKING:
    from autoscaler.tools.traces.trace import Trace


class Spread(StrEnum):
    RANDOM = "random"
    EVEN = "even"
    START = "start"


class TimeUnits(StrEnum):
    S = "s"
    MS = "ms"
    US = "us"
    NS = "ns"
    MIN = "min"
    SERIAL = "serial"


class DurationUnits(StrEnum):
    S = "s"
    MS = "ms"
    US = "us"
    NS = "ns"


class Moment(StrEnum):
    START = "start"
    END = "end"


def _reading(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, case_sensitive=False, rich_help_panel="How to read the trace"
    )


TraceFile = Annotated[Path, typer.Argument(help="CSV or a JSON-lines access log, gzipped or not.", show_default=False)]
StartTime = Annotated[str, typer.Option(metavar="DURATION", help="From a pod's creation until it is ready.")]
Concurrency = Annotated[int, typer.Option(min=0, max=10**6, help="containerConcurrency; 0 is no limit.")]
SpreadOption = Annotated[Spread, typer.Option(case_sensitive=False, help="Where in its row's time a request arrives.")]
Only = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this function; it can be repeated.")]
Seed = Annotated[int, typer.Option(min=0, help="For --spread random.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Report = Annotated[Path | None, typer.Option(dir_okay=False, help="Also write a self-contained HTML page.")]

Duration = Annotated[str, _reading("Of a request that the trace gives none for.", metavar="DURATION")]
Step = Annotated[str | None, _reading("The time that a row's count or rate covers, from 1s to 1h.", metavar="DURATION")]
TimeColumn = Annotated[str | None, _reading("The column of times.", metavar="NAME")]
TimeUnit = Annotated[TimeUnits | None, _reading("Of times that are numbers; serial is a spreadsheet's date.")]
TimeIs = Annotated[Moment | None, _reading("Whether a request's time is its start or its end.")]
CountColumn = Annotated[
    list[str] | None, _reading("Requests in a row; repeat it for one column a function.", metavar="NAME")
]
RateColumn = Annotated[list[str] | None, _reading("Requests a second; it can be repeated too.", metavar="NAME")]
RatePer = Annotated[str | None, _reading("For a rate that is not per second, such as 1m.", metavar="DURATION")]
DurationColumn = Annotated[str | None, _reading("How long requests took.", metavar="NAME")]
DurationUnit = Annotated[DurationUnits | None, _reading("That column's unit.")]
FunctionColumn = Annotated[list[str] | None, _reading("Whose request it is; several are joined.", metavar="NAME")]
IgnoreColumn = Annotated[list[str] | None, _reading("A column that is not to be read.", metavar="NAME")]


def read(path: Path, context: typer.Context) -> "Trace":
    """By the command's options of the kinds above. It says how it understood the file."""
    from autoscaler.tools.traces.layout import Hints
    from autoscaler.tools.traces.reader import read_trace
    from autoscaler.tools.traces.trace import TraceError

    given = context.params
    hints = Hints(
        time_column=given["time_column"],
        count_columns=given["count_column"] or (),
        rate_columns=given["rate_column"] or (),
        duration_column=given["duration_column"],
        service_columns=given["function_column"] or (),
        ignored_columns=given["ignore_column"] or (),
        time_unit=given["time_unit"],
        time_is_end=given["time_is"] and given["time_is"] == Moment.END,
        duration_unit=given["duration_unit"],
        rate_per_s=given["rate_per"] and seconds("--rate-per", given["rate_per"]),
        interval_s=given["step"] and interval_seconds(given["step"]),
    )
    try:
        with progress_bar("Reading"):
            trace = read_trace(path, seconds("--duration", given["duration"]), hints)
    except TraceError as error:
        fail(error)
    tell(*trace.reading)
    return trace


def check_report(report: Path | None, trace: Path) -> None:
    if report and (not report.parent.is_dir() or report.resolve() == trace.resolve()):
        fail(f"--report is {str(report)!r}; name a file other than the trace, in a folder that exists")


def save_report(report: Path, page: str) -> None:
    try:
        report.write_text(page, "utf-8")
    except OSError as error:
        fail(f"Cannot write {report}: {error.strerror}")


def only(trace: "Trace", names: list[str] | None) -> "Trace":
    from dataclasses import replace

    from autoscaler.policy.settings.faults import suggestion

    known = {each.name.lower(): each for each in trace.services}
    for name in names or ():
        if name.lower() not in known:
            fail(f"--function is {name!r}, which the trace does not have; {suggestion(name, known)[:1000]}")
    chosen = {name.lower() for name in names or known}
    return replace(trace, services=tuple(each for each in trace.services if each.name.lower() in chosen))
