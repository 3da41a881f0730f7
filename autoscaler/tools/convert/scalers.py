"""What each of KEDA's scalers becomes. The names, their order of look-up and the defaults are those of KEDA 2.20."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode
from urllib.parse import quote as url_quote

from autoscaler.tools.convert.objects import Value
from autoscaler.tools.convert.trigger import BOOLEANS, FILL_IN, UNKNOWN_HOST, Address, LeftOutError, Trigger

_SWITCH = {"enable": True, "disable": False}
_CERTIFICATES = {"ca_crt": "ca", "tls_crt": "Cert cert", "tls_key": "key"}
_SASL = {"none": "", "plaintext": "PLAIN", "scram_sha256": "SCRAM-SHA-256", "scram_sha512": "SCRAM-SHA-512"}
_SSL_MODES = {mode: mode for mode in ("disable", "prefer", "require", "verify-ca", "verify-full")} | {"allow": "prefer"}
# By `authModes`: the keys of the source's Secret, and the parameter that each gets.
_WEB_LOGINS = {
    "bearer": {"token": "bearerToken token"},
    "basic": {"username": "username", "password": "password"},
    "tls": _CERTIFICATES,
}


class Followed(NamedTuple):
    """A trigger that becomes a source, a signal, and the recommender `signal`."""

    source: dict[str, Any]
    signal: dict[str, Any]
    target: float
    idle: float


def _redis_source(trigger: Trigger) -> dict[str, Any]:
    if trigger.find("address addresses", "MAE") or not trigger.find("host hosts", "MEA"):
        address = trigger.address("address addresses", "MAE")
    else:
        address, ports = trigger.address("host hosts", "MEA"), re.findall(r"\d+", trigger.text("port ports", "MEA"))
        if len(ports) == len(address.hosts):
            address = address._replace(
                hosts=[f"{host}:{port}" for host, port in zip(address.hosts, ports, strict=True)]
            )
        elif not trigger.unknown:
            raise LeftOutError("it needs as many ports as hosts")
    trigger.copy("MEA", username="username", password="password")
    trigger.copy("A", **_CERTIFICATES)
    settings, port, path = {}, 6379, f"/{trigger.number('databaseIndex', 0)}"
    if "sentinel" in trigger.type:
        trigger.copy("MAE", **{f"sentinel-{key}": f"sentinel{key.title()}" for key in ("username", "password")})
        settings, port = {"sentinel": trigger.text("sentinelMaster", "MAE")}, 26379
    elif "cluster" in trigger.type:
        settings, path = {"cluster": "true"}, ""
    else:
        address = address._replace(hosts=address.hosts[:1])
    has_tls = trigger.choice("enableTLS", "M", BOOLEANS, False) | trigger.choice("tls", "A", _SWITCH, False)
    return {"kind": "redis", "url": f"redis{'s' * has_tls}://{address.with_port(port)}{path}", "settings": settings}


def _redis_list(trigger: Trigger) -> Followed:
    target, idle = trigger.number("listLength", 5), trigger.number("activationListLength", 0)
    return Followed(_redis_source(trigger), {"list": trigger.text("listName")}, target, idle)


def _redis_stream(trigger: Trigger) -> Followed:
    if not (group := trigger.text("consumerGroup", default="")):
        raise LeftOutError("podtide reads a consumer group's backlog, and not a stream's length; set consumerGroup")
    trigger.find("streamLength")
    lag, pending = trigger.number("lagCount", 0), trigger.number("pendingEntriesCount", 5)
    counted = "undelivered" if lag else "unacknowledged"
    trigger.note(f"KEDA counts only {counted} entries, and podtide all that are unfinished")
    signal = {"stream": trigger.text("stream"), "group": group}
    return Followed(_redis_source(trigger), signal, lag or pending, trigger.number("activationLagCount", 0))


def _timeout(trigger: Trigger) -> str:
    text = trigger.text("timeout", default="3s")
    return f"{text}ms" if text.isdecimal() else text


def _web_source(trigger: Trigger, kind: str, key: str, query: str = "", **public: str) -> dict[str, Any]:
    address = trigger.address(key)
    # A part with no value may itself be a token.
    parts = filter(None, f"{address.query}&{query}".split("&"))
    names = [name[0] if (name := re.match(r"[\w.-]+(?==[^=])", part)) else FILL_IN for part in parts]
    if names:
        trigger.fill_in(f"the query string of {key} may hold a credential")
    trigger.copy("A", ca_crt="ca")
    for mode in re.findall(r"\w+", trigger.text("authModes authMode", "MA", "")):
        if mode in _WEB_LOGINS:
            trigger.copy("A", **_WEB_LOGINS[mode])
        elif mode == "custom":
            trigger.copy("A", **{f"header.{trigger.text('customAuthHeader', 'A')}": "customAuthValue"})
        elif mode == "apiKey" and trigger.text("method", "MA", "header") == "header":
            trigger.copy("MA", **{f"header.{trigger.text('keyParamName', 'MA', 'X-API-KEY')}": "apiKey"})
        else:
            trigger.note("podtide can log in with a bearer token, a password, a certificate or a header, and no other")
    query = urlencode(dict.fromkeys(names, FILL_IN) | {name: text for name, text in public.items() if text})
    url = f"{address.scheme or 'http'}://{address.hosts[0]}{address.path}{'?' * bool(query)}{query}"
    return {"kind": kind, "url": url, "timeout": _timeout(trigger)}


def _prometheus(trigger: Trigger) -> Followed:
    query = trigger.text("queryParameters", default="").replace(" ", "").replace(",", "&")
    source = _web_source(trigger, "prometheus", "serverAddress", query, namespace=trigger.text("namespace", default=""))
    for name in re.findall(r"(?:^|,)\s*([\w-]+)\s*=[^=]", trigger.text("customHeaders", default="")):
        trigger.credentials[f"header.{name}"] = Value(
            f"{name} in the trigger's customHeaders", trigger.text("customHeaders")
        )
    missing = {"missing": 0} if trigger.choice("ignoreNullValues", "M", BOOLEANS, True) else {}
    signal = {"query": trigger.text("query"), **missing}
    return Followed(source, signal, trigger.number("threshold"), trigger.number("activationThreshold", 0))


def _metrics_api(trigger: Trigger) -> Followed:
    trigger.choice("format", "M", {"json": ""}, "")
    if re.search(r"[#*?|@!\[{]", field := trigger.text("valueLocation")):
        raise LeftOutError("valueLocation is a GJSON query, and podtide reads only a path such as queues.0.ready")
    target, idle = trigger.number("targetValue"), trigger.number("activationTargetValue", 0)
    return Followed(_web_source(trigger, "http", "url"), {"field": field}, target, idle)


def _rabbitmq(trigger: Trigger) -> Followed:
    trigger.choice("mode", "M", {"queuelength": ""}, "")
    trigger.choice("useRegex", "M", {"false": ""}, "")
    trigger.copy("AE", username="username", password="password")
    trigger.copy("A", **_CERTIFICATES)
    trigger.find("protocol", "MA")
    address, has_tls = trigger.address("host", "MAE"), trigger.choice("tls", "A", _SWITCH, False)
    prefix, _, vhost = address.path.rpartition("/")
    url = f"{address.scheme}://{address.hosts[0]}{prefix.rstrip('/')}"
    source: dict[str, Any] = {"kind": "rabbitmq", "url": url, "timeout": _timeout(trigger)}
    if not address.scheme.startswith("http"):
        has_tls |= address.scheme == "amqps"
        source["url"] = f"https://{address.host_name}:15671" if has_tls else f"http://{address.host_name}:15672"
        source["settings"] = {"amqp": f"{'amqps' if has_tls else 'amqp'}://{address.hosts[0]}"}
        trigger.note("KEDA counts only ready messages over AMQP, and podtide unacknowledged ones too")
        text = "podtide reads the management API; check its port, and give the user the tag management"
        trigger.note(text, changes_scaling=False)
    if address.hosts == [UNKNOWN_HOST]:
        vhost = FILL_IN
        for key in ("username", "password"):
            trigger.credentials.setdefault(key, Value(f"the {key} within the host's URL, without URL escapes"))
    if "username" not in trigger.credentials:
        trigger.note("the management API needs a login; give the source a Secret with username and password")
    signal = {"queue": trigger.text("queueName"), "vhost": trigger.text("vhostName", "MA", unquote(vhost) or "/")}
    target = max(trigger.number("queueLength", 0), trigger.number("value", 0)) or 20
    return Followed(source, signal, target, trigger.number("activationValue", 0))


def _kafka(trigger: Trigger) -> Followed:
    scheme = "kafka+ssl" if trigger.choice("tls", "MA", _SWITCH, False) else "kafka"
    source: dict[str, Any] = {"kind": "kafka"}
    source["url"] = f"{scheme}://{trigger.address('bootstrapServers', 'ME').with_port(9092)}"
    if sasl := trigger.choice("sasl", "MA", _SASL, ""):
        source["settings"] = {"sasl": sasl}
    # A login turns SASL on, so `sasl: none` must not get one. A value that the files lack is most likely another.
    if sasl or ((given := trigger.find("sasl", "MA")) and given.text is None):
        trigger.copy("A", username="username", password="password")
    trigger.copy("A", **_CERTIFICATES)
    if not (topic := trigger.text("topic", "ME", "")) or "," in topic:
        raise LeftOutError("a signal reads one topic; write a trigger for each")
    reset = trigger.choice("offsetResetPolicy", "M", {"latest": "latest", "earliest": "earliest"}, "latest")
    signal = {"topic": topic, "group": trigger.text("consumerGroup", "ME"), "offset-reset": reset}
    return Followed(source, signal, trigger.number("lagThreshold", 10), trigger.number("activationLagThreshold", 0))


def _nats(trigger: Trigger) -> Followed:
    host = trigger.address("natsServerMonitoringEndpoint", "AM").host_name
    scheme = "tls" if trigger.choice("useHttps", "M", BOOLEANS, False) else "nats"
    trigger.note("podtide connects as a client, and not to the monitoring port; check the url", changes_scaling=False)
    if (account := trigger.find("accountID account", "AM")) and account.text != "$G":
        trigger.note("podtide has to log in to the account; give the source a Secret with one of its users")
    signal = {"stream": trigger.text("stream"), "consumer": trigger.text("consumer")}
    target, idle = trigger.number("lagThreshold", 10), trigger.number("activationLagThreshold", 0)
    return Followed({"kind": "nats", "url": f"{scheme}://{host}:4222"}, signal, target, idle)


def _sqs(trigger: Trigger) -> Followed:
    trigger.copy("AME", AWS_ACCESS_KEY_ID="awsAccessKeyID awsAccessKeyId")
    trigger.copy("AE", AWS_SECRET_ACCESS_KEY="awsSecretAccessKey", AWS_SESSION_TOKEN="awsSessionToken")
    if not trigger.credentials:
        trigger.note("podtide's controller needs an AWS role with sqs:GetQueueAttributes", changes_scaling=False)
    if not trigger.choice("scaleOnInFlight", "M", BOOLEANS, True):
        trigger.note("scaleOnInFlight is false, and podtide always counts messages in flight")
    region, value = trigger.text("awsRegion", "MA"), trigger.find("queueURL", "ME")
    address = Address("https", [f"sqs.{region}.amazonaws.com"], f"/{trigger.text('queueURL', 'ME')}")
    if value and ":" in address.path:
        address = trigger.parsed("queueURL", value)
    if trigger.find("awsEndpoint"):
        address = trigger.address("awsEndpoint")._replace(path=address.path)
    account, _, queue = address.path.strip("/").rpartition("/")
    if not account:
        trigger.fill_in("queueURL does not give the account's number")
    url = f"{address.scheme or 'https'}://{address.hosts[0]}/{account or FILL_IN.replace('-', '_')}"
    target, idle = trigger.number("queueLength", 5), trigger.number("activationQueueLength", 0)
    return Followed(
        {"kind": "sqs", "url": url, "settings": {"region": region}}, {"queue": queue or FILL_IN}, target, idle
    )


def _connection(trigger: Trigger, value: Value) -> tuple[Address, str]:
    """The address and the sslmode in a URL, or in libpq's `key=value` form."""
    for key in ("username", "password"):
        trigger.credentials[key] = Value(f"the {key} within {value.origin}")
    if re.match(r"\s*\w+ *=", value.text or ""):
        pairs = re.findall(r"(\w+) *= *('(?:\\.|[^'\\])*'?|(?:\\.|\S)*)", value.text or "")
        given = {name: text.strip("'") for name, text in pairs}
        url = f"{given.get('host', '')}:{given.get('port', 5432)}/{given.get('dbname', '')}"
        return trigger.parsed("connection", Value(value.origin, url, value.secret)), given.get("sslmode", "")
    address = trigger.parsed("connection", value)
    return address, dict(parse_qsl(address.query)).get("sslmode", "")


def _postgres(trigger: Trigger) -> Followed:
    if connection := trigger.find("connection", "AE"):
        address, mode = _connection(trigger, connection)
    else:
        trigger.copy("AM", username="userName")
        trigger.copy("AE", password="password")
        address = trigger.address("host", "AM")._replace(path=f"/{url_quote(trigger.text('dbName', 'AM'), safe='')}")
        if (port := trigger.text("port", "AM")).isdecimal():
            address = address._replace(hosts=[address.with_port(int(port))])
        mode = trigger.choice("sslmode", "AM", _SSL_MODES, "")
    if not (database := address.path.strip("/")) and not trigger.unknown:
        trigger.fill_in("the connection names no database")
    url = f"postgresql://{address.with_port(5432)}/{database or FILL_IN}?sslmode={_SSL_MODES.get(mode, 'prefer')}"
    target, idle = trigger.number("targetQueryValue"), trigger.number("activationTargetQueryValue", 0)
    # KEDA sets no time limit on a query, so this is the longest that podtide allows.
    return Followed({"kind": "postgres", "url": url, "timeout": "30s"}, {"query": trigger.text("query")}, target, idle)


def _cron(trigger: Trigger) -> dict[str, Any]:
    times = {key: trigger.text(key).replace("?", "*") for key in ("start", "end")}
    return {"use": "schedule", **times, "pods": trigger.number("desiredReplicas"), "timezone": trigger.text("timezone")}


def _usage(trigger: Trigger) -> dict[str, Any]:
    unit = trigger.choice("metricType type", "M", {"utilization": "%", "averagevalue": ""}, "%")
    if trigger.type == "memory":
        trigger.note("podtide follows memory only while requests come through it; set podtide.dev/service")
    return {"use": trigger.type, "target": trigger.text("value") + unit}


# A trigger that needs no source gives its recommender.
SCALERS: dict[str, Callable[[Trigger], Followed | dict[str, Any]]] = {
    **{f"redis{form}": _redis_list for form in ("", "-sentinel", "-cluster")},
    **{f"redis{form}-streams": _redis_stream for form in ("", "-sentinel", "-cluster")},
    "prometheus": _prometheus,
    "metrics-api": _metrics_api,
    "rabbitmq": _rabbitmq,
    "kafka": _kafka,
    "apache-kafka": _kafka,
    "nats-jetstream": _nats,
    "aws-sqs-queue": _sqs,
    "postgresql": _postgres,
    "cron": _cron,
    "cpu": _usage,
    "memory": _usage,
}
