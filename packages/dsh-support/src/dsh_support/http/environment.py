"""The proxy and the certificate authorities that the environment asks for."""

import os
import ssl
import sys
from collections.abc import Callable
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi

from dsh_support.credentials import is_loopback

from . import TransportError

HAS_NATIVE_STORE = sys.platform in ("darwin", "win32")
# Debian, Red Hat, SUSE and BSD.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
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


def authorities() -> tuple[str | None, str | None] | None:
    """The file and the folder of certificates to trust, or None for the native store.

    `SSL_CERT_FILE` comes first, then `SSL_CERT_DIR`, and then the system's own. Only macOS and
    Windows have a native store. A system with no certificates, such as a slim image, uses certifi.
    """
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if file or folder:
        return (file, None) if file else (None, folder)
    if HAS_NATIVE_STORE:
        return None
    # The system's bundle comes first, since a Python such as conda's points to a copy of its own.
    own = ssl.get_default_verify_paths()
    bundle = next(filter(os.path.isfile, SYSTEM_BUNDLES), None)
    return bundle or own.cafile or certifi.where(), own.capath


def tls_contexts() -> Callable[[], ssl.SSLContext]:
    """A function that gives the context for each new connection. Raises `TransportError`."""
    if (trusted := authorities()) is None:
        import truststore

        # truststore locks its context for a whole handshake. If connections shared one, a stalled
        # handshake would hold the others past their deadlines.
        return lambda: truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        # Reading a bundle takes tens of milliseconds, and truststore would repeat it each time.
        context = ssl.create_default_context(cafile=trusted[0], capath=trusted[1])
    except OSError as error:
        source = "SSL_CERT_FILE" if os.environ.get("SSL_CERT_FILE") else trusted[0]
        raise TransportError(
            "untrusted", f"the certificates in {source} cannot be loaded ({error})"
        ) from error
    return lambda: context
