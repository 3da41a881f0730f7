"""Reads one trigger's parameters. Every value that may be printed leaves through here, without its credentials."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from autoscaler.policy.settings.faults import quote
from autoscaler.tools.convert.objects import Value

T = TypeVar("T")

FILL_IN = "FILL-IN"
# The domain is reserved, so a source that is applied unfinished reads nothing.
UNKNOWN_HOST = f"{FILL_IN}.invalid"
# The spellings of Go's strconv.ParseBool.
BOOLEANS = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("0", "f", "false"), False)
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?"
_URL = re.compile(
    rf"(?:(?P<scheme>[a-zA-Z+_]+)://)?(?:(?P<login>[^/?#]*)@)?(?P<hosts>{_HOST}(?:, *{_HOST})*)"
    r"(?P<path>/[\w./%~:+-]*)?(?:\?(?P<query>[^#@]*))?",
    re.ASCII,
)
# The options that do not bear on the count.
_IGNORED = ("metricName", "pageSize", "operation", "version", "fullMetadata", "aggregationType", "identityOwner")
# The ways to log in that podtide lacks.
_LOGINS = re.compile("keyPassword|oauth|clientID|keytab|RoleArn|workloadIdentity", re.IGNORECASE)


class LeftOutError(Exception):
    """A trigger or a ScaledObject has no equal, or is wrong. The message says why."""


class Note(NamedTuple):
    text: str
    changes_scaling: bool = True


class Address(NamedTuple):
    scheme: str
    hosts: list[str]
    path: str = ""
    # The values may be credentials.
    query: str = ""

    def with_port(self, port: int) -> str:
        return ",".join(host if re.search(r":\d+$", host) else f"{host}:{port}" for host in self.hosts)

    @property
    def host_name(self) -> str:
        return re.sub(r":\d+$", "", self.hosts[0])


@dataclass(slots=True)
class Trigger:
    type: str
    metadata: Mapping[str, str] = field(repr=False)
    authentication: Mapping[str, Value]
    variable: Callable[[str], Value | None]
    shows_addresses: bool
    notes: list[Note] = field(default_factory=list)
    # By the key that each needs in the source's Secret.
    credentials: dict[str, Value] = field(default_factory=dict)
    # Where the values are that the user has to fill in.
    unknown: list[str] = field(default_factory=list)
    _read: set[str] = field(default_factory=set)

    def note(self, text: str, *, changes_scaling: bool = True) -> None:
        self.notes.append(Note(text, changes_scaling))

    def find(self, names: str, order: str = "M") -> Value | None:
        """The first of these names that is set. `order` is KEDA's: Metadata, Authentication, Environment."""
        self._read.update(each + end for each in names.split() for end in ("", "FromEnv"))
        for where, name in ((where, name) for where in order for name in names.split()):
            if where == "E":
                value = self.variable(variable) if (variable := self.metadata.get(f"{name}FromEnv")) else None
            else:
                own = Value(f"the trigger's {name}", self.metadata.get(name, ""))
                value = own if where == "M" else self.authentication.get(name)
            if value and (value.text is None or value.text.strip()):
                return value
        return None

    def text(self, names: str, order: str = "M", default: str | None = None) -> str:
        if value := self.find(names, order):
            return self.shown(names, value) or FILL_IN
        if default is None:
            raise LeftOutError(f"it lacks {names.split()[0]}")
        return default

    def shown(self, names: str, value: Value) -> str | None:
        """The value, if it is known and may be printed."""
        if value.text is not None and (self.shows_addresses or not value.secret):
            return value.text.strip()
        remedy = "pass that object too" if value.text is None else "pass --addresses-from-secrets"
        remedy += " with --addresses-from-secrets" * (value.text is None and bool(value.secret))
        self.fill_in(f"{names.split()[0]} is in {value.origin}", f", or {remedy}")
        return None

    def fill_in(self, problem: str, otherwise: str = "") -> None:
        self.unknown.append(problem)
        self.note(f"{problem}; replace {FILL_IN} in the output{otherwise}")

    def number(self, name: str, default: float | None = None) -> float:
        text = self.text(name, default=None if default is None else str(default))
        with suppress(ValueError):
            if math.isfinite(number := float(text)):
                return int(number) if number.is_integer() else number
        raise LeftOutError(f"{name} is {quote(text)}; set a number")

    def choice(self, name: str, order: str, meanings: Mapping[str, T], default: T) -> T:
        """One of a few words gives nothing away, so it is read from a Secret too."""
        if (value := self.find(name, order)) is None:
            return default
        if value.text is None:
            self.note(f"{name} is in {value.origin}, and was taken to be unset; pass that object too")
            return default
        if (word := value.text.strip().lower()) not in meanings:
            raise LeftOutError(f"podtide has an equal of {name} only if it is {' or '.join(meanings)}")
        return meanings[word]

    def copy(self, order: str, **keys: str) -> None:
        """Asks for parameters to be copied to the source's Secret. A `_` in `tls_key` stands for a dot."""
        for key, names in keys.items():
            if value := self.find(names, order):
                self.credentials[key.replace("_", ".") if key.startswith(("ca_", "tls_")) else key] = value

    def address(self, names: str, order: str = "M") -> Address:
        if (value := self.find(names, order)) is None:
            raise LeftOutError(f"it lacks {names.split()[0]}")
        return self.parsed(names, value)

    def parsed(self, names: str, value: Value) -> Address:
        """Only what is surely a host or a path is kept."""
        found = _URL.fullmatch((value.text or "").strip())
        if found and found["login"]:
            for key, part in zip(("username", "password"), found["login"].split(":", 1), strict=False):
                if part:
                    self.credentials.setdefault(key, Value(f"the {key} within {value.origin}, without URL escapes"))
        if self.shown(names, value) is None:
            return Address("", [UNKNOWN_HOST])
        if not found:
            self.fill_in(f"{value.origin} is no plain address, and may hold a credential")
            return Address("", [UNKNOWN_HOST])
        hosts = re.split(", *", found["hosts"])
        if any(re.fullmatch(r"[\w-]+(:\d+)?", host) for host in hosts):
            text = "the host has no dot, so podtide looks for it in its own namespace; write it as SERVICE.NAMESPACE"
            self.note(text, changes_scaling=False)
        return Address((found["scheme"] or "").lower(), hosts, found["path"] or "", found["query"] or "")

    def note_the_rest(self) -> None:
        for name, text in self.metadata.items():
            if name not in self._read and text.strip().lower() not in ("", "false"):
                if name in _IGNORED:
                    self.note(f"{name} is not needed", changes_scaling=False)
                elif name == "unsafeSsl":
                    self.note("unsafeSsl has no equal; put the server's CA in the source's Secret as ca.crt")
                else:
                    self.note(f"{name} has no equal, or is misspelt")
        for name in sorted(self.authentication.keys() - self._read):
            self.note(f"the parameter {name} is not carried over", changes_scaling=bool(_LOGINS.search(name)))
