import json
import os
import pickle
import traceback
from pathlib import Path

import pytest

from dsh_judgment import Client, JudgmentError
from tests.judgment.samples import KEY, QUESTIONS, TICKET, URL, reply, settings


@pytest.fixture
def judge():
    return Client(settings(credentialRef="MY_KEY"))


def test_sources_in_order_and_without_a_restart(judge, home, respx_mock, monkeypatch):
    respx_mock.post(URL).respond(json=reply())

    def key_sent():
        judge.ask(TICKET, QUESTIONS)
        return respx_mock.calls.last.request.headers["authorization"].removeprefix("Bearer ")

    assert not judge.status().connections["main"].credential_present
    with pytest.raises(JudgmentError, match="set MY_KEY"):
        key_sent()
    (home / ".env").write_text("MY_KEY=users\n")
    assert key_sent() == "users"
    Path(".env").write_text('export MY_KEY="projects${HOME}" \n', encoding="utf-16", newline="\r\n")
    assert key_sent() == "projects${HOME}"
    (home / "credentials.json").write_text(json.dumps({"v": 1, "keys": {"MY_KEY": "stored"}}))
    assert key_sent() == "stored"
    monkeypatch.setenv("MY_KEY", "  environments\r\n")
    assert key_sent() == "environments"
    assert judge.status().connections["main"].credential_present


@pytest.mark.parametrize("inside", ["\n", "\r\nx-evil:1", " ", "\u200b"])
def test_a_damaged_key_is_refused_unseen(judge, respx_mock, monkeypatch, inside):
    monkeypatch.setenv("MY_KEY", KEY + inside + "tail")
    with pytest.raises(JudgmentError, match=r"MY_KEY.*line break") as caught:
        judge.ask(TICKET, QUESTIONS)
    assert (caught.value.code, caught.value.retryable) == ("not-configured", False)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert not respx_mock.calls


def test_no_key_in_a_repr_a_pickle_or_a_tracebacks_locals(judge, respx_mock, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    respx_mock.post(URL).respond(401, text=f"{KEY} is wrong")
    with pytest.raises(JudgmentError) as caught:
        judge.ask(TICKET, QUESTIONS)
    report = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    assert KEY not in "".join(report.format()) + repr(vars(judge))
    assert KEY.encode() not in pickle.dumps((judge, caught.value))


def test_plain_http_can_be_allowed(respx_mock, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    url = "http://judge.test/ask"
    respx_mock.post(url).respond(json=reply())
    judge = Client(settings(url, credentialRef="MY_KEY", allowInsecureHttp=True))
    assert judge.ask(TICKET, QUESTIONS).source == "live"
    with pytest.raises(JudgmentError, match="unencrypted"):
        Client(settings("http://127.0.0.1.judge.test", credentialRef="MY_KEY"))


def test_an_unreadable_file_is_named_and_not_taken_for_a_key(judge):
    Path(".env").write_bytes(b"GREETING=caf\xe9\n")
    assert not judge.status().connections["main"].credential_present
    assert not Client().status().configured
    for client in (judge, Client()):
        with pytest.raises(JudgmentError, match=r"\.env: byte 12 is not UTF-8"):
            client.ask(TICKET, QUESTIONS)


def test_a_working_folder_that_is_gone(home):
    (home / ".env").write_text(f"MY_KEY={KEY}")
    Path.cwd().rmdir()
    assert Client(settings(credentialRef="MY_KEY")).status().connections["main"].credential_present
    with pytest.raises(JudgmentError):
        Client("judgment.toml")


def test_a_working_folder_that_may_not_be_entered(judge):
    folder, user = Path.cwd(), os.geteuid()
    folder.chmod(0)
    os.seteuid(user or 65534)  # Root may enter any folder.
    try:
        status = judge.status()
    finally:
        os.seteuid(user)
        folder.chmod(0o700)
    assert not status.connections["main"].credential_present
