"""An instant query of Prometheus, or of anything with its API."""

from typing import Any
from urllib.parse import urlsplit

import msgspec

from autoscaler.policy.source_kinds import web
from podtide import Source, SourceError, source

# Enough for one series with all its labels. A longer reply has several.
MOST_BYTES = 2**16
ONE_SERIES = "the query has to give one, as with sum() or max()"


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[Any]


class Answer(msgspec.Struct):
    """What every path of the API answers."""

    status: str
    data: msgspec.Raw = msgspec.Raw()
    error: str = ""
    warnings: list[str] = []

    @property
    def is_partial(self) -> bool:
        # Notes on a query's form begin with "PromQL". Any other warning says that some of the data is missing.
        return any(not warning.startswith("PromQL ") for warning in self.warnings)


@source
async def prometheus(source: Source, *, query: str) -> float | None:
    """The one number that a PromQL query gives."""
    base = urlsplit(source.url)
    url = base._replace(path=base.path.rstrip("/").removesuffix("/api/v1/query") + "/api/v1/query").geturl()
    try:
        reply = await web.request(source, url, MOST_BYTES, {"query": query})
    except SourceError as error:
        raise SourceError(f"{error}; {ONE_SERIES}" if str(error).startswith("sent more") else str(error)) from None
    try:
        answer = msgspec.json.decode(reply.body, type=Answer)
        if answer.status != "success" or not answer.data:
            # Other errors may hold the server's internals, and differ each time.
            raise (
                SourceError(f"refused the query: {answer.error}") if reply.status == 400 else web.refusal(reply.status)
            )
        if answer.is_partial:
            raise SourceError("warned that its answer may be partial")
        return _one_number(msgspec.json.decode(answer.data, type=_Data))
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError):
        wrong = SourceError("sent something other than an answer of Prometheus' API; check its url")
        raise wrong if reply.status == 200 else web.refusal(reply.status) from None


def _one_number(data: _Data) -> float | None:
    if data.result_type == "scalar":
        return float(data.result[1])
    if data.result_type != "vector":
        raise SourceError("gave a range or text; the query has to give one number")
    if len(data.result) > 1:
        raise SourceError(f"gave several series; {ONE_SERIES}")
    if data.result and "value" not in data.result[0]:
        raise SourceError("gave a histogram; use histogram_quantile() or histogram_count()")
    return float(data.result[0]["value"][1]) if data.result else None
