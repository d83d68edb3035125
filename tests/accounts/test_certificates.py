"""Every sender of the three products trusts an authority that a company installed on the system."""

import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import certifi
import httpx
import pytest
import trustme

from dsh_judgment import AsyncClient, Client, JudgmentError, noul
from dsh_policy._entry.proxy import proxy_app
from dsh_reviewer import Reviewer
from dsh_support.http import Post, TransportError, environment
from dsh_support.http.pooled import PooledSender
from dsh_support.loopback import Server

from .vendor import Vendor, prompt, variables

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it stands in for the native store")
PROMPT = prompt("acme", 1, [90])
QUESTIONS = {"civil": noul("Is it a civil message?")}


@pytest.fixture
def company(serve, monkeypatch, tmp_path):
    """A server whose authority the system trusts once `install` has been called."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server, bundle = serve(Vendor(), tls=context), str(tmp_path / "system.pem")
    server.install = lambda: authority.cert_pem.write_to_path(bundle)
    for name, value in variables(server.url).items():
        monkeypatch.setenv(name, value)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    unknown = ssl.DefaultVerifyPaths(*[None] * 6)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: unknown)
    monkeypatch.setattr(environment, "SYSTEM_BUNDLES", [bundle])
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [bundle])
    return server


def ask(_url):
    with suppress(JudgmentError), Client() as judge:
        judge.ask(PROMPT, QUESTIONS)


def ask_async(_url):
    async def main():
        async with AsyncClient() as judge:
            await judge.ask(PROMPT, QUESTIONS)

    with suppress(JudgmentError):
        anyio.run(main)


def review(_url):
    with Reviewer() as reviewer:
        reviewer.run(lambda messages: "Draft 0", PROMPT)


def forward(url):
    with Server(proxy_app(url, allow_insecure_http=False)) as proxy:
        body = {"model": "agent", "messages": [{"role": "user", "content": PROMPT}]}
        httpx.post(f"{proxy.url}/v1/chat/completions", json=body, timeout=60)


def check_trust(send, company):
    send(company.url)
    assert not company.requests
    company.install()
    send(company.url)
    assert len(company.requests) == 1


@pytest.mark.parametrize("native", [False, True], ids=["bundle", "truststore"])
@pytest.mark.parametrize("send", [ask, ask_async, review, forward])
def test_the_systems_authorities_are_trusted(company, monkeypatch, send, native):
    monkeypatch.setattr(environment, "HAS_NATIVE_STORE", native)
    check_trust(send, company)


@pytest.mark.parametrize("send", [ask, ask_async])
def test_libcurl_trusts_them_too(company, monkeypatch, send):
    monkeypatch.setenv("DSH_JUDGMENT_TRANSPORT", "fast")
    check_trust(send, company)


def test_a_python_with_a_bundle_of_its_own_trusts_the_systems(company, monkeypatch):
    condas = ssl.DefaultVerifyPaths(certifi.where(), *[None] * 5)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: condas)
    check_trust(ask, company)


@pytest.mark.skipif(not shutil.which("openssl"), reason="it names the folder's files")
@pytest.mark.parametrize("is_fast", [False, True])
def test_openssls_folder_of_authorities_is_trusted(company, monkeypatch, tmp_path, is_fast):
    if is_fast:
        monkeypatch.setenv("DSH_JUDGMENT_TRANSPORT", "fast")
    company.install()
    monkeypatch.setattr(environment, "SYSTEM_BUNDLES", [])
    folder = ssl.DefaultVerifyPaths(None, str(tmp_path), *[None] * 4)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: folder)
    company.install = lambda: subprocess.run(["openssl", "rehash", tmp_path], check=True)
    check_trust(ask, company)


def test_a_named_authority_replaces_the_systems(company, monkeypatch, tmp_path):
    company.install()
    trustme.CA().cert_pem.write_to_path(str(tmp_path / "other.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "other.pem"))
    with Client() as judge, pytest.raises(JudgmentError, match="not trusted"):
        judge.ask(PROMPT, QUESTIONS)


def test_a_stalled_handshake_does_not_hold_another_call_past_its_deadline(company, monkeypatch):
    monkeypatch.setattr(environment, "HAS_NATIVE_STORE", True)
    sender = PooledSender()
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as pool:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        patient = pool.submit(sender.send, Post(url, b"{}", 200))
        with silent.accept()[0] as stalled:
            assert stalled.recv(1)
            hasty = pool.submit(sender.send, Post(url, b"{}", 0.1))
            assert isinstance(hasty.exception(60), TransportError)
            assert not patient.done()
