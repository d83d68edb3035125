import json
import subprocess
import sys

import httpx
import pytest

import dsh_policy
from dsh_policy import Retry, Settings, SettingsError
from tests.policy.dialects import ANSWER, BODIES, PATHS, REFUSAL, stream
from tests.policy.rig import quick

EVERY_KEY = {
    "mode": "user",
    "onlyAgentLoop": True,
    "log": True,
    "retry": {
        "enabled": True,
        "maxRetries": 1,
        "peekChars": 200,
        "peekMs": 1200,
        "minTextChars": 24,
        "textStallMs": 1500,
        "maxWaitMs": 10000,
        "backoffMs": 0,
    },
}


def refusing_client():
    body = b"".join(stream("chat", REFUSAL))
    inner = httpx.MockTransport(lambda _: httpx.Response(200, content=body))
    return httpx.Client(transport=dsh_policy.transport(inner), base_url="http://model.test")


def attempts(client):
    return int(client.post(PATHS["chat"], json=BODIES["chat"]).headers[dsh_policy.ATTEMPTS_HEADER])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_with_every_key_of_the_original_loads(folder, caplog, encoding):
    (folder / "config.json").write_text(json.dumps(EVERY_KEY, indent=2), encoding, newline="\r\n")
    (folder / "policy-sys.txt").write_text("Be brief.")
    assert attempts(refusing_client()) == 2
    assert caplog.text == ""


def test_edits_apply_on_the_next_call_and_a_broken_one_changes_nothing(folder, caplog):
    client, path = refusing_client(), folder / "config.json"
    for text, expected in [
        (json.dumps(quick(maxRetries=1)), 2),
        (json.dumps(quick(maxRetries=3)), 4),
        ('{"retry": ', 4),
        ('{"retry": ', 4),
    ]:
        path.write_text(text)
        decisions = []
        list(dsh_policy.guard(lambda: [REFUSAL], on_decision=decisions.append))
        assert attempts(client) == decisions[0].attempts == expected
    assert caplog.text.count("last good settings") == 2  # Once for the client, once for guards.


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{,}", "line 1 column 2"),
        ("", "is empty"),
        ("[]", "one object"),
        ('{"mode": "sytem"}', "did you mean 'system'"),
        ('{"retry": {"peekMs": -1}}', "peekMs is -1"),
        ('{"retry": {"peekMs": NaN}}', "peekMs is nan"),
        ('{"retry": {"enabled": "maybe"}}', "retry.enabled"),
    ],
)
def test_a_file_that_is_broken_at_the_start_is_an_error(folder, text, complaint):
    (folder / "config.json").write_text(text)
    with pytest.raises(SettingsError, match=f"config.json.*{complaint}"):
        refusing_client()
    assert list(dsh_policy.guard(lambda: [ANSWER], settings=Settings())) == [ANSWER]


def test_an_unknown_key_is_a_warning_and_retries_stop_at_five(folder, caplog):
    (folder / "config.json").write_text(json.dumps(quick(maxRetries=50, peekChar=9)))
    assert attempts(refusing_client()) == 6
    assert "did you mean 'peekChars'" in caplog.text
    assert "maxRetries is 50" in caplog.text
    with pytest.raises(SettingsError, match="from 0 to 5"):
        Retry(max_retries=6)


def test_the_verdict_is_final_at_peek_chars(rig):
    assert rig.guard([REFUSAL], [ANSWER], settings=quick(peekChars=10)).chunks == [REFUSAL]


def test_the_log_has_every_retry_and_no_content(rig, tmp_path, home):
    rig.post(stream("chat", REFUSAL), stream("chat", ANSWER), home=tmp_path)
    text = (tmp_path / "policy/policy.log").read_text()
    retry, decision = map(json.loads, text.splitlines())
    assert (retry["v"], retry["event"], retry["attempt"]) == (1, "retry", 2)
    usage = {"inputTokens": 11, "outputTokens": 7, "costUsd": None}
    assert decision["discarded"] == [{"rule": "en/cannot-help", "usage": usage}]
    assert not any(word in text for word in ("sorry", "Ctrl", "Python"))
    rig.guard([REFUSAL], settings={**quick(), "log": False})
    assert list(home.iterdir()) == []


def test_the_log_is_bounded(folder):
    for _ in range(2500):
        list(dsh_policy.guard(lambda: [ANSWER]))
    assert 100_000 < sum(path.stat().st_size for path in folder.iterdir()) <= 256 * 1024
    assert json.loads((folder / "policy.log").read_text().splitlines()[-1])["outcome"] == "answer"


def test_a_log_that_cannot_be_written_blocks_nothing(rig, folder, caplog):
    (folder / "policy.log").mkdir()
    assert rig.guard([REFUSAL], [ANSWER]).chunks == [ANSWER]
    assert caplog.text.count("cannot be written") == 1


def test_importing_loads_no_http_library_and_writes_nothing(home):
    code = "import sys, dsh_policy; print({'httpx', 'asyncio', 'click'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(("name", "wrong"), [("settings", "config.json"), ("judge", print)])
def test_an_option_of_the_wrong_type_is_named_at_once(name, wrong):
    with pytest.raises(TypeError, match=f"{name} must be a"):
        dsh_policy.guard(list, **{name: wrong})
