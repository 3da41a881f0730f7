"""What each trigger becomes, and where its addresses and credentials come from."""

import base64

import pytest

from tests.convert.keda import REDIS, convert, deployment, manifest, scaled, trigger

STREAM = {"stream": "orders", "consumerGroup": "billing", "lagCount": "50"}
PROMETHEUS = {"serverAddress": "http://prom.mon:9090", "query": "sum(up)", "threshold": "2.5"}
API = {"url": "https://api.shop/stats", "valueLocation": "queues.0.ready", "targetValue": "8"}
RABBIT = {"host": "amqp://app:pw@mq.jobs:5672/eu", "queueName": "mail"}
KAFKA = {"bootstrapServers": "a.kafka:9093, b.kafka", "topic": "orders", "consumerGroup": "billing"}
NATS = {"natsServerMonitoringEndpoint": "nats.jobs:8222", "account": "$G", "stream": "orders", "consumer": "billing"}
SQS = {"queueURL": "https://sqs.eu-west-1.amazonaws.com/123456789012/mail", "awsRegion": "eu-west-1"}
SQL = {"query": "SELECT count(*) FROM jobs", "targetQueryValue": "4"}
DATABASE = {"host": "db.shop", "port": "5433", "userName": "app", "dbName": "shop", "sslmode": "require"}
PRIVATE = "hunter2xyz"
FOLLOWED = {
    "redis": (
        REDIS | {"databaseIndex": "2", "enableTLS": "true", "activationListLength": "3"},
        ("rediss://redis.jobs:6379/2", None, {"list": "mail"}, 5, 3),
    ),
    "redis-sentinel": (
        {"hosts": "a.jobs,b.jobs", "ports": "26379,26380", "sentinelMaster": "main", "listName": "mail"},
        ("redis://a.jobs:26379,b.jobs:26380/0", {"sentinel": "main"}, {"list": "mail"}, 5, 0),
    ),
    "redis-cluster-streams": (
        STREAM | {"addresses": "a.jobs:7000, b.jobs:7000", "activationLagCount": "2"},
        ("redis://a.jobs:7000,b.jobs:7000", {"cluster": "true"}, {"stream": "orders", "group": "billing"}, 50, 2),
    ),
    "prometheus": (
        PROMETHEUS | {"namespace": "shop", "activationThreshold": "0.5"},
        ("http://prom.mon:9090?namespace=shop", None, {"query": "sum(up)", "missing": 0}, 2.5, 0.5),
    ),
    "metrics-api": (API, ("https://api.shop/stats", None, {"field": "queues.0.ready"}, 8, 0)),
    "rabbitmq": (
        RABBIT,
        ("http://mq.jobs:15672", {"amqp": "amqp://mq.jobs:5672"}, {"queue": "mail", "vhost": "eu"}, 20, 0),
    ),
    "kafka": (
        KAFKA | {"tls": "enable", "sasl": "scram_sha512"},
        (
            "kafka+ssl://a.kafka:9093,b.kafka:9092",
            {"sasl": "SCRAM-SHA-512"},
            {"topic": "orders", "group": "billing", "offset-reset": "latest"},
            10,
            0,
        ),
    ),
    "nats-jetstream": (NATS, ("nats://nats.jobs:4222", None, {"stream": "orders", "consumer": "billing"}, 10, 0)),
    "aws-sqs-queue": (
        SQS,
        ("https://sqs.eu-west-1.amazonaws.com/123456789012", {"region": "eu-west-1"}, {"queue": "mail"}, 5, 0),
    ),
    "postgresql": (
        SQL | DATABASE,
        ("postgresql://db.shop:5433/shop?sslmode=require", None, {"query": "mailer.postgres"}, 4, 0),
    ),
}


@pytest.mark.parametrize("kind", FOLLOWED)
def test_a_trigger_becomes_a_source_and_a_signal_with_kedas_defaults(kind):
    metadata, expected = FOLLOWED[kind]
    done = convert(scaled(trigger(kind, metadata)))
    # Over AMQP, and with lagCount, KEDA leaves out the work that podtide counts until it is acknowledged.
    expected_changes = [True] * (kind in ("rabbitmq", "redis-cluster-streams"))
    assert ["KEDA counts only" in each.problem for each in done.result.changes] == expected_changes
    (source,), (signal,), (entry,) = done.sources, done.signals, done.entries
    assert signal.pop("source") in done.data
    assert (source["url"], source.get("settings"), signal, entry["target"], entry["idle"]) == expected
    assert (source["namespaces"], source["interval"]) == (["shop"], "30s")


@pytest.mark.parametrize(("sasl", "logs_in"), [("none", False), ("plaintext", True), (None, True)])
def test_a_kafka_login_is_copied_unless_sasl_is_known_to_be_off(sasl, logs_in):
    references = [{"parameter": key, "name": "kafka", "key": key} for key in ("sasl", "username", "password")]
    done = convert(
        scaled(trigger("kafka", KAFKA, authenticationRef={"name": "kafka"})),
        manifest("TriggerAuthentication", "kafka", spec={"secretTargetRef": references}),
        manifest("Secret", "kafka", stringData={"sasl": sasl} if sasl else {}),
    )
    assert ("secret" in done.sources[0]) is logs_in


def test_a_timetable_and_usage_need_no_source():
    times = {"start": "0 6 ? * MON-FRI", "end": "0 20 * * *", "timezone": "Asia/Kolkata", "desiredReplicas": "3"}
    done = convert(scaled(trigger("cron", times), trigger("cpu", {"value": "500m"}, metricType="AverageValue")))
    assert done.entries == [
        {"use": "schedule", "start": "0 6 * * MON-FRI", "end": "0 20 * * *", "pods": 3, "timezone": "Asia/Kolkata"},
        {"use": "cpu", "target": "500m"},
    ]
    assert (done.changes, done.sources, done.settings["scale-down-delay"]) == ("", [], "300s")


@pytest.mark.parametrize(
    ("given", "named", "is_kept"),
    [
        (trigger("gcp-pubsub", {}), "no such kind", False),
        (trigger("redis", REDIS, metricType="Value"), "metricType", False),
        (trigger("redis", REDIS | {"listLength": "${LENGTH}"}), "listLength is '${LENGTH}'", False),
        (trigger("redis", REDIS | {"listLength": "0"}), "would refuse", False),
        (trigger("redis", REDIS, authenticationRef={"name": "gone"}), "TriggerAuthentication gone", True),
        (trigger("redis-streams", {"address": "r.jobs:1", "stream": "orders"}), "consumerGroup", False),
        (trigger("rabbitmq", RABBIT | {"mode": "MessageRate", "value": "5"}), "mode", False),
        (trigger("rabbitmq", RABBIT | {"useRegex": "true"}), "useRegex", False),
        (trigger("rabbitmq", RABBIT | {"host": "amqp://mq.jobs"}), "needs a login", True),
        (trigger("metrics-api", API | {"format": "xml"}), "format", False),
        (trigger("metrics-api", API | {"valueLocation": "jobs.#"}), "valueLocation", False),
        (trigger("kafka", KAFKA | {"topic": ""}), "topic", False),
        (trigger("kafka", KAFKA | {"sasl": "gssapi"}), "sasl", False),
        (trigger("kafka", KAFKA | {"allowIdleConsumers": "true"}), "allowIdleConsumers", True),
        (trigger("redis", REDIS | {"listLenght": "9"}), "listLenght", True),
        (trigger("redis", {"addressFromEnv": "ADDRESS", "listName": "mail"}), "ADDRESS of Deployment mailer", True),
        (trigger("redis-streams", STREAM | {"address": "r.jobs:1", "lagCount": "0"}), "unacknowledged", True),
        (trigger("aws-sqs-queue", SQS | {"scaleOnInFlight": "false"}), "scaleOnInFlight", True),
        (trigger("aws-sqs-queue", SQS | {"queueURL": "mail"}), "account", True),
        (trigger("nats-jetstream", NATS | {"account": "SHOP"}), "account", True),
        (trigger("cpu", {"value": "60", "containerName": "app"}), "containerName", True),
        (trigger("memory", {"value": "60"}), "podtide.dev/service", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_trigger_loses_is_named(given, named, is_kept):
    done = convert(scaled(given))
    assert named in done.changes
    assert bool(done.entries) is is_kept


@pytest.mark.parametrize("shows", [False, True])
@pytest.mark.parametrize("place", ["variable", "Secret"])
@pytest.mark.parametrize(
    ("kind", "metadata", "key", "text"),
    [
        ("rabbitmq", {"queueName": "mail"}, "host", f"amqp://app:{PRIVATE}@mq.jobs/"),
        ("rabbitmq", {"queueName": "mail"}, "host", f"amqp://app:12/{PRIVATE}@mq.jobs/"),
        ("rabbitmq", {"queueName": "mail"}, "host", f"amqp://app:x@{PRIVATE}#@mq.jobs/"),
        ("redis", {"listName": "mail"}, "address", f"redis.jobs:6379,password={PRIVATE}"),
        ("redis", REDIS, "password", PRIVATE),
        ("postgresql", SQL, "connection", f"host=db.shop password='a host={PRIVATE}' dbname=shop"),
        ("postgresql", SQL, "connection", f"postgres://db.shop/shop?password={PRIVATE}&sslmode={PRIVATE}"),
        ("postgresql", SQL, "connection", f"Host=db.shop;Password={PRIVATE};Database=shop"),
        ("postgresql", SQL, "connection", f"host=db.shop;password={PRIVATE}"),
        ("kafka", KAFKA | {"bootstrapServers": ""}, "bootstrapServers", f"SASL_SSL://app:{PRIVATE}@a.kafka:9092"),
        ("aws-sqs-queue", SQS, "awsSecretAccessKey", PRIVATE),
    ],
)
def test_a_credential_in_a_variable_or_a_secret_is_never_printed(kind, metadata, key, text, place, shows):
    stored = {"valueFrom": {"secretKeyRef": {"name": "login", "key": "it"}}}
    done = convert(
        scaled(trigger(kind, metadata | {f"{key}FromEnv": "IT"})),
        deployment({"env": [{"name": "IT", **(stored if place == "Secret" else {"value": text})}]}),
        manifest("Secret", "login", data={"it": base64.b64encode(text.encode()).decode()}),
        addresses_from_secrets=shows,
    )
    assert done.entries
    assert PRIVATE not in str(done.result)


@pytest.mark.parametrize(
    "metadata",
    [
        {"serverAddress": f"https://app:{PRIVATE}@prom.mon"},
        {"serverAddress": f"https://prom.mon?key={PRIVATE}&{PRIVATE}=="},
        {"customHeaders": f"Authorization=Bearer {PRIVATE}"},
        {"queryParameters": f"key={PRIVATE}"},
        {"authModes": "apiKey", "apiKey": PRIVATE},
        {"pasword": PRIVATE},
        {"ignoreNullValues": PRIVATE},
    ],
)
def test_a_credential_in_a_trigger_is_never_printed(metadata):
    done = convert(scaled(trigger("prometheus", PROMETHEUS | metadata)))
    assert done.changes or "secret" in done.sources[0]
    assert PRIVATE not in str(done.result)


def test_an_address_in_a_secret_is_printed_only_on_request():
    references = [{"parameter": "host", "name": "mq", "key": "url"}]
    objects = (
        scaled(trigger("rabbitmq", {"queueName": "mail"}, authenticationRef={"name": "mq"})),
        manifest("TriggerAuthentication", "mq", spec={"secretTargetRef": references}),
        manifest("Secret", "mq", stringData={"url": f"https://app:{PRIVATE}@mq.jobs/rabbit/%2F"}),
    )
    hidden, shown = convert(*objects), convert(*objects, addresses_from_secrets=True)
    assert "mq.jobs" not in str(hidden.result)
    assert "--addresses-from-secrets" in hidden.changes
    assert (shown.sources[0]["url"], shown.signals[0]["vhost"], shown.changes) == ("https://mq.jobs/rabbit", "/", "")
    assert "the password within the key url of Secret shop/mq" in shown.handover


def test_a_cluster_authentications_secret_is_copied_from_kedas_namespace():
    kind, references = "ClusterTriggerAuthentication", [{"parameter": "bearerToken", "name": "prom", "key": "t"}]
    given = trigger("prometheus", PROMETHEUS | {"authModes": "bearer"}, authenticationRef={"name": "all", "kind": kind})
    done = convert(scaled(given), manifest(kind, "all", "", spec={"secretTargetRef": references}), keda_namespace="ops")
    assert done.sources[0]["secret"] == "shop.mailer.prometheus"
    assert "--from-file=token=<(kubectl -n ops get secret prom " in done.handover


def test_variables_come_from_the_named_container_and_its_config_maps():
    given = trigger("redis", {"hostFromEnv": "REDIS_HOST", "portFromEnv": "REDIS_PORT", "listName": "mail"})
    app = {
        "name": "app",
        "envFrom": [{"prefix": "REDIS_", "configMapRef": {"name": "redis"}}],
        "env": [{"name": "REDIS_PORT", "value": "7000"}],
    }
    done = convert(
        scaled(given, scaleTargetRef={"name": "mailer", "envSourceContainerName": "app"}),
        deployment({"name": "proxy", "env": [{"name": "REDIS_HOST", "value": "wrong.jobs"}]}, app),
        manifest("ConfigMap", "redis", data={"HOST": "redis.jobs", "PORT": "6379"}),
    )
    assert (done.sources[0]["url"], done.changes) == ("redis://redis.jobs:7000/0", "")


def test_scaled_objects_share_a_source_only_with_the_same_credentials():
    first, second = (scaled(trigger("postgresql", SQL | DATABASE), name=name) for name in ("a", "b"))
    other = scaled(trigger("postgresql", SQL | DATABASE | {"userName": "admin"}), name="c")
    done = convert(first, second, other)
    assert [list(each["queries"]) for each in done.sources] == [["a.postgres", "b.postgres"], ["c.postgres"]]
