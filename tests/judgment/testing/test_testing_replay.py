import json
import re

import pytest

from dsh_judgment import AsyncClient, Client, JudgmentError
from dsh_judgment.testing import (
    Abstains,
    AsyncRecorder,
    AsyncReplayer,
    Fails,
    FakeJudge,
    FakeServer,
    RawReply,
    Recorder,
    Replayer,
    ScriptError,
)
from tests.judgment.conftest import Blocking
from tests.judgment.samples import KEY, QUESTIONS, TICKET, Team

ANSWERS = {"urgent": 0.9, "team": Team.IT, "mood": [0.2, 0.5, 0.3]}
ASYNC = {Recorder: AsyncRecorder, Replayer: AsyncReplayer}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "triage.jsonl"


@pytest.fixture
def around(mode, path):
    opened = []

    def wrap(kind, config):
        sync = mode == "sync"
        opened.append(
            kind(Client(config), path) if sync else Blocking(ASYNC[kind](AsyncClient(config), path))
        )
        return opened[-1]

    yield wrap
    for judge in opened:
        judge.close()


def outcome(judge):
    try:
        return judge.ask(TICKET, QUESTIONS)
    except JudgmentError as error:
        return re.sub("“.*”", "[not kept]", str(error)), *(
            getattr(error, field) for field in JudgmentError.__annotations__
        )


def record(path, *steps, state=TICKET):
    with Recorder(FakeJudge(*steps), path) as judge:
        for _ in steps:
            judge.ask(state, QUESTIONS)


def urgency(path, state=TICKET):
    return Replayer(FakeJudge(), path).ask(state, QUESTIONS).answers["urgent"].probability


def test_results_errors_and_probes_replay_without_server_or_key(around, path, monkeypatch):
    steps = [
        Fails("rate-limited", retry_after_ms=20),
        RawReply({"error": f"{KEY} may not judge {TICKET}"}, status=403),
        ANSWERS | {"mood": [0.2, 0.2, 0.2]},
        ANSWERS | {"urgent": Abstains()},
    ]
    monkeypatch.setenv("FAKE_API_KEY", KEY)
    with FakeServer(*steps, api_key=KEY) as server:
        config = server.config("openai-decisions", credentialRef="FAKE_API_KEY")
        recorder = around(Recorder, config)
        live, health = [outcome(recorder) for _ in steps], recorder.health()
    monkeypatch.delenv("FAKE_API_KEY")
    # Running the recorder without a key must not spoil what it has recorded.
    assert outcome(around(Recorder, config))[1] == "not-configured"

    replayer = around(Replayer, config)
    assert [outcome(replayer) for _ in range(5)] == [*live, live[-1]]
    assert outcome(replayer).answer(QUESTIONS["team"]).option_id is Team.IT
    assert replayer.health() == health
    for secret in (KEY, TICKET, QUESTIONS["team"]["prompt"]):
        assert secret not in path.read_text()


def test_a_changed_request_is_not_answered(path):
    record(path, ANSWERS)
    inner = FakeJudge()
    with pytest.raises(ScriptError, match="record it again"):
        Replayer(inner, path).ask("Another ticket", QUESTIONS)
    with pytest.raises(ScriptError, match="record it again"):
        Replayer(FakeJudge(model="newer"), path).ask(TICKET, QUESTIONS)
    with pytest.raises(ScriptError, match="no probe"):
        Replayer(inner, path).health()
    assert not inner.asks


def test_a_new_take_supersedes_only_its_own_requests(path):
    record(path, ANSWERS, ANSWERS)
    record(path, ANSWERS | {"urgent": 0.3}, state="other")
    record(path, ANSWERS | {"urgent": 0.1})
    assert (urgency(path), urgency(path, "other")) == (0.1, 0.3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recording_survives_an_editor(path, encoding):
    record(path, ANSWERS)
    path.write_bytes(f"\r\n{path.read_text().strip()}\r\n\r\n".encode(encoding))
    assert urgency(path) == 0.9


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"v":1', '"v":2', "line 1"),
        ("}\n", "", "line 1"),
        ('"probability":0.9', '"probability":9', "probability-range"),
    ],
)
def test_a_damaged_recording_is_named(path, old, new, message):
    record(path, ANSWERS)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ScriptError, match=message):
        urgency(path)


def test_a_bad_path_fails_before_any_call(path, tmp_path):
    with pytest.raises(ScriptError, match="make it with a Recorder"):
        Replayer(FakeJudge(), path)
    with pytest.raises(IsADirectoryError):
        Recorder(FakeJudge(), tmp_path)


def test_format_one_keeps_opening(tmp_path):
    questions, path = {"urgent": QUESTIONS["urgent"]}, tmp_path / "old.jsonl"
    fingerprint = FakeJudge().fingerprint(TICKET, questions)
    result = {
        "answers": {"urgent": {"kind": "noul", "probability": 0.25, "confidence": None}},
        "source": "live",
        "fingerprint": fingerprint,
        "usage": {"inputTokens": 9, "outputTokens": 0, "latencyMs": 1.5, "costUsd": None},
        "provider": "system-one",
        "connection": "main",
        "model": "jev-1.13.0",
        "requestId": "req_1",
    }
    path.write_text(json.dumps({"v": 1, "take": "a", "fingerprint": fingerprint, "result": result}))
    replayed = Replayer(FakeJudge(), path).ask(TICKET, questions)
    assert (replayed.answers["urgent"].probability, replayed.usage.input_tokens) == (0.25, 9)


def test_a_spent_quota_does_not_replace_what_was_recorded(around):
    with FakeServer(ANSWERS) as server:
        config = server.config(quota={"callsPerHour": 2})
        for _ in range(2):
            recorder = around(Recorder, config)
            outcome(recorder)
            health = recorder.health()
    assert health.error.code == "quota-exceeded"
    replayer = around(Replayer, config)
    assert replayer.ask(TICKET, QUESTIONS).answers["urgent"].probability == 0.9
    assert replayer.health().ok
