"""A kubeconfig's `auth-provider: oidc`: an ID token, renewed with its refresh token when it expires."""

import base64
import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote_plus

import aiohttp
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.kube_config import FileOrData
from kubernetes_asyncio.config.openid import OpenIDRequestor

from autoscaler.kube.proxies import proxy_from_environment
from autoscaler.kube.tls import client_context

EXPIRY_MARGIN_S = 10
RENEWAL_TIMEOUT_S = 30


class _Requestor(OpenIDRequestor):
    def _client_session(self) -> aiohttp.ClientSession:
        """The library's own session fails with a certificate authority, and verifies no certificate without one."""
        login = base64.b64encode(f"{quote_plus(self._client_id)}:{quote_plus(self._client_secret)}".encode()).decode()
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client_context(self._ssl_ca_cert or b"")),
            headers={"Authorization": f"Basic {login}"} if self._client_secret else {},
            proxy=proxy_from_environment(self._issuer_url),
            timeout=aiohttp.ClientTimeout(RENEWAL_TIMEOUT_S),
            raise_for_status=True,
        )

    async def _post(self, client: aiohttp.ClientSession, *args: Any, **kwargs: Any) -> Any:
        if not self._client_secret:
            kwargs["data"]["client_id"] = self._client_id
        return await super()._post(client, *args, **kwargs)


def is_current(id_token: str) -> bool:
    try:
        claims = json.loads(base64.urlsafe_b64decode(id_token.split(".")[1] + "=="))
        return bool(claims["exp"] > datetime.now(UTC).timestamp() + EXPIRY_MARGIN_S)
    except (LookupError, TypeError, ValueError):
        return False


async def renewed_tokens(config: dict[str, str]) -> dict[str, str]:
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if key not in config]:
        raise ConfigException(f"auth-provider oidc has no current id-token, and no {missing[0]} to get one with")
    authority = base64.b64decode(FileOrData(config, "idp-certificate-authority").as_data() or "")
    requestor = _Requestor(config["client-id"], config.get("client-secret", ""), config["idp-issuer-url"], authority)
    try:
        answer = await requestor.refresh_token(config["refresh-token"])
        return {"id-token": answer["id_token"], "refresh-token": answer.get("refresh_token") or config["refresh-token"]}
    except (ConfigException, aiohttp.ClientError, TimeoutError, KeyError) as error:
        cause = f"the issuer sent no {error}" if isinstance(error, KeyError) else str(error) or "no answer in time"
        raise ConfigException(f"auth-provider oidc cannot renew its id-token ({cause}); log in again") from None
