"""The proxy for outgoing HTTPS."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


def proxy_for(url: str) -> str | None:
    """Give the proxy that HTTPS_PROXY and NO_PROXY ask for. Loopback and plain HTTP never use one.

    aiohttp's `trust_env` would also show plain requests' tokens to HTTP_PROXY, and add passwords from `.netrc`.
    """
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme != "https" or host == "localhost" or not (proxy := getproxies().get("https")):
        return None
    with suppress(ValueError):
        if ip_address(host).is_loopback:
            return None
    if proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
