"""Proxy selection from the environment variables `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL


def select_proxy(url: URL, override: str | None = None) -> URL | None:
    """Return the proxy for `url`, or None for a direct connection. `override` takes precedence over the environment.

    aiohttp's `trust_env` option is not used, because it would also send passwords from `.netrc`.
    """
    proxy = override
    if not proxy and (proxies := getproxies()) and not proxy_bypass(f"{url.raw_host}:{url.port}"):
        proxy = proxies.get(url.scheme) or proxies.get("all")
    return URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
