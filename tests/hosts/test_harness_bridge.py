"""The Python side of the harness's plugin, with the test in the plugin's place."""

import json
import socket
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from click.testing import CliRunner

from dsh_reviewer import FunctionScorer, SettingsError, is_feedback, read_history
from dsh_reviewer._cli import main
from dsh_reviewer.dsh import HarnessReviewer, ShimError
from tests.hosts.model import EndlessScorer
from tests.reviewer.scripted import Script, scoring, verdict


def row_of(patch):
    ((row,),) = (entry["insert"] for entry in yaml.safe_load(patch))
    return row


def connect(config):
    headers = {"authorization": f"Bearer {config['token']}"}
    return httpx.Client(base_url=config["url"], headers=headers, timeout=60, verify=False)


def shim_of(reviewer):
    return connect(row_of(Path(reviewer.patch).read_text())["config"])


def event(kind, **data):
    return {"type": kind, "data": data}


def user(text, source="user"):
    content = [{"type": "text", "text": text}]
    return event("user/message", role="user", content=content, source={"kind": source})


def assistant(text, message_id="m", **data):
    content = [{"type": "reasoning", "text": "Musing."}, {"type": "text", "text": text}]
    message = {"id": message_id, "role": "assistant", "content": content}
    return event("assistant/message", message=message, **data)


START = event("turn/start", turn=1)
ASKED = (START, user("How fast is light?"))


def stop(*events):
    return {"sessionId": "s", "turn": 1, "events": events or (*ASKED, assistant("Fast."))}


def review(shim, *events):
    return shim.post("/review", json=stop(*events)).raise_for_status().json()


def test_the_scorer_sees_real_prompts_tools_and_the_latest_answer():
    script = Script(40)
    result = {"role": "tool", "toolCallId": "c", "isError": True}
    result["content"] = [{"type": "text", "text": "No such file."}]
    with HarnessReviewer(FunctionScorer(script, own_model=True)) as reviewer:
        order = review(
            shim_of(reviewer),
            user("An earlier question."),
            user("Feedback from an earlier turn.", "dsh-reviewer"),
            *ASKED,
            user("Project notes.", "agent-instructions"),
            assistant("First draft."),
            user("Feedback.", "dsh-reviewer"),
            event("tool/call", callId="c", name="read", arguments='{"path": "c.txt"}'),
            event("tool/result", message=result),
            assistant("Second draft.", "m2"),
        )
    assert is_feedback(order["feedback"])
    assert script.shown.count("<prompt>") == 2
    assert 'read({"path": "c.txt"}) failed:\nNo such file.' in script.shown
    assert "<reply>\nSecond draft.\n</reply>" in script.shown
    assert not any(text in script.shown for text in ("notes", "First", "Feedback", "Musing"))
    assert [(e.session_id, e.message_id, e.attempt) for e in read_history()] == [("s", "m2", 2)]


@pytest.mark.parametrize(
    "ending",
    [
        [assistant("Fa", finish="max-tokens")],
        [assistant("Fa", interrupted=True)],
        [assistant("An earlier turn's answer."), START],
    ],
)
def test_a_turn_with_no_whole_answer_is_skipped(ending):
    with HarnessReviewer(scoring(40)) as reviewer:
        assert review(shim_of(reviewer), *ASKED, *ending) == {"type": "decided", "feedback": None}
    assert [entry.decision for entry in read_history()] == ["skipped"]


USAGE = {"inputTokens": 7, "cacheReadTokens": 3, "outputTokens": 2}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"text": verdict(90), "usage": USAGE, "finish": "stop"}, ("pass", 10)),
        ({"text": verdict(90), "finish": "content-filter"}, ("unscored", None)),
        ({"error": "No key.", "finish": "error"}, ("unscored", None)),
    ],
)
def test_the_agents_own_model_is_borrowed(answer, expected):
    with HarnessReviewer() as reviewer:
        shim = shim_of(reviewer)
        with shim.stream("POST", "/review", json=stop()) as response:
            orders = map(json.loads, response.iter_lines())
            order = next(orders)
            assert (order["type"], order["maxTokens"]) == ("complete", 512)
            assert "Fast." in order["prompt"]
            shim.post("/completion", json={"id": order["id"], **answer}).raise_for_status()
            assert list(orders) == [{"type": "decided", "feedback": None}]
    assert [(entry.decision, entry.usage.input_tokens) for entry in read_history()] == [expected]


def test_an_outage_fails_the_turn_only_when_asked_to():
    for on_error, order in (("warn", "decided"), ("raise", "failed")):
        with HarnessReviewer(scoring(OSError()), on_error=on_error) as reviewer:
            assert review(shim_of(reviewer))["type"] == order


def test_hanging_up_cancels_the_review():
    slow = EndlessScorer()
    with HarnessReviewer(FunctionScorer(slow.score)) as reviewer:
        with shim_of(reviewer).stream("POST", "/review", json=stop()):
            assert slow.started.wait(60)
        assert slow.cancelled.wait(60)
    assert not list(read_history())


def test_only_this_launchs_token_is_admitted():
    script = Script(90)
    with HarnessReviewer(FunctionScorer(script)) as reviewer, HarnessReviewer() as other:
        shim, patch = shim_of(reviewer), Path(reviewer.patch)
        for token in ("", shim_of(other).headers["authorization"]):
            response = shim.post("/review", json=stop(), headers={"authorization": token})
            assert response.status_code == 401
        assert stat.S_IMODE(patch.stat().st_mode) == 0o600
    assert not script.calls
    assert not patch.exists()


def test_events_of_another_shape_are_refused():
    with HarnessReviewer() as reviewer:
        response = shim_of(reviewer).post("/review", json=stop(event("user/message")))
    assert (response.status_code, "cannot be read" in response.text) == (400, True)


class Harness:
    def __init__(self, loads):
        self.client = SimpleNamespace(config=SimpleNamespace(patches=("mine.yml",)))
        self.loads, self.closed = loads, False

    def start(self):
        if self.loads:
            connect(row_of(Path(self.client.config.patches[0]).read_text())["config"]).post(
                "/loaded", json={}
            )

    def close(self):
        self.closed = True


def test_each_harness_must_announce_its_shim():
    good, bad = Harness(loads=True), Harness(loads=False)
    with HarnessReviewer() as reviewer:
        assert reviewer.start(good).client.config.patches == (reviewer.patch, "mine.yml")
        with pytest.raises(ShimError, match=r"shim\.mjs"):
            reviewer.start(bad, timeout_s=0.01)
    assert (good.closed, bad.closed) == (False, True)


def test_the_api_is_served_unless_it_is_switched_off(monkeypatch, tmp_path):
    monkeypatch.setenv("REVIEWER_HTTP_PORT", "0")
    with HarnessReviewer() as reviewer:
        assert reviewer.page_url is None
    monkeypatch.delenv("REVIEWER_HTTP")
    with HarnessReviewer(scoring(85), home=tmp_path) as reviewer:
        page = httpx.Client(base_url=reviewer.page_url.partition("/#")[0], timeout=60)
        page.post("/api/config", json={"threshold": 90}).raise_for_status()
        assert review(shim_of(reviewer))["feedback"]
        assert page.get("/api/reviews?messageId=m").json()["entries"][0]["score"] == 85
    assert (tmp_path / "answer-reviewer.json").exists()


def test_a_taken_port_costs_only_the_page(monkeypatch, caplog):
    monkeypatch.delenv("REVIEWER_HTTP")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("REVIEWER_HTTP_PORT", str(taken.getsockname()[1]))
        with HarnessReviewer(scoring(40)) as reviewer:
            assert reviewer.page_url is None
            assert review(shim_of(reviewer))["feedback"]
    assert "already in use" in caplog.text
    monkeypatch.setenv("REVIEWER_HTTP_PORT", "http")
    with pytest.raises(SettingsError, match="REVIEWER_HTTP_PORT"):
        HarnessReviewer()


def test_the_profiles_patch_starts_a_reviewer_that_ends_with_its_input():
    row = row_of(CliRunner().invoke(main, ["dsh", "patch"]).stdout)
    assert "export async function apply" in Path(row["name"]).read_text()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(row["config"]["command"], **pipes) as process:
        shim = connect(json.loads(process.stdout.readline()))
        assert review(shim, *ASKED)["type"] == "decided"
    assert process.returncode == 0
