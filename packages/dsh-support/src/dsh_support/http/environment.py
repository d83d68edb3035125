"""The proxy and the certificate authorities that the environment asks for."""

import os
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi

from dsh_support.credentials import is_loopback

from . import TransportError

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


def proxy_for(url: str) -> str | None:
    """The proxy's URL, by `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`."""
    target = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(target.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parts = urlsplit(proxy)
        # A remote proxy cannot reach our loopback, and would read a key that was meant for it.
        if is_loopback(target.hostname or "") and not is_loopback(parts.hostname or ""):
            return None
        if parts.scheme in _PROXY_SCHEMES and parts.hostname and parts.port != 0:
            return proxy
    except ValueError:
        pass
    raise unusable_proxy()


def unusable_proxy() -> TransportError:
    """It does not repeat the URL, which may hold a password."""
    detail = (
        "the proxy variable is not a usable URL; write it as http://user:password@host:port, "
        "with the password percent-encoded"
    )
    return TransportError("bad-proxy", detail)


def authorities() -> tuple[str | None, str | None]:
    """A file or a folder to trust: `SSL_CERT_FILE`, `SSL_CERT_DIR` or certifi's, as in httpx."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    return (None, folder) if folder and not file else (file or certifi.where(), None)


def tls_context() -> ssl.SSLContext:
    file, folder = authorities()
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise TransportError(
            "untrusted", f"the certificates in SSL_CERT_FILE cannot be loaded ({error})"
        ) from error
