"""kubernetes-asyncio's kubeconfig loader, corrected where it differs from kubectl.

A `ConfigException` names the field at fault, and never quotes a secret.
"""

import asyncio
import base64
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast
from urllib.parse import quote

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.kube_config import ConfigNode, FileOrData, KubeConfigLoader
from yarl import URL

from autoscaler.kube.exec_plugin import ExecPlugin
from autoscaler.kube.kubeconfig_files import merged, save_provider_config
from autoscaler.kube.oidc import is_current, renewed_tokens
from autoscaler.kube.proxies import proxy_from_environment, supported_proxy
from autoscaler.kube.resources import Json
from autoscaler.kube.tls import client_context, present_certificate

# The name under which a `Configuration` keeps the whole Authorization header.
AUTHORIZATION = "BearerToken"
# The plugins that took the place of the providers which kubectl no longer has.
SUCCESSORS = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin"}
CONFLICTS = (
    *((field, f"{field}-data") for field in ("certificate-authority", "client-certificate", "client-key")),
    ("certificate-authority", "insecure-skip-tls-verify"),
    ("certificate-authority-data", "insecure-skip-tls-verify"),
    ("token", "username"),
    ("tokenFile", "username"),
    ("exec", "auth-provider"),
)


class CredentialsError(Exception):
    """There is no usable kubeconfig or service account."""


class Credentials(Configuration):
    """The library's configuration, and what it has no field for."""

    # The namespace that commands use when none is given.
    namespace = "default"
    # Headers, some of which may repeat.
    impersonation: tuple[tuple[str, str], ...] = ()
    # The client's certificate and key, in PEM. The library would keep them in files until the process exits.
    key_pair = b""
    # Called after a 401.
    on_rejected: Callable[[], None] | None = None


async def from_kubeconfig(paths: str, context: str | None) -> Credentials:
    credentials = Credentials()
    with _explained(paths):
        loader = _Loader(paths, context)
        await loader.load_and_set(credentials)
        _check_tls(credentials)

    async def refresh(_: Configuration) -> None:
        with _explained(paths):
            # A call's deadline must not cut short a login, or lose a refresh token that works only once.
            await asyncio.shield(loader.refresh(credentials))

    # The library calls the hook before every API call.
    credentials.refresh_api_key_hook = refresh if loader.may_renew else None
    return credentials


class _Loader(KubeConfigLoader):
    def __init__(self, paths: str, context: str | None) -> None:
        super().__init__(merged(paths), context, config_base_path=None)
        self._context = cast(Json, self.current_context)["context"]
        entry = cast(ConfigNode, self._cluster)
        cluster: Json = entry.value
        user: Json = self._user.value if self._user else {}
        self._user_file = Path((self._user or entry).path or "")
        cluster["server"] = _server(str(entry["server"]))
        self._impersonation = _impersonation(user)
        if not cluster["server"].startswith("https:"):
            # Secrets are never sent in the clear.
            user.clear()
        _refuse_what_kubectl_does(cluster | user)
        self._key_pair = _key_pair(user, self._user_file.parent)
        _keep_one_method(user, self._user_file.parent, bool(self._key_pair))
        self.may_renew = bool(user.keys() & {"exec", "auth-provider", "tokenFile"})
        self.provider = user.get("auth-provider", {}).get("name")
        self._plugin = ExecPlugin(user["exec"], self._user_file.parent, entry) if "exec" in user else None
        proxy = cluster.get("proxy-url")
        self.proxy: str | None = (
            supported_proxy("proxy-url", proxy) if proxy else proxy_from_environment(cluster["server"])
        )
        # With `cert_file` set, the library writes no client key to a file.
        self.cert_file: str | None = None
        self.token = ""
        self._one_at_a_time = asyncio.Lock()

    async def refresh(self, credentials: Credentials) -> None:
        async with self._one_at_a_time:
            await self._load_authentication()
            self._set_config(credentials)

    def _set_config(self, client_configuration: Credentials) -> None:
        self.token = _header_value("its token", self.token.strip())
        super()._set_config(client_configuration)
        client_configuration.namespace = self._context.get("namespace", "default")
        client_configuration.impersonation, client_configuration.key_pair = self._impersonation, self._key_pair
        client_configuration.on_rejected = self._plugin.forget if self._plugin else None

    async def load_from_exec_plugin(self) -> bool:
        assert self._plugin
        status = await self._plugin.status()
        self.token, self._key_pair = status.token and f"Bearer {status.token}", status.key_pair
        return True

    async def _load_oid_token(self) -> str:
        """The library's own misreads some tokens, and renews on every call one that lasts five minutes."""
        assert self._user
        config = self._user.value["auth-provider"].get("config", {})
        if not is_current(config.get("id-token", "")):
            config |= (tokens := await renewed_tokens(config))
            # Many issuers take a refresh token only once, so kubectl needs the new one too.
            save_provider_config(self._user_file, self._context["user"], tokens)
        self.token = f"Bearer {config['id-token']}"
        return self.token


@contextmanager
def _explained(paths: str) -> Iterator[None]:
    try:
        yield
    except (ConfigException, OSError, ValueError, TypeError, AttributeError) as error:
        # The library checks no types, so a field of the wrong type fails wherever it is first used.
        cause = "a field has the wrong type" if isinstance(error, TypeError | AttributeError) else error
        raise CredentialsError(
            f"cannot use the kubeconfig {paths}: {cause}. Correct it, or choose another with --kubeconfig or --context."
        ) from error


def _server(text: str) -> str:
    url = URL(text if "://" in text else f"http://{text}")
    if url.scheme not in ("http", "https") or not url.host or url.user:
        raise ConfigException("server must be an http or https URL, with no user name in it")
    return str(url.with_query(None).with_fragment(None))


def _refuse_what_kubectl_does(fields: Json) -> None:
    for one, other in CONFLICTS:
        if fields.get(one) and fields.get(other):
            raise ConfigException(f"it has both {one} and {other}")
    if "auth-provider" in fields and (name := fields["auth-provider"].get("name")) != "oidc":
        successor = SUCCESSORS.get(name, "a plugin")
        raise ConfigException(f"auth-provider {name!r} is not supported; use exec with {successor}")


def _keep_one_method(user: Json, folder: Path, has_certificate: bool) -> None:
    """Drop the ways of logging in that kubectl passes over, since the library tries them in another order."""
    if "tokenFile" in user:
        if os.access(path := folder / user["tokenFile"], os.R_OK):
            user.pop("token", None)
        elif "token" not in user:
            raise ConfigException(f"tokenFile, {path}, cannot be read")
    if has_secret := user.keys() & {"token", "tokenFile", "username"}:
        user.pop("auth-provider", None)
    if has_secret or has_certificate:
        user.pop("exec", None)


def _key_pair(user: Json, folder: Path) -> bytes:
    def read(field: str) -> bytes:
        return base64.b64decode(FileOrData(user, field, file_base_path=folder).as_data() or "")

    certificate = read("client-certificate")
    return certificate and certificate + b"\n" + read("client-key")


def _check_tls(credentials: Credentials) -> None:
    problem = "certificate-authority holds no PEM certificate"
    try:
        tls = client_context(Path(credentials.ssl_ca_cert).read_bytes() if credentials.ssl_ca_cert else b"")
        problem = "client-certificate and client-key are no usable pair in PEM"
        if credentials.key_pair:
            present_certificate(tls, credentials.key_pair)
    except ssl.SSLError:
        raise ConfigException(problem) from None


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if "as" in user:
        headers.append(("Impersonate-User", user["as"]))
    elif headers:
        raise ConfigException("it has as-uid, as-groups or as-user-extra, and no `as` to name the user")
    return tuple((name, _header_value(name, text)) for name, text in headers)


def _header_value(what: str, text: str) -> str:
    if not text.isprintable():
        raise ConfigException(f"{what} holds a line break or a control character")
    return text
