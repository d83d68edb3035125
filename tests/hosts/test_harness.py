"""The real DeepSeek Harness, offline, against a scripted model on loopback."""

import json
import runpy
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from dsh_judgment.testing import FakeServer
from dsh_reviewer import FunctionScorer, command, is_feedback, read_history
from dsh_reviewer.dsh import HarnessReviewer, ShimError, profile_patch
from tests.hosts.model import DOWN, FINDING, HANG, Call, CutOff, EndlessScorer, lines
from tests.manual import ROOT, run_examples
from tests.policy.dialects import REFUSAL

pytestmark = pytest.mark.harness

QUESTION = "How fast is light?"
WEAK, GOOD = "Weak: quick.", "About 300,000 km a second. 光速\u2028✓"
# Telemetry, all that reaches the network, and the titles, which would take a scripted answer.
SWITCHED_OFF = (
    "session-telemetry-otel",
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "deepseek-account",
    "llm-deepseek-account",
    "web-search-deepseek",
    "web-deepseek-api",
    "web-fetch-http",
    "tool-web",
    "session-title-llm",
)


@pytest.fixture(autouse=True)
def offline(home, monkeypatch):
    """The home's own patch applies to every profile."""
    monkeypatch.setenv("HOME", str(home))
    rows = [{"id": row, "disabled": True} for row in SWITCHED_OFF]
    (home / "cordis.patch.yml").write_text(json.dumps(rows))


@pytest.fixture
def harness(tmp_path):
    """Makes harnesses that are not yet started, with patches given as text or as rows."""
    from deepseek_harness import DeepSeekHarness

    made = []

    def make(url, *patches, cwd=None):
        paths = [tmp_path / f"{len(made)}-{index}.yml" for index in range(len(patches))]
        for path, patch in zip(paths, patches, strict=True):
            path.write_text(patch if isinstance(patch, str) else json.dumps(patch))
        options = {"patches": tuple(map(str, paths)), "initialize_timeout_seconds": 90}
        made.append(DeepSeekHarness(base_url=url, api_key="unused", cwd=cwd, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def reviews():
    return []


@pytest.fixture
def reviewer(reviews):
    with HarnessReviewer(on_review=reviews.append) as started:
        yield started


def events(result, kind):
    return [event["data"] for event in result.events if event["type"] == kind]


def decisions(reviews):
    return [review.decision for review in reviews]


def configure(home, **settings):
    (home / "answer-reviewer.json").write_text(json.dumps(settings))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def proxy():
    processes = []

    def start(upstream):
        command = [sys.executable, "-c", "from dsh_policy._cli import main; main()", "proxy"]
        command += ["--upstream", upstream, "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen(command, **pipes))
        return processes[-1].stdout.readline().split()[1]

    yield start
    for process in processes:
        process.terminate()
        process.communicate()


def test_one_turn_with_the_reviewer_the_proxy_and_the_judge(
    harness, reviewer, model, proxy, home, monkeypatch
):
    check = Call("mcp__judgment__check", {"text": "c = 299792 km/s", "claim": "It gives a speed."})
    scripted = model([REFUSAL, check, WEAK, GOOD], [40, 90])
    Path("AGENTS.md").write_text("Injected project notes.")
    with FakeServer({"check": 0.875}) as judge:
        (home / "judge.json").write_text(json.dumps(judge.config()))
        server = {"serverName": "judgment", "transport": "stdio", "failOnStartupError": True}
        server |= {"command": sys.executable, "env": {"DSH_HOME": str(home)}}
        server["args"] = ["-m", "dsh_judgment", "mcp", "--config", str(home / "judge.json")]
        row = {"id": "judgment", "name": "@deepseek-ai/dsh-mcp-client", "config": server}
        agent = harness(proxy(scripted.url.removesuffix("/v1")), [{"insert": [row]}])
        result = reviewer.start(agent).run(QUESTION)
        assert len(judge.asks) == 1

    assert (result.final_response, result.finish_reason) == (GOOD, "completed")
    assert len(events(result, "turn/start")) == 1
    sources = [message["source"]["kind"] for message in events(result, "user/message")]
    assert (sources.count("user"), sources.count("dsh-reviewer")) == (1, 1)
    assert is_feedback(feedback := lines(scripted.asked[-1])[-1][1])
    assert FINDING in feedback

    assert scripted.asked[0] == scripted.asked[1]
    assert "can't help" not in json.dumps([result.events, scripted.asked, scripted.graded])

    assert "0.875" in json.dumps(events(result, "tool/result"))
    shown = scripted.shown()
    assert all(part in shown for part in ("mcp__judgment__check(", "0.875", QUESTION, GOOD))
    assert shown.count("<prompt>") == 1
    assert "Injected project notes" in json.dumps(scripted.asked[-1])
    assert not any(part in shown for part in ("Injected", WEAK, "Let me think"))

    _, first, second = (event["message"]["id"] for event in events(result, "assistant/message"))
    assert [(e.message_id, e.score) for e in read_history()] == [(second, 90), (first, 40)]
    last = next(read_history())
    assert (last.usage.input_tokens, last.model) == (11, scripted.asked[0]["model"])
    assert (last.rewrite.calls, last.rewrite.input_tokens, last.rewrite.output_tokens) == (1, 11, 7)
    assert scripted.graded[0]["model"] == scripted.asked[0]["model"]
    assert not scripted.graded[0].get("tools")
    assert '\\"score\\"' not in json.dumps(result.events)


def test_each_turn_has_its_own_cap(harness, reviewer, reviews, model, home):
    configure(home, maxChallenges=1)
    scripted = model(["One.", "Two.", "Three.", "Four."], [40])
    session = reviewer.start(harness(scripted.url)).start_session()
    assert [session.run(p).final_response for p in (QUESTION, "In miles?")] == ["Two.", "Four."]
    assert [(r.turn, r.decision) for r in reviews] == [
        (1, "steer"),
        (1, "capped"),
        (2, "steer"),
        (2, "capped"),
    ]
    assert scripted.shown().count("<prompt>") == 2


@pytest.mark.parametrize("revision", [WEAK, CutOff("Abo"), DOWN])
def test_the_draft_outlives_a_revision_that_is_no_better(harness, reviewer, model, home, revision):
    configure(home, maxChallenges=1)
    result = reviewer.start(harness(model([GOOD, revision], [79, 20]).url)).run(QUESTION)
    assert reviewer.answer(result) == GOOD
    wait_until(lambda: len(list(read_history())) == 2)
    assert (next(read_history()).answer_score, reviewer.answer(result)) == (79, GOOD)


def test_a_command_checks_the_agents_folder_unless_it_only_read(harness, model, tmp_path):
    (project := tmp_path / "project").mkdir()
    read = Call("read", {"file_path": "speed.txt"})

    def write(speed):
        return Call("write", {"file_path": "speed.txt", "content": speed})

    scripted = model([write("300"), "Saved.", write("299792"), "Saved.", read, GOOD])
    with HarnessReviewer(checks=[command("echo >> runs; grep 299792 speed.txt")]) as reviewer:
        session = reviewer.start(harness(scripted.url, cwd=str(project))).start_session()
        answers = [reviewer.answer(session.run(p)) for p in ("Save the speed.", QUESTION)]
    assert answers == ["Saved.", GOOD]
    assert decisions(read_history()) == ["skipped", "pass", "steer"]
    assert (project / "runs").read_text() == "\n" * 2
    assert not scripted.graded


def test_outages_and_cut_off_answers_end_the_turn(harness, reviewer, reviews, model, home):
    scripted = model([GOOD, GOOD, CutOff("About"), GOOD], [DOWN, HANG, DOWN])
    agent = reviewer.start(harness(scripted.url))
    results = [agent.run(QUESTION)]
    configure(home, timeoutMs=2000)
    results += [agent.run(QUESTION), agent.run(QUESTION)]
    assert [result.finish_reason for result in results] == ["completed", "completed", "max-tokens"]
    assert [(r.decision, r.error) for r in reviews] == [
        ("unscored", "model-error"),
        ("unscored", "timeout"),
        ("skipped", None),
    ]
    configure(home, onError="raise")
    failed = agent.run(QUESTION)
    assert failed.finish_reason == "error"
    assert "could not be scored" in json.dumps(events(failed, "turn/end"))


def test_a_scorer_that_thinks_past_its_limit_is_asked_again(harness, reviewer, reviews, model):
    scripted = model([GOOD], [CutOff("{"), 90])
    reviewer.start(harness(scripted.url)).run(QUESTION)
    assert decisions(reviews) == ["pass"]
    assert [request["max_tokens"] for request in scripted.graded] == [512, 4096]


def test_subagents_are_not_reviewed(harness, reviewer, reviews, model):
    def answer(request):
        said = json.dumps(request["messages"])
        if QUESTION not in said:
            return "The child's answer."
        task = {"description": "Look it up", "prompt": "Find the speed of light."}
        return GOOD if "tool_result" in said else Call("subagent", task)

    scripted = model([answer])
    result = reviewer.start(harness(scripted.url)).run(QUESTION)
    wait_until(lambda: "The child's answer." in json.dumps(scripted.asked))
    wait_until(lambda: reviews)  # The parent is reviewed only once its child has reported.
    assert {review.session_id for review in reviews} == {result.session_id}
    assert all(scripted.shown(n).count("<prompt>") == 1 for n in range(len(scripted.graded)))


def test_closing_the_harness_cancels_its_review(harness, model):
    slow = EndlessScorer()
    with HarnessReviewer(FunctionScorer(slow.score)) as reviewer:
        agent = reviewer.start(harness(model([WEAK]).url))
        agent.client.session_prompt("s", [{"type": "text", "text": QUESTION}])
        assert slow.started.wait(60)
        agent.close()
        assert slow.cancelled.wait(30)
    assert [entry.error for entry in read_history()] == ["cancelled"]


@pytest.mark.parametrize("in_profile", [False, True])
def test_its_own_model_scores_in_the_background(harness, model, in_profile):
    def slowly(_):
        time.sleep(0.3 if in_profile else 2.5)  # The SDK gives a closing harness one second.
        return 40

    url = model([WEAK], [slowly]).url
    with HarnessReviewer(background=True) as reviewer:
        if in_profile:
            agent = harness(
                url, profile_patch().replace('{"command"', '{"background": true, "command"')
            )
        else:
            agent = reviewer.start(harness(url))
        with agent:
            assert reviewer.answer(agent.run(QUESTION)) == WEAK
            assert in_profile or reviewer.queue.pending
    wait_until(lambda: list(read_history()))
    assert [(entry.decision, entry.score) for entry in read_history()] == [("capped", 40)]


def test_a_shim_that_did_not_load_is_an_error(harness, reviewer, model):
    agent = harness(model([GOOD]).url, [{"id": "dsh-reviewer", "disabled": True}])
    with pytest.raises(ShimError, match="nothing would be reviewed"):
        reviewer.start(agent, timeout_s=0.5)


def warnings_of(agent):
    wait_until(lambda: any("ends unreviewed" in line for line in agent.client._stderr_lines))
    return "\n".join(agent.client._stderr_lines)


def test_a_reviewer_that_has_gone_costs_only_the_review(harness, reviewer, model):
    agent = reviewer.start(harness(model([GOOD]).url))
    reviewer.close()
    result = agent.run(QUESTION)
    assert (result.finish_reason, result.final_response) == ("completed", GOOD)
    assert "cannot be reached" in warnings_of(agent)


def test_a_harness_can_be_started_again_under_a_new_reviewer(harness, reviews, model):
    agent = harness(model([GOOD]).url)
    for _ in range(2):
        with HarnessReviewer(on_review=reviews.append) as reviewer, reviewer.start(agent):
            agent.run(QUESTION)
    assert decisions(reviews) == ["pass", "pass"]


def test_a_profile_starts_and_stops_a_reviewer_of_its_own(harness, model, home, monkeypatch):
    monkeypatch.setenv("REVIEWER_HTTP", "1")
    monkeypatch.setenv("REVIEWER_HTTP_PORT", "0")
    Path("click.py").write_text("raise SystemExit('imported from the project folder')")
    agent = harness(model([WEAK, GOOD], [40, 90]).url, profile_patch())
    result = agent.run(QUESTION)
    assert (result.final_response, result.finish_reason) == (GOOD, "completed")
    (notice,) = (line for line in agent.client._stderr_lines if "#token=" in line)
    page = notice.split()[-1].partition("/#")[0]
    message_id = events(result, "assistant/message")[-1]["message"]["id"]
    found = httpx.get(f"{page}/api/reviews", params={"messageId": message_id}, timeout=30)
    assert [entry["score"] for entry in found.json()["entries"]] == [90]
    agent.close()

    def has_stopped():
        try:
            httpx.get(f"{page}/api/health", timeout=30)
        except httpx.TransportError:
            return True

    wait_until(has_stopped)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [("{threshold", "is not JSON"), ('{"reviewProvider": "x", "reviewModel": "m"}', "'x'")],
)
def test_a_profiles_reviewer_that_cannot_start_warns_until_mended(
    harness, model, home, settings, cause
):
    (home / "answer-reviewer.json").write_text(settings)
    agent = harness(model([GOOD]).url, profile_patch())
    result = agent.run(QUESTION)
    assert (result.finish_reason, result.final_response) == ("completed", GOOD)
    assert cause in warnings_of(agent)
    configure(home)
    assert agent.run(QUESTION).finish_reason == "completed"
    assert next(read_history()).decision == "pass"


def test_a_patch_that_the_first_release_printed_still_reviews(harness, model):
    start = "from dsh_reviewer._cli import main; main()"
    shim = ROOT / "packages/dsh-reviewer/src/dsh_reviewer/dsh/shim.mjs"
    config = {"command": [sys.executable, "-P", "-c", start, "dsh", "serve"]}
    row = {"id": "dsh-reviewer", "name": str(shim), "config": config}
    agent = harness(model([WEAK, GOOD], [40, 90]).url, [{"insert": [row]}])
    assert agent.run(QUESTION).final_response == GOOD


def test_the_manual_and_the_example(model, monkeypatch, capsys):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", model([WEAK, GOOD], [40, 90]).url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "unused")
    assert run_examples("docs/guides/plugins.md")["result"].final_response == GOOD
    monkeypatch.setenv("DEEPSEEK_BASE_URL", model([WEAK, GOOD], [40, 90]).url)
    monkeypatch.setattr(sys, "argv", ["host_harness.py", QUESTION])
    capsys.readouterr()
    runpy.run_path(str(ROOT / "examples/host_harness.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith(f"[pass: 90] {FINDING}\n{GOOD}\n")
