"""The Python side of the harness's plugin, with the test in the plugin's place."""

import json
import re
import socket
import stat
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
from tests.relay import Relay, install, python_side
from tests.reviewer.scripted import Script, scoring, verdict


def row_of(patch):
    ((row,),) = (entry["insert"] for entry in yaml.safe_load(patch))
    return row


def connect(patch):
    return Relay(row_of(Path(patch).read_text())["config"]["address"])


def shim_of(reviewer):
    return connect(reviewer.patch)


def event(kind, **data):
    return {"type": kind, "data": data}


def user(text, source="user", **details):
    content = [{"type": "text", "text": text}]
    return event("user/message", role="user", content=content, source={"kind": source, **details})


def tool(name, arguments, output, failed=False):
    """A call and its result."""
    result = {"role": "tool", "toolCallId": name, "isError": failed}
    result["content"] = [{"type": "text", "text": output}]
    call = event("tool/call", callId=name, name=name, arguments=json.dumps(arguments))
    return call, event("tool/result", message=result)


def assistant(text, message_id="m", **data):
    content = [{"type": "reasoning", "text": "Musing."}, {"type": "text", "text": text}]
    message = {"id": message_id, "role": "assistant", "content": content}
    return event("assistant/message", message=message, **data)


START = event("turn/start", turn=1)
ASKED = (START, user("How fast is light?"))


def stop(*events):
    models = {"provider": "own", "model": "big", "providers": ["own", "second", "openai"]}
    return {"sessionId": "s", "turn": 1, "events": events or (*ASKED, assistant("Fast.")), **models}


def review(shim, *events):
    return shim.call("review", stop(*events))


RESULT = {
    "toolCallId": "c",
    "isError": True,
    "content": [{"type": "text", "text": "No such file."}],
}


@pytest.mark.parametrize(
    "result",
    [RESULT | {"role": "tool"}, {"role": "user", "content": [RESULT | {"type": "tool-result"}]}],
)
def test_the_scorer_sees_real_prompts_tools_and_the_latest_answer(result):
    script = Script(40)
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


def shown_after(*events):
    """What the scorer is shown when these follow a first turn."""
    script = Script(90)
    first = (*ASKED, *tool("read", {}, "Old notes."), assistant("Fast."))
    with HarnessReviewer(FunctionScorer(script, own_model=True)) as reviewer:
        review(shim_of(reviewer), *first, START, *events, assistant("Done."))
    return script.shown


CARD = {"questions": [{"id": "u", "question": "Which unit?"}, {"id": "x", "question": "More?"}]}
MILES = {"id": "u", "selected": ["Miles"], "custom": "rounded"}
CHOSEN = {"answers": [MILES, {"id": "x", "selected": []}]}
ANSWERED = 'In answer to "Which unit?": Miles; rounded'
TURNED_DOWN = "The user chose to keep planning; their feedback: shorter"


@pytest.mark.parametrize(
    ("events", "prompts"),
    [
        ([user("Write a README", "goal", round=1)], ["Write a README"]),
        ([user(f"Round {n}", "goal", round=n) for n in (1, 2, 3)], ["Round 3"]),
        ([user("Stand up.", "schedule")], ["Stand up."]),
        ([user("Stand up.", "plugin", plugin="schedule")], ["Stand up."]),
        ([user("/haiku"), user("Write one.", "skill-invocation")], ["/haiku\nWrite one."]),
        (tool("ask_user_question", CARD, json.dumps(CHOSEN)), [ANSWERED]),
        ([user(json.dumps(CARD | CHOSEN), "user-question-reply")], [ANSWERED]),
        (tool("exit_plan_mode", {}, TURNED_DOWN, failed=True), [TURNED_DOWN]),
        (tool("exit_plan_mode", {}, "Only available in plan mode", failed=True), []),
        (tool("ask_user_question", CARD, "Cancelled", failed=True), []),
        (tool("ask_user_question", CARD, '{"pending": true}'), []),
        (tool("read", CARD, json.dumps(CHOSEN)), []),
        ([user("It is noon.", "plugin", plugin="time"), user("All", "skill-catalog")], []),
    ],
)
def test_the_scorer_sees_what_was_asked_by_any_route_and_nothing_else(events, prompts):
    shown = re.findall(r"<prompt>\n(.*?)\n</prompt>", shown_after(*events), re.DOTALL)
    assert shown == ["How fast is light?", *prompts]


def test_a_task_keeps_its_work_across_interruptions_and_rounds():
    shown = shown_after(
        user("Round 1", "goal", round=1),
        *tool("write", {}, "Written."),
        user("Use miles."),
        *tool("ask_user_question", CARD, json.dumps(CHOSEN)),
        START,
        user("Round 2", "goal", round=2),
    )
    assert ("Written." in shown, "Old notes." in shown) == (True, False)


@pytest.mark.parametrize(
    ("failure", "calls", "cause"),
    [
        ({"code": "RATE_LIMIT", "status": 429}, 3, "HTTP 429 from big (rate-limited)"),
        ({"code": "SERVER", "message": "500 Secret"}, 3, "HTTP 500 from big (unavailable)"),
        ({"code": "TRANSPORT"}, 3, "an error from big (unavailable)"),
        ({"code": "QUOTA", "status": 429}, 1, "HTTP 429 from big (payment-required)"),
        ({"code": "AUTH", "status": 401}, 1, "HTTP 401 from big (unauthorized)"),
        ({"code": "CONTENT_FILTER"}, 1, "an error from big (safety)"),
    ],
)
def test_a_failure_that_may_pass_is_retried_and_named(failure, calls, cause):
    failure = {"message": "Secret", "providerRetryAfterMs": 0, **failure}
    with HarnessReviewer() as reviewer, shim_of(reviewer).open("review", stop()) as exchange:
        while exchange.receive()["type"] == "complete":
            exchange.send({"finish": "error", "failure": failure})
    (entry,) = read_history()
    assert (entry.usage.calls, entry.reason.partition(";")[0]) == (calls, cause)
    assert "Secret" not in entry.reason


@pytest.mark.parametrize(("provider", "effort"), [("own", "off"), ("second", None)])
def test_only_the_conversations_own_model_is_given_its_effort(provider, effort):
    with HarnessReviewer(review_provider=provider, review_model="big") as reviewer:
        order = shim_of(reviewer).call("review", stop() | {"reasoningEffort": "off"})
    assert order.get("reasoningEffort") == effort


USAGE = {"inputTokens": 7, "cacheReadTokens": 3, "outputTokens": 2}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"text": verdict(90), "usage": USAGE, "finish": "stop"}, ("pass", 10)),
        ({"text": verdict(90), "finish": "content-filter"}, ("unscored", None)),
        ({"failure": {"message": "No key."}, "finish": "error"}, ("unscored", None)),
    ],
)
def test_the_agents_own_model_is_borrowed(answer, expected):
    with HarnessReviewer() as reviewer, shim_of(reviewer).open("review", stop()) as exchange:
        order = exchange.receive()
        assert (order["provider"], order["model"], order["maxTokens"]) == ("own", "big", 512)
        assert "Fast." in order["prompt"]
        exchange.send(answer)
        assert exchange.receive() == {"type": "decided", "feedback": None}
    assert [(entry.decision, entry.usage.input_tokens) for entry in read_history()] == [expected]


@pytest.mark.parametrize(
    ("provider", "model", "sees_tools"),
    [("second", "small", False), ("openai", "small", False), ("own", "big", True)],
)
def test_the_review_model_may_be_one_of_the_harnesss(provider, model, sees_tools):
    call = event("tool/call", callId="c", name="read", arguments="{}")
    result = event("tool/result", message=RESULT | {"role": "tool"})
    with HarnessReviewer(review_provider=provider, review_model=model) as reviewer:
        order = review(shim_of(reviewer), *ASKED, call, result, assistant("Fast."))
    assert (order["type"], order["provider"], order["model"]) == ("complete", provider, model)
    assert ("No such file." in order["prompt"]) == sees_tools


def test_a_provider_in_the_file_wins_over_the_harnesss_and_an_unknown_one_is_named(home, model):
    scripted = model([], [40])
    settings = {"providers": {"second": {"baseUrl": scripted.url}}}
    (home / "answer-reviewer.json").write_text(json.dumps(settings))
    with HarnessReviewer(review_provider="second", review_model="m") as reviewer:
        assert review(shim_of(reviewer))["feedback"]
    with HarnessReviewer(review_provider="third", review_model="m") as reviewer:
        assert review(shim_of(reviewer)) == {"type": "decided", "feedback": None}
    assert "'third'" in next(read_history()).reason


def test_an_outage_fails_the_turn_only_when_asked_to():
    for on_error, order in (("warn", "decided"), ("raise", "failed")):
        with HarnessReviewer(scoring(OSError()), on_error=on_error) as reviewer:
            assert review(shim_of(reviewer))["type"] == order


def test_hanging_up_cancels_the_review():
    slow = EndlessScorer()
    with HarnessReviewer(FunctionScorer(slow.score)) as reviewer:
        with shim_of(reviewer).open("review", stop()):
            assert slow.started.wait(60)
        assert slow.cancelled.wait(60)
    assert [entry.error for entry in read_history()] == ["cancelled"]


def test_a_background_review_borrows_the_model_after_its_turn():
    with (
        HarnessReviewer(background=True) as reviewer,
        shim_of(reviewer).open("review", stop()) as exchange,
    ):
        assert {exchange.receive()["type"] for _ in range(2)} == {"queued", "complete"}
        exchange.send({"text": verdict(40), "finish": "stop"})
        assert exchange.receive() == {"type": "decided", "feedback": None}
    assert [(entry.decision, entry.score) for entry in read_history()] == [("capped", 40)]


def test_a_background_review_does_not_wait_for_a_harness_that_has_gone():
    with (
        HarnessReviewer(background=True, timeout_ms=600_000) as reviewer,
        shim_of(reviewer).open("review", stop()) as exchange,
    ):
        assert {exchange.receive()["type"] for _ in range(2)} == {"queued", "complete"}
    assert [(entry.decision, entry.error) for entry in read_history()] == [("unscored", "dropped")]


def test_the_patch_row_sets_the_pace(home):
    with python_side(install(main, home), row={"sample": 0, "maxPending": 5}) as relay:
        assert review(relay) == {"type": "decided", "feedback": None}
    assert not list(read_history())


def test_only_this_launchs_token_is_admitted():
    script = Script(90)
    with HarnessReviewer(FunctionScorer(script)) as reviewer, HarnessReviewer() as other:
        shim, patch = shim_of(reviewer), Path(reviewer.patch)
        for token in ("", shim_of(other).address["token"]):
            with pytest.raises(ConnectionError):
                review(Relay(shim.address | {"token": token}))
        assert stat.S_IMODE(patch.stat().st_mode) == 0o600
    assert not script.calls
    assert not patch.exists()


def test_events_of_another_shape_are_refused():
    with HarnessReviewer() as reviewer:
        assert "cannot be read" in review(shim_of(reviewer), event("user/message"))["fault"]


class Harness:
    def __init__(self, loads):
        self.client = SimpleNamespace(config=SimpleNamespace(patches=("mine.yml",)))
        self.loads, self.closed = loads, False

    def start(self):
        if self.loads:
            connect(self.client.config.patches[0]).call("loaded", {})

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
    with python_side(row["config"]["command"]) as shim:
        assert review(shim, *ASKED)["type"] == "decided"


def scored(relay, score, *events):
    with relay.open("review", stop(*events)) as exchange:
        exchange.receive()
        exchange.send({"text": verdict(score), "finish": "stop"})
        return exchange.receive()


def test_the_plugin_records_the_last_draft_as_delivered(home):
    events = [*ASKED]
    with python_side(install(main, home), row={"maxChallenges": 2}) as relay:
        for score in (78, 30, 10):
            events.append(assistant(f"Worth {score}."))
            scored(relay, score, *events)
            events.append(user("Revise it.", "dsh-reviewer"))
    last = next(read_history())
    assert (last.decision, last.answer_attempt, last.answer_score) == ("capped", 3, 10)
    report = json.loads(CliRunner().invoke(main, ["report", "--json"]).stdout)
    assert report["total"]["meanGain"] == -68


@pytest.mark.parametrize(("revision", "delivered"), [([], (1, 60)), ([assistant("Ha")], (2, None))])
def test_a_revision_that_ends_before_its_first_word_is_not_delivered(home, revision, delivered):
    first = (*ASKED, assistant("Fast."))
    with python_side(install(main, home)) as relay:
        scored(relay, 60, *first)
        unfinished = stop(*first, user("Revise it.", "dsh-reviewer"), *revision)
        relay.call("review", unfinished | {"hasEnded": True})
    last = next(read_history())
    assert (last.decision, last.answer_attempt, last.answer_score) == ("skipped", *delivered)


DELEGATED = tool("subagent", {}, "started subagent a1")
SETTLED = (START, user("It is done.", "subagent-settled", senderSessionId="a1"))


@pytest.mark.parametrize(
    ("events", "decisions"),
    [
        (DELEGATED, []),
        (tool("send_message", {}, "message delivered to agent a1"), []),
        (tool("send_message", {}, "message queued as the next turn for subagent a1"), []),
        ((*DELEGATED, *tool("subagent", {}, "started subagent a2"), *SETTLED), []),
        ((*DELEGATED, *SETTLED), ["steer"]),
        ((*DELEGATED, START, user("Never mind. What is the time?")), ["steer"]),
        (tool("subagent", {}, "Light is fast."), ["steer"]),
        (tool("read", {}, "started subagent a1"), ["steer"]),
        ((user("Revise it.", "dsh-reviewer"), *DELEGATED), ["skipped"]),
    ],
)
def test_a_reply_is_left_alone_while_its_subagent_works(events, decisions):
    with HarnessReviewer(scoring(20)) as reviewer:
        order = review(shim_of(reviewer), *ASKED, *events, assistant("I will report back."))
    assert bool(order["feedback"]) == (decisions == ["steer"])
    assert [entry.decision for entry in read_history()] == decisions


def test_the_patch_row_cannot_name_a_check(home):
    with python_side(install(main, home), row={"checks": ["os:abort"]}) as relay:
        assert "the patch row: unknown key 'checks'" in relay.process.stderr.readline()
        assert scored(relay, 90) == {"type": "decided", "feedback": None}


def test_a_check_sees_the_working_folder_and_which_tools_only_read():
    seen = []

    def is_polite(turn):
        seen.append((turn.cwd, [result.read_only for result in turn.tool_results]))
        return None if "please" in turn.reply else "Say please."

    worked = (*ASKED, *tool("grep", {}, "Found."), *tool("bash", {}, "Done."))
    with HarnessReviewer(checks=[is_polite]) as reviewer:
        first, second = (
            shim_of(reviewer).call("review", stop(*worked, assistant(text)) | {"cwd": "/project"})
            for text in ("Go.", "Go, please.")
        )
    assert "Say please." in first["feedback"]
    assert second == {"type": "decided", "feedback": None}
    assert seen == [("/project", [True, False])] * 2


def test_a_command_with_a_failing_status_is_marked():
    seen = []
    worked = (*tool("bash", {}, "FAILED\n[exit code: 10]"), *tool("grep", {}, "[exit code: 1]"))
    with HarnessReviewer(checks=[lambda turn: seen.extend(turn.tool_results)]) as reviewer:
        shim_of(reviewer).call("review", stop(*ASKED, *worked, assistant("Done.")))
    assert [result.failed for result in seen] == [True, False]


def test_the_patch_row_applies_until_the_page_saves_over_it(home):
    with python_side(install(main, home), row={"threshold": 95, "max_challenges": 0}) as relay:
        assert relay.visit("/api/config").json()["config"]["threshold"] == 95
        scored(relay, 90)
        assert relay.visit("/api/config", "POST", {"threshold": 60}).status_code == 200
        scored(relay, 90)
        (entry,) = relay.visit("/reviews?messageId=m").json()["entries"]
    assert entry["threshold"] == 60
    assert [each.decision for each in read_history()] == ["pass", "capped"]


def test_a_slip_in_the_patch_row_is_not_blamed_on_the_file(home):
    with python_side(install(main, home), row={"treshold": 95}) as relay:
        assert "the patch row: unknown key 'treshold'" in relay.process.stderr.readline()


def test_a_bad_patch_row_is_named(home):
    with (
        pytest.raises(ChildProcessError, match="patch row: keep must be"),
        python_side(install(main, home), row={"keep": "worst"}),
    ):
        pass


@pytest.mark.parametrize("logged_in", [False, True])
def test_choosing_the_review_model_needs_the_token_inside_the_harness_too(home, logged_in):
    row = {"reviewProvider": "second", "reviewModel": "small"}
    details = {"providers": ["second"], "loggedIn": logged_in}
    with python_side(install(main, home), row=row) as relay:
        change = ("/api/config", "POST", {"reviewModel": "dear"})
        assert relay.visit(*change, **details).status_code == 401
        token = {"authorization": f"Bearer {relay.token()}"}
        saved = relay.visit(*change, headers=token, **details).json()
    assert saved["overrides"] == row | {"reviewModel": "dear"}
    assert "second" in saved["providers"]


def test_without_a_login_only_the_harnesss_own_page_on_this_machine_is_answered():
    with HarnessReviewer() as reviewer:
        visit = shim_of(reviewer).visit
        for foreign in (
            {"headers": {"host": "rebound.example:3080"}},
            {"headers": {"origin": "http://site.example"}},
            {"headers": {"sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}},
            {"peer": "192.0.2.7"},
        ):
            assert visit("/reviews", **foreign).status_code == 403
            assert visit("/reviews", **foreign, loggedIn=True).status_code == 200
        page = visit("/", headers={"origin": "http://127.0.0.1:3080"}, peer="::ffff:127.0.0.1")
    assert "frame-ancestors 'self'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(("usage", "tokens"), [(USAGE, 20), (None, 10), ({"inputTokens": "7"}, 10)])
def test_a_rewrite_is_billed_for_the_calls_since_the_steer(usage, tokens):
    drafts = [assistant(text, usage=USAGE) for text in ("Fast.", "Let me see.")]
    steer = user("Revise it.", source="dsh-reviewer")
    with HarnessReviewer(scoring(90)) as reviewer:
        shim = shim_of(reviewer)
        review(shim, *ASKED, drafts[0], steer, drafts[1], assistant("Very fast.", usage=usage))
    (entry,) = read_history()
    assert (entry.rewrite.calls, entry.rewrite.input_tokens) == (2, tokens)
    assert entry.rewrite.complete == (usage is USAGE)
