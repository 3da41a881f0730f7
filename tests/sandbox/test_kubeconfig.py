"""podtide and the real kubectl read the same kubeconfigs, and a server on loopback says what each of them sent."""

import asyncio
import base64
import json
import os
import ssl
import tempfile
import time
from datetime import timedelta
from ipaddress import ip_address

import pytest
import yaml
from aiohttp import web
from cryptography import x509

from autoscaler.kube.client import ApiError
from autoscaler.kube.credentials import CredentialsError, load_credentials
from autoscaler.kube.proxies import proxy_from_environment
from autoscaler.kube.transport import connect
from autoscaler.runtime.certificates import self_signed
from autoscaler.sandbox.programs import ensure_programs, programs_folder

SERVER = self_signed("server", [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("api.test")], timedelta(days=1))
CLIENT = self_signed("alice", [x509.DNSName("alice")], timedelta(days=1))
V1 = "client.authentication.k8s.io/v1"
CERTIFICATE = {"client-certificate": "client.crt", "client-key": "client.key"}
PLUGIN = """#!/bin/sh
echo run >> "$(dirname "$0")/runs"
printf %s "$KUBERNETES_EXEC_INFO" > "$(dirname "$0")/info"
printf '{"kind": "ExecCredential", "apiVersion": "%s", "status": %s}' "$1" "$STATUS"
"""


def encoded(content):
    return base64.b64encode(content).decode()


def plugin(status=None, answers_in=V1, **fields):
    env = [{"name": "STATUS", "value": json.dumps({"token": "from-exec"} if status is None else status)}]
    spec = {"apiVersion": V1, "command": "./plugin", "args": [answers_in], "env": env, "interactiveMode": "Never"}
    return {"exec": spec | fields}


def id_token(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode().rstrip("=")
    return f"e30.{claims}.signature"


FRESH = id_token(int(time.time()) + 86_400)


class World:
    def __init__(self, folder):
        self.folder, self.tunnels, self.renewals = folder, [], []

    def write(self, user=None, cluster=None, name="config", **top):
        cluster = {"server": self.url, "certificate-authority": "ca.crt", **(cluster or {})}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u", "namespace": "shop"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": "secret"} if user is None else user}],
        }
        text = yaml.safe_dump(content | top)
        for word, url in (("SERVER", self.url), ("PLAIN", self.plain_url), ("PROXY", self.proxy_url)):
            text = text.replace(f"${word}", url).replace(f"${word.lower()}", url.partition("//")[2])
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    async def serve(self, request):
        if request.path.endswith("openid-configuration"):
            return web.json_response({"token_endpoint": f"{self.url}/token"})
        if request.path == "/token":
            self.renewals.append((dict(await request.post()), request.headers.get("Authorization")))
            return web.json_response({"access_token": "a", "id_token": FRESH, "refresh_token": "second"})
        sent = sorted(
            (name.lower(), value)
            for name, value in request.headers.items()
            if name.lower().startswith(("authorization", "impersonate"))
        )
        peer = request.transport.get_extra_info("peercert")
        received = {"path": request.path, "headers": sent, "peer": peer and peer["subject"], "tunnels": self.tunnels[:]}
        return web.json_response(received, status=401 if request.path == "/rejected" else 200)

    async def tunnel(self, reader, writer):
        async def copy(source, sink):
            try:
                while data := await source.read(65536):
                    sink.write(data)
            except ConnectionError:
                pass
            finally:
                sink.close()

        head = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
        self.tunnels += [head[0], *(line for line in head if line.startswith("Proxy-Authorization"))]
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(self.url.rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async def by_kubectl(self, paths):
        """What the server saw, or None if kubectl refused."""
        self.tunnels.clear()
        process = await asyncio.create_subprocess_exec(
            programs_folder() / "kubectl",
            *("get", "--raw", "/who"),
            env={"KUBECONFIG": paths, "HOME": str(self.folder), "PATH": os.environ["PATH"]},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await process.communicate()
        return None if process.returncode else json.loads(output)

    async def by_podtide(self, paths):
        self.tunnels.clear()
        async with connect(await load_credentials(paths)) as api:
            return await api.get("/who")


@pytest.fixture
async def world(tmp_path):
    await asyncio.to_thread(ensure_programs)
    files = {"ca.crt": SERVER.certificate, "server.key": SERVER.key, "token": b"from-file\n", "plugin": PLUGIN.encode()}
    for name, content in (files | {"client.crt": CLIENT.certificate, "client.key": CLIENT.key}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "plugin").chmod(0o755)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.crt", tmp_path / "server.key")
    tls.load_verify_locations(tmp_path / "client.crt")
    tls.verify_mode = ssl.CERT_OPTIONAL
    made = World(tmp_path)
    await (runner := web.ServerRunner(web.Server(made.serve))).setup()
    for context in (tls, None):
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    made.url, made.plain_url = (
        f"{s}://127.0.0.1:{at[1]}" for s, at in zip(("https", "http"), runner.addresses, strict=True)
    )
    proxy = await asyncio.start_server(made.tunnel, "127.0.0.1", 0)
    made.proxy_url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    yield made
    proxy.close()
    await runner.cleanup()


IMPERSONATION = {"as": "bob", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/k": ["1", "2"]}}
PAIR = {"clientCertificateData": CLIENT.certificate.decode(), "clientKeyData": CLIENT.key.decode()}
ACCEPTED = {
    "impersonation": ({"token": "t", **IMPERSONATION}, {}),
    "a token file beats a token": ({"token": "t", "tokenFile": "token"}, {}),
    "a token stands in for its missing file": ({"token": "t", "tokenFile": "missing"}, {}),
    "a password": ({"username": "me", "password": "p:w"}, {}),
    "relative certificates": (CERTIFICATE, {}),
    "embedded certificates": (
        {"client-certificate-data": encoded(CLIENT.certificate), "client-key-data": encoded(CLIENT.key)},
        {"certificate-authority": None, "certificate-authority-data": encoded(SERVER.certificate)},
    ),
    "exec": (plugin() | {"as": "bob"}, {}),
    "exec gives a certificate": (plugin(PAIR), {}),
    "exec in v1beta1": (plugin(answers_in=f"{V1}beta1", apiVersion=f"{V1}beta1", interactiveMode=None), {}),
    "a token beats exec": (plugin() | {"token": "t"}, {}),
    "a certificate beats exec": (plugin() | CERTIFICATE, {}),
    "no secret over http": ({"token": "t", "as": "bob"}, {"server": "$PLAIN"}),
    "no scheme": (None, {"server": "$plain"}),
    "a trailing slash": (None, {"server": "$SERVER/"}),
    "no verification": (
        None,
        {"certificate-authority": None, "insecure-skip-tls-verify": True, "tls-server-name": "x"},
    ),
    "a server name": (None, {"tls-server-name": "api.test"}),
    "a proxy": (None, {"proxy-url": "http://me:pw@$proxy", "tls-server-name": "api.test"}),
}
REFUSED = {
    "as-groups": ({"token": "t", "as-groups": ["a"]}, {}),
    "both token and username": ({"token": "t", "username": "me", "password": "p"}, {}),
    "tokenFile": ({"tokenFile": "missing"}, {}),
    "line break": ({"token": "a\nb"}, {}),
    "client-key": ({"client-certificate": "client.crt"}, {}),
    "gke-gcloud-auth-plugin": ({"auth-provider": {"name": "gcp"}}, {}),
    "exec.interactiveMode is ''": (plugin(interactiveMode=None), {}),
    "not a terminal": (plugin(interactiveMode="Always"), {}),
    "v1alpha1": (plugin(apiVersion=f"{V1}alpha1"), {}),
    "answered in": (plugin(answers_in=f"{V1}beta1"), {}),
    "must give a token": (plugin({}), {}),
    "brew install it": (plugin(command="./missing", installHint="brew install it"), {}),
    "exit code 1": (plugin(command="false"), {}),
    "insecure-skip-tls-verify": (None, {"insecure-skip-tls-verify": True}),
    "certificate-authority-data": (None, {"certificate-authority-data": encoded(SERVER.certificate)}),
    "no PEM certificate": (None, {"certificate-authority": "token"}),
}


@pytest.mark.parametrize("name", ACCEPTED)
async def test_both_send_the_same(world, name):
    path = world.write(*ACCEPTED[name])
    assert await world.by_podtide(path) == await world.by_kubectl(path)


@pytest.mark.parametrize("words", REFUSED)
async def test_both_refuse_and_podtide_names_the_field(world, words):
    path = world.write(*REFUSED[words])
    with pytest.raises(CredentialsError, match=words):
        await world.by_podtide(path)
    assert await world.by_kubectl(path) is None


async def test_a_socks_proxy_is_refused_by_name(world):
    with pytest.raises(CredentialsError, match="proxy-url has the scheme 'socks5'"):
        await world.by_podtide(world.write(cluster={"proxy-url": "socks5://$proxy"}))


async def test_in_a_list_the_first_file_wins_and_paths_start_from_their_own_file(world):
    (world.folder / "team").mkdir()
    (world.folder / "team/token").write_text("the-teams")
    first = world.write({"tokenFile": "token"}, name="team/config", clusters=None, **{"current-context": ""})
    paths = os.pathsep.join(
        [str(world.folder / "missing"), first, "", os.devnull, world.write({"token": "t", "as": "bob"})]
    )
    received = await world.by_podtide(paths)
    assert received["headers"] == [["authorization", "Bearer the-teams"]]
    assert received == await world.by_kubectl(paths)


async def test_exec_is_told_the_same_of_the_cluster(world):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    path = world.write(plugin(provideClusterInfo=True), {"tls-server-name": "api.test", "extensions": [extension]})
    told = []
    for call in (world.by_podtide, world.by_kubectl):
        await call(path)
        told.append(json.loads((world.folder / "info").read_text()))
    assert told[0] == told[1]


@pytest.mark.parametrize(("expiry", "runs"), [(None, [1, 2]), ("2001-01-01T00:00:00Z", [3, 5])])
async def test_exec_runs_again_only_after_expiry_or_a_401(world, expiry, runs):
    async with connect(
        await load_credentials(world.write(plugin({"token": "t", "expirationTimestamp": expiry})))
    ) as api:
        await api.get("/who")
        await api.get("/who")
        assert (world.folder / "runs").read_text().count("run") == runs[0]
        with pytest.raises(ApiError, match="401"):
            await api.get("/rejected")
        await api.get("/who")
        assert (world.folder / "runs").read_text().count("run") == runs[1]


async def test_an_oidc_token_is_renewed_and_saved_for_the_other_tool(world):
    config = {"client-id": "cli", "client-secret": "s", "id-token": id_token(1), "refresh-token": "first"}
    config |= {"idp-issuer-url": world.url, "idp-certificate-authority-data": encoded(SERVER.certificate)}
    for first, second in ((world.by_podtide, world.by_kubectl), (world.by_kubectl, world.by_podtide)):
        path = world.write({"auth-provider": {"name": "oidc", "config": config}})
        assert (
            (await first(path))["headers"] == (await second(path))["headers"] == [["authorization", f"Bearer {FRESH}"]]
        )
        assert "refresh-token: second" in (world.folder / "config").read_text()
    ours, theirs = world.renewals
    assert ours == theirs


async def test_an_issuer_that_is_not_trusted_gets_no_refresh_token(world):
    config = {"client-id": "cli", "refresh-token": "first", "idp-issuer-url": world.url}
    with pytest.raises(CredentialsError, match="cannot renew its id-token"):
        await world.by_podtide(world.write({"auth-provider": {"name": "oidc", "config": config}}))
    assert world.renewals == []


async def test_an_oidc_client_with_no_secret_names_itself(world):
    config = {"client-id": "cli", "refresh-token": "first", "idp-issuer-url": world.url}
    config["idp-certificate-authority"] = str(world.folder / "ca.crt")
    await world.by_podtide(world.write({"auth-provider": {"name": "oidc", "config": config}}))
    assert world.renewals == [({"grant_type": "refresh_token", "refresh_token": "first", "client_id": "cli"}, None)]


@pytest.mark.parametrize(
    "user",
    [
        {"auth-provider": {"name": "oidc", "config": {"refresh-token": "hush"}}},
        {"auth-provider": "hush"},
        {"exec": {"env": [{"name": "KEY", "value": "hush"}]}},
        {"token": ["hush"], "username": "me"},
        {"token": "hush\0"},
        {"client-certificate-data": "hush", "client-key-data": "hush"},
        "hush",
    ],
)
async def test_an_error_quotes_no_secret(world, user, caplog):
    with pytest.raises(CredentialsError) as error:
        await world.by_podtide(world.write(user))
    assert "hush" not in str(error.value) + caplog.text


@pytest.mark.parametrize("name", ["embedded certificates", "exec gives a certificate"])
async def test_no_key_is_left_in_a_file(world, name, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    async with connect(await load_credentials(world.write(*ACCEPTED[name]))) as api:
        assert (await api.get("/who"))["peer"]
        assert not [file for file in folder.rglob("*") if CLIENT.key in file.read_bytes()]


async def test_a_pods_token_is_read_again_after_a_401(world, monkeypatch):
    monkeypatch.setattr("autoscaler.kube.credentials.ACCOUNT", world.folder)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", world.url.rpartition(":")[2])
    async with connect(await load_credentials()) as api:
        (world.folder / "token").write_text("rotated")
        assert (await api.get("/who"))["headers"] == [["authorization", "Bearer from-file"]]
        with pytest.raises(ApiError, match="401"):
            await api.get("/rejected")
        assert (await api.get("/who"))["headers"] == [["authorization", "Bearer rotated"]]


async def test_a_command_in_a_pod_prefers_the_kubeconfig_at_home(world, monkeypatch):
    (world.folder / ".kube").mkdir()
    world.write(cluster={"certificate-authority": "../ca.crt"}, name=".kube/config")
    for name, value in {"HOME": world.folder, "KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    credentials = await load_credentials(home_first=True)
    assert (credentials.host, credentials.namespace) == (world.url, "shop")


@pytest.mark.parametrize(
    ("url", "exceptions", "proxied"),
    [
        ("https://api.example.com", "", True),
        ("http://api.example.com", "", False),
        ("https://127.0.0.1:6443", "", False),
        ("https://api.example.com", "other, example.com", False),
        ("https://example.com", ".example.com", True),
        ("https://badexample.com", "example.com", True),
        ("https://api.example.com:6443", "api.example.com:443", True),
        ("https://192.0.2.7:6443", "192.0.2.0/24", False),
        ("https://192.0.2.7", "*", False),
    ],
)
def test_the_environments_proxy(monkeypatch, url, exceptions, proxied):
    monkeypatch.setattr(os, "environ", {"https_proxy": "proxy.test:3128", "NO_PROXY": exceptions})
    assert proxy_from_environment(url) == ("http://proxy.test:3128" if proxied else None)
