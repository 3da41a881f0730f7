"""The proxy for a URL, by the rules that Go programs such as kubectl apply to HTTPS_PROXY, HTTP_PROXY and NO_PROXY."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from kubernetes_asyncio.config import ConfigException
from yarl import URL


def supported_proxy(setting: str, text: str) -> str:
    if (scheme := URL(text).scheme) not in ("http", "https"):
        raise ConfigException(
            f"{setting} has the scheme {scheme!r}, and podtide supports only http and https proxies; "
            "for SOCKS, run `kubectl proxy` and use that as the server"
        )
    return text


def proxy_from_environment(url: str) -> str | None:
    target = URL(url)
    name = f"{target.scheme.upper()}_PROXY"
    exceptions = ["localhost", "127.0.0.0/8", "::1", *_variable("NO_PROXY").lower().replace(" ", "").split(",")]
    if not (proxy := _variable(name)) or any(_matches(target, each) for each in exceptions if each):
        return None
    return supported_proxy(name, proxy if "://" in proxy else f"http://{proxy}")


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _matches(target: URL, pattern: str) -> bool:
    host, pattern = target.host or "", pattern.removesuffix(f":{target.port}")
    with suppress(ValueError):
        return ip_address(host) in ip_network(pattern.strip("[]"), strict=False)
    # A leading dot leaves out the domain itself.
    return pattern in ("*", host) or host.endswith("." + pattern.removeprefix("*").removeprefix("."))
