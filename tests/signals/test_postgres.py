"""The kind `postgres`, against a real server."""

import asyncio

import pytest

from autoscaler.policy.plugins.catalog import built_in_plugins
from autoscaler.policy.settings.signals import NotAllowedError, Signal, query_of
from autoscaler.policy.settings.sources import read_sources
from autoscaler.policy.source_kinds import web
from autoscaler.policy.source_kinds.postgres import postgres
from tests.signals.polls import polling, read_once
from tests.signals.postgres_server import Postgres

pytestmark = pytest.mark.xdist_group("postgres")
TABLES = """
CREATE TABLE jobs (tenant text, state text);
INSERT INTO jobs VALUES ('shop', 'queued'), ('shop', 'running'), ('shop', 'done'), ('bank', 'queued');
CREATE FUNCTION finish_all() RETURNS int LANGUAGE sql AS 'DELETE FROM jobs RETURNING 1';
CREATE USER client;
"""
COUNT = "SELECT count(*) FROM jobs"
OURS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'podtide'"


@pytest.fixture(scope="module")
def server(run, tmp_path_factory):
    server = run.enter_context(Postgres(tmp_path_factory.mktemp("postgres")).running())
    server.run(TABLES)
    return server


@pytest.fixture
def entry(server):
    return {"url": server.url, "secret": server.secret}


async def test_a_namespace_names_a_query_and_is_its_parameter(server, entry):
    sql = f"{COUNT} WHERE tenant = $namespace AND state <> 'done'"
    text = f'{{kind: postgres, url: "{server.url}", namespaces: ["*"], queries: {{open: "{sql}"}}}}'
    sources, faults = read_sources({"db": text}, {}, built_in_plugins())
    assert not faults
    for namespace, count in {"shop": 2, "bank": 1, "o'neil": 0}.items():
        query = query_of(Signal("db", {"query": "open"}, 1), namespace, sources)
        assert query.options == {"query": sql}
        assert await read_once(postgres, entry | {"namespace": query.namespace}, **query.options) == count
    with pytest.raises(NotAllowedError, match="offers only named queries"):
        query_of(Signal("db", {"query": COUNT}, 1), "shop", sources)


async def test_one_number_or_no_value_all_on_one_connection(entry):
    async with polling(postgres, **entry, namespace="shop") as polls:
        session = await polls.read(query="SELECT pg_backend_pid()")
        for query, result in {
            "SELECT 2.5::numeric; -- it's $namespace": 2.5,
            "WITH a AS (SELECT length($namespace || ';' || $namespace || $$;$1$$)) SELECT * FROM a": 12,
            "SELECT max(1) FROM jobs WHERE false": None,
            "SELECT 1 WHERE false": None,
        }.items():
            assert await polls.read(query=query) == result
        for query, words in {
            "SELECT generate_series(1, 1000000000)": "several rows",
            "SELECT 1, 2": "several rows or columns",
            "SELECT min(tenant) FROM jobs": "other than a number",
            "SELECT 'NaN'::numeric": "NaN",
            "SELECT count(*) FROM jbos": "UndefinedTableError",
            "SELECT min(tenant)::int FROM jobs": "SQLSTATE 22P02",
            "SELECT finish_all()": "ReadOnlySQLTransactionError",
        }.items():
            assert words in (message := await polls.read(query=query))
            assert "bank" not in message
        assert await polls.read(query=COUNT) == 4
        assert await polls.read(query="SELECT pg_backend_pid()") == session


async def test_a_slow_query_delays_no_other_and_ends_on_the_server_when_it_is_given_up(entry, caplog):
    sleeping = f"{OURS} AND wait_event = 'PgSleep'"
    async with polling(postgres, **entry) as polls:
        assert await polls.read(query="SELECT extract(epoch FROM current_setting('statement_timeout')::interval)") == 30
        slow = asyncio.create_task(polls.read(query="SELECT 1 FROM pg_sleep(600)"))
        await polls.until(1, query=sleeping)
        slow.cancel()
        await asyncio.wait([slow])
        assert await polls.read(query=sleeping) == 0
        sessions = await asyncio.gather(*(polls.read(query="SELECT pg_backend_pid()") for _ in range(50)))
        assert all(isinstance(each, float) for each in sessions)
        assert len(set(sessions)) <= 4
    async with polling(postgres, **entry) as polls:
        await polls.until(1, query=OURS)
    assert "active transaction" not in caplog.text


async def test_tls_and_logins(server):
    authority = {"ca.crt": server.certificates["ca.crt"]}
    misnamed = server.url.replace("127.0.0.1", "localhost")
    for url, secret, result in (
        (server.url, server.secret | authority, 1),
        (server.url, server.certificates | {"username": "client"}, 1),
        (f"{server.url}?sslmode=require", server.secret, 1),
        (f"{server.url}?sslmode=disable", server.secret, 0),
        (f"{server.url}?sslmode=verify-full", server.secret, web.UNTRUSTED),
        (misnamed, server.secret | authority, web.UNTRUSTED),
        (f"{misnamed}?sslmode=verify-ca", server.secret | authority, 1),
        (server.url, server.secret | {"password": "wrong"}, "refused the login"),
        (server.url, {}, "needs a Secret with username"),
        (f"{server.url}x", server.secret, "has no such database"),
    ):
        query = "SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        found = await read_once(postgres, {"url": url, "secret": secret}, query=query)
        assert result in found if isinstance(result, str) else found == result, (url, found)


async def test_a_server_that_goes_away_and_comes_back(server, entry, run):
    async with polling(postgres, **entry) as polls:
        assert await polls.read(query=COUNT) == 4
        run.close()
        await polls.until("took no connection, or closed it", query=COUNT)
        run.enter_context(server.running())
        assert await polls.read(query=COUNT) == 4
