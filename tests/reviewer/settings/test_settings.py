"""The settings file and the history."""

import json
import subprocess
import sys
import uuid

import pytest

from dsh_reviewer import Reviewer, SettingsError, read_history
from tests.reviewer.scripted import chat_reply, scoring, turn, verdict

ORIGINAL = {
    "enabled": True,
    "threshold": 90,
    "maxChallenges": 3,
    "maxReviewTokens": 1024,
    "timeoutMs": 30000,
    "reviewProvider": "deepseek",
    "reviewModel": "deepseek-chat",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_written_for_the_original_loads(settings_file, caplog, encoding):
    settings_file.write_text(json.dumps(ORIGINAL, indent=2), encoding, newline="\r\n")
    settings = Reviewer().settings
    assert (settings.threshold, settings.max_challenges, settings.timeout_ms) == (90, 3, 30000)
    assert (settings.review_model, caplog.text) == ("deepseek-chat", "")


@pytest.mark.parametrize(
    ("key", "value", "field", "used"),
    [
        *(("threshold", value, "threshold", 80) for value in (0, "101", 79.5, "high", True)),
        ("maxChallenges", 20, "max_challenges", 8),
        ("maxChallenges", "20", "max_challenges", 8),
        ("maxChallenges", -1, "max_challenges", 5),
        ("timeoutMs", float("inf"), "timeout_ms", 600_000),
        ("enabled", "maybe", "enabled", True),
    ],
)
def test_a_bad_value_that_the_original_forgave_warns(configure, caplog, key, value, field, used):
    configure(**{key: value})
    assert getattr(Reviewer(scoring(90)).settings, field) == used
    assert f"{key} must be" in caplog.text


@pytest.mark.parametrize(
    ("key", "value", "field", "meant"),
    [
        *(("threshold", value, "threshold", 85) for value in ("85", " 85 ", "85.0", "８５", 85.0)),
        ("maxChallenges", "0", "max_challenges", 0),
        ("timeoutMs", "30000", "timeout_ms", 30_000),
        ("maxInputChars", "8000", "max_input_chars", 8_000),
        *(("enabled", value, "enabled", False) for value in ("false", "False", "no", "OFF", 0)),
        ("max_challenges", 2, "max_challenges", 2),
        ("Threshold", 85, "threshold", 85),
        ("history", "false", "history", False),
        ("toolEvidence", "true", "tool_evidence", True),
        ("onError", "Raise ", "on_error", "raise"),
    ],
)
def test_a_value_in_quotes_or_capitals_means_the_same(configure, caplog, key, value, field, meant):
    configure(**{key: value})
    assert (getattr(Reviewer(scoring(90)).settings, field), caplog.text) == (meant, "")


def test_a_providers_switch_in_quotes_means_the_same(configure):
    configure(providers={"ollama": {"structured": "false", "protocol": "Anthropic"}})
    provider = Reviewer(scoring(90)).settings.providers["ollama"]
    assert (provider.structured, provider.protocol) == (False, "anthropic")


@pytest.mark.parametrize("key", ["baseURL", "base_url"])
def test_a_gateways_url_in_another_spelling_is_not_passed_over(configure, key):
    configure(providers={"openai": {key: "https://gateway.test/v1"}})
    assert Reviewer(scoring(90)).settings.providers["openai"].base_url == "https://gateway.test/v1"


def test_an_unknown_key_warns_with_the_nearest(configure, caplog):
    configure(treshold=90, reviewProvider="", reviewModel=None)
    assert Reviewer(scoring(90)).settings.threshold == 80
    assert "did you mean 'threshold'?" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"reviewProvider": "openai"}', "reviewModel is missing"),
        ('{"reviewModel": "m", "reviewProvider": " "}', "reviewProvider is missing"),
        ('{"reviewProvider": "opnai", "reviewModel": "m"}', "did you mean 'openai'"),
        ('{"keep": "first"}', '"last" or "best"'),
        ('{"providers": {"mine": {}}}', "providers.mine.*baseUrl"),
        ('{\n"threshold": 90,\n}', "line [23].*trailing comma"),
        ("[]", "one JSON object"),
    ],
)
def test_a_file_that_is_broken_at_the_start_is_an_error(settings_file, text, words):
    settings_file.write_text(text)
    with pytest.raises(SettingsError, match=words):
        Reviewer()


def test_edits_apply_at_once_and_broken_ones_keep_the_last_good(make, settings_file, caplog):
    reviewer = make(scoring(85))
    assert reviewer.review(turn()).decision == "pass"
    settings_file.write_text('{"threshold": 90}')
    assert reviewer.review(turn()).decision == "steer"
    for broken in ("{", "", '{"reviewModel": "m"}'):
        settings_file.write_text(broken)
        assert [reviewer.review(turn()).threshold for _ in range(2)] == [90, 90]
    # A file that has only just been emptied is being saved, and is worth no warning.
    assert [caplog.text.count(cause) for cause in ("is not JSON", "is missing")] == [1, 1]
    settings_file.unlink()
    assert reviewer.review(turn()).threshold == 80


def test_arguments_override_the_file_and_are_strict(configure):
    configure(threshold=90, keep="best")
    settings = Reviewer(scoring(90), threshold=70, keep=None).settings
    assert (settings.threshold, settings.keep) == (70, "best")
    with pytest.raises(SettingsError, match="max_challenges must be a whole number from 0 to 8"):
        Reviewer(scoring(90), max_challenges=9)
    with pytest.raises(SettingsError, match="both"):
        Reviewer(review_model="m")
    with pytest.raises(TypeError, match="did you mean 'max_challenges'"):
        Reviewer(scoring(90), maxChallenges=1)


def test_the_variable_moves_the_file(tmp_path, monkeypatch):
    (tmp_path / "other.json").write_text('{"threshold": 55}')
    monkeypatch.setenv("REVIEWER_CONFIG_PATH", str(tmp_path / "other.json"))
    assert Reviewer(scoring(90)).settings.threshold == 55


def test_the_files_model_is_switched_live_and_outranks_the_hosts(make, configure, serve):
    server = serve(lambda exchange: exchange.reply(chat_reply(verdict(88))))
    providers = {"ollama": {"baseUrl": f"{server.url}/v1"}}
    reviewer = make(require_scorer=False)
    for model in ("small", "large"):
        configure(providers=providers, reviewProvider="ollama", reviewModel=model)
        assert reviewer.review(turn(), fallback=scoring(1)).score == 88
        body = json.loads(server.requests[-1][2])
        assert (body["model"], body["response_format"]["type"]) == (model, "json_schema")


def test_history_binds_scores_to_messages_and_holds_no_text(make, home):
    reviewer = make(scoring(40, 90))
    session = uuid.uuid4()
    reviewer.review(turn("Secret draft", session_id=session, message_id="a"))
    reviewer.review(turn("Secret revision", session_id=session, message_id="b"))
    entries = [(e.session_id, e.message_id, e.score, e.attempt) for e in read_history()]
    assert entries == [(str(session), "b", 90, 2), (str(session), "a", 40, 1)]
    (file,) = (home / "answer-reviewer-history").iterdir()
    assert "Secret" not in file.read_text()
    assert file.stat().st_mode & 0o077 == 0


VERSION_1 = (
    '{"v":1,"at":"2026-01-01T00:00:00Z","sessionId":"s","turn":%d,"messageId":null,"attempt":1,'
    '"decision":"pass","score":90,"threshold":80,"reason":"好","error":null,"shortened":false,'
    '"usage":{"calls":1,"inputTokens":5,"outputTokens":null,"costUsd":null,"latencyMs":1.5,'
    '"complete":false}}\r\n'
)


def test_stored_rows_open_whole_across_days_and_torn_lines(home):
    folder = home / "answer-reviewer-history"
    folder.mkdir()
    for day, numbers in enumerate([range(1000), range(1000, 2000)], 1):
        rows = "".join(VERSION_1 % number for number in numbers) + '{"v":1,"at'
        (folder / f"2026-01-0{day}.jsonl").write_bytes(rows.encode("utf-8-sig"))
    assert [entry.turn for entry in read_history()] == list(reversed(range(2000)))


def test_a_history_that_cannot_be_written_logs_once_and_blocks_nothing(make, home, caplog):
    (home / "answer-reviewer-history").touch()
    reviewer = make(scoring(90))
    assert [reviewer.review(turn()).decision for _ in range(3)] == ["pass"] * 3
    assert caplog.text.count("not being recorded") == 1


def test_importing_loads_no_server_and_writes_nothing(home):
    code = (
        "import sys, threading, dsh_reviewer; assert threading.active_count() == 1; "
        "assert not {'starlette', 'uvicorn', 'httpx', 'click', 'dsh_judgment'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(home.iterdir()) == []
