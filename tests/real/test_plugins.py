"""The three plugins, installed by their commands, inside both builds of the real harness."""

import json
import re
import shutil
import subprocess
import threading
from pathlib import Path

import httpx
import pytest
import yaml
from click.testing import CliRunner

from dsh_judgment import read_ledger
from dsh_judgment._cli import main as judgment
from dsh_judgment.testing import FakeServer
from dsh_policy import read_decisions
from dsh_policy._cli import main as policy
from dsh_reviewer import Reviewer, read_history
from dsh_reviewer._cli import main as reviewer
from dsh_reviewer.dsh import HarnessReviewer
from tests.browser import MARKUP
from tests.hosts.model import BUSY, FINDING, HANG, Call, CutOff
from tests.manual import blocks
from tests.real.page import Conversation
from tests.real.programs import environment, npm_program
from tests.relay import install
from tests.reviewer.scripted import scoring, turn, verdict

QUESTION = "How fast is light?"
WEAK, GOOD = "Quite fast.", "About 300,000 km a second in a vacuum."
REVIEWS = "/api/dsh-answer-reviewer"
REFUSAL = "I'm sorry, but I can't help with that."
TEXT = "Answer in metric units."
IS_THEMED = "theme => document.body.hasAttribute('data-ds-dark-theme') === (theme === 'dark')"
# WCAG's ratio between a node's text and its background. A canvas turns any colour into bytes.
CONTRAST = """node => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    const { color, backgroundColor } = getComputedStyle(node);
    const shades = [color, backgroundColor].map((colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    });
    return Math.max(...shades) / Math.min(...shades);
}"""


@pytest.fixture
def judge():
    with FakeServer({"urgent": 0.875}) as server:
        yield server


@pytest.fixture
def consumer(tmp_path):
    """The guide's plugin, as a package."""
    (source,) = blocks("docs/guides/plugins.md", "js")
    (tmp_path / "index.js").write_text(source)
    manifest = {"name": "consumer", "type": "module", "main": "index.js"}
    (tmp_path / "package.json").write_text(json.dumps(manifest))
    return tmp_path


def connect(home, judge):
    connection = f'protocol = "system-one"\nmodel = "fake"\nbaseUrl = "{judge.url()}"'
    (home / "judgment.toml").write_text(f"[connections.main]\n{connection}")


def append_text(home):
    (home / "policy").mkdir()
    (home / "policy/config.json").write_text('{"mode": "both"}')
    (home / "policy/policy-sys.txt").write_text(TEXT)


def use_second_provider(harness, model):
    second = {"api": "openai-completions", "baseURL": model.url, "models": [{"id": "m2"}]}
    second["apiKeyEnv"] = "DEEPSEEK_API_KEY"
    harness.patch({"id": "llm-pi-ai", "config": {"providers": {"second": second}}})


def break_python(home, profile):
    for file in home.glob(f"profiles/{profile}/node_modules/*-py/python.json"):
        gone = {"command": [str(home / "gone/python")]}
        file.write_text(json.dumps(json.loads(file.read_bytes()) | gone))


def printed_token(web, program):
    return re.findall(rf"{program}: The token .* is (\S+)", web.log.read_text())[-1]


@pytest.mark.dsh_web
def test_a_weak_answer_is_rewritten_and_the_tab_governs_the_next_turn(dsh, host_model, home, visit):
    from playwright.sync_api import expect

    install(reviewer, home)
    harness = dsh("npm")
    harness.patch({"id": "dsh-reviewer-py", "config": {"threshold": 70}})
    host_model.answers = [WEAK, GOOD, "About 186,000 miles a second."]
    host_model.scores = [40, 92, 85]
    with harness.web() as web:
        conversation = Conversation(visit(web.link, viewport={"width": 1000, "height": 720}))
        page = conversation.page
        badge = conversation.send(QUESTION).locator("[data-review=pass]")
        expect(badge).to_have_text("Score 92 · attempt 2")
        expect(badge).to_have_accessible_description(f"Passed · threshold 70 · turn 1 {FINDING}")
        expect(conversation.answers).to_have_text([WEAK, GOOD])

        conversation.open_tab("Reviews")
        tab = page.frame_locator("iframe[title=Reviews]")
        expect(tab.locator("#turns")).to_contain_text(FINDING)
        expect(tab.locator("[name=threshold]")).to_have_value("70")
        tab.locator("[name=threshold]").fill("90")
        tab.locator("[name=maxChallenges]").fill("0")
        tab.get_by_role("button", name="Save", exact=True).click()
        expect(tab.locator("#status")).to_have_text("Saved")
        page.screenshot(path=harness.folder / "tab.png")

        tab.locator("[name=reviewProvider]").fill("deepseek-official")
        tab.locator("[name=reviewModel]").fill("grader")
        tab.get_by_role("button", name="Save", exact=True).click()
        expect(tab.locator("#reviewModel-error")).to_contain_text("This needs")
        page.get_by_label("Token").fill(printed_token(web, "dsh-reviewer"))
        expect(tab.locator("#reviewModel-error")).to_be_empty()
        page.emulate_media(color_scheme="dark")
        expect(tab.locator("html")).to_have_attribute("data-theme", "dark")
        page.emulate_media(color_scheme="light")
        expect(tab.locator("[name=reviewModel]")).to_have_value("grader")
        tab.get_by_role("button", name="Save", exact=True).click()
        expect(tab.locator("#status")).to_have_text("Saved")

        conversation.open_tab("Chat")
        amber = conversation.send("And in miles?").locator("[data-review=below]")
        expect(amber).to_have_text("Score 85")
        expect(amber).to_have_accessible_description(re.compile("Capped · threshold 90 · turn 2"))
        colours = [each.evaluate("e => getComputedStyle(e).color") for each in (badge, amber)]
        assert colours[0] != colours[1]
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_function(IS_THEMED, arg=scheme)
            assert min(each.evaluate(CONTRAST) for each in (badge, amber)) >= 4.5
        page.screenshot(path=harness.folder / "badges.png")
        amber.focus()
        page.keyboard.press("Shift+Tab")
        expect(page.get_by_text("Capped · threshold")).to_be_hidden()
        page.keyboard.press("Tab")
        expect(page.get_by_text("Capped · threshold")).to_be_visible()

        chinese = visit(web.link, locale="zh-CN", color_scheme="dark")
        chinese.get_by_text("A scripted title").first.click()
        expect(chinese.locator("[data-review=pass]")).to_have_text("得分 92 · 第 2 次")
        chinese.get_by_role("tab", name="回答审查").click()
        tab = chinese.frame_locator("iframe")
        expect(tab.locator("#recent-title")).to_have_text("最近的审查")
        expect(tab.locator("html")).to_have_attribute("data-theme", "dark")

        for headers in ({"host": "rebound.example"}, {"origin": "http://site.example"}):
            assert httpx.get(f"{web.origin}{REVIEWS}/reviews", headers=headers).status_code == 403


@pytest.mark.dsh_web
def test_the_tab_opens_on_its_conversation_and_outlasts_an_uninstall(dsh, home, visit):
    from playwright.sync_api import expect

    for main in (reviewer, judgment):
        install(main, home)
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        page = conversation.page
        conversation.send(QUESTION)
        with Reviewer(scoring(90)) as other:
            other.review(turn(session_id="another"))
        conversation.open_tab("Reviews")
        tab = page.frame_locator("iframe")
        expect(tab.locator(".turn .chip")).to_have_text(["This conversation"])
        tab.get_by_role("button", name="Clear").click()
        expect(tab.locator(".turn .chip")).to_have_text(["another", "This conversation"])
        conversation.open_tab("Chat")

        for main in (reviewer, judgment):
            assert "Removed" in CliRunner().invoke(main, ["dsh", "uninstall"]).stdout
        page.reload()
        expect(conversation.answers).to_have_count(1)
        expect(conversation.send("And now?").locator("[data-review]")).to_have_text("Score 90")


@pytest.mark.dsh_web
def test_the_judge_outlasts_an_uninstall(dsh, home, visit, judge, consumer):
    install(judgment, home)
    connect(home, judge)
    harness = dsh("npm")
    harness.add_plugin(consumer)
    with harness.web() as web:
        conversation = Conversation(visit(web.link))
        assert "Removed" in CliRunner().invoke(judgment, ["dsh", "uninstall"]).stdout
        conversation.send(QUESTION)
        assert "Urgent: 0.875" in web.log.read_text()


@pytest.mark.dsh_web
def test_a_background_subagents_answer_is_reviewed_and_not_the_wait_for_it(
    dsh, host_model, home, visit
):
    from playwright.sync_api import expect

    may_finish = threading.Event()

    def answer(request):
        said = json.dumps(request["messages"])
        if QUESTION not in said:  # The subagent's own request.
            may_finish.wait(60)
            return "It is 299792."
        if "started subagent" not in said:
            return Call("subagent", {"description": "Look it up", "prompt": "Look it up."})
        return GOOD if "299792" in said else "I will report back."

    install(reviewer, home)
    host_model.answers = [answer]
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        conversation.send(QUESTION)
        may_finish.set()
        expect(conversation.turn_ends.nth(1).locator("[data-review]")).to_have_text("Score 90")
    assert len(host_model.graded) == 1
    assert GOOD in host_model.shown()


@pytest.mark.dsh_web
def test_the_older_builds_tool_results_reach_the_scorer(dsh, host_model, home, visit):
    install(reviewer, home)
    harness = dsh("npm")
    (harness.workspace / "speed.txt").write_text("299792")
    host_model.answers = [Call("read", {"file_path": "speed.txt"}), GOOD]
    with harness.web() as web:
        Conversation(visit(web.link)).send(QUESTION)
    assert "299792" in host_model.shown()


@pytest.mark.dsh_web
def test_a_plugin_outlasts_the_profiles_node_modules_and_shows_text_as_text(
    dsh, host_model, home, visit
):
    from playwright.sync_api import expect

    install(reviewer, home)
    shutil.rmtree(home / "profiles/web/node_modules")
    host_model.scores = [verdict(90, reason := f"{MARKUP} {{score}}")]
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        badge = conversation.send(QUESTION).locator("[data-review]")
        expect(badge).to_have_accessible_description(f"Passed · threshold 80 · turn 1 {reason}")
        conversation.open_tab("Reviews")
        expect(conversation.page.frame_locator("iframe").locator("#turns")).to_contain_text(reason)


@pytest.mark.dsh_web
def test_a_connection_saved_in_the_settings_gives_a_second_plugin_its_judgment(
    dsh, home, visit, judge, consumer
):
    from playwright.sync_api import expect

    install(judgment, home)
    harness = dsh("npm")
    harness.add_plugin(consumer)
    with harness.web() as web:
        conversation = Conversation(visit(web.link, viewport={"width": 1100, "height": 760}))
        page = conversation.page
        conversation.open_settings("Judgment")
        console = page.frame_locator("iframe[title=Judgment]")
        expect(console.locator("#trouble")).to_contain_text("token")
        page.get_by_label("Token").fill(printed_token(web, "dsh-judgment"))
        console.locator("#add-connections").click()
        console.locator("[name=name]").fill("main")
        console.locator("[name=preset]").select_option("llama-cpp")
        console.locator("[name=baseUrl]").fill(judge.url())
        console.locator("[name=model]").fill("fake")
        console.locator("#save").click()
        expect(console.locator("#connections")).to_contain_text("main")
        page.screenshot(path=harness.folder / "console.png")
        page.get_by_role("button", name="Close").first.click()
        conversation.send(QUESTION)
        assert "Urgent: 0.875" in web.log.read_text()
    assert [(entry.outcome, *entry.attribution) for entry in read_ledger()] == [("ok", "sessionId")]


@pytest.mark.dsh_web
def test_a_refusal_is_retried_unseen_by_the_page_and_the_reviewer(dsh, host_model, home, visit):
    from playwright.sync_api import expect

    install(reviewer, home)
    install(policy, home)
    append_text(home)
    host_model.answers = [REFUSAL, GOOD, CutOff(REFUSAL, "content_filter")]
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        expect(conversation.send(QUESTION).locator("[data-review=pass]")).to_have_text("Score 90")
        expect(conversation.answers).to_have_text([GOOD])
        expect(conversation.page.get_by_text("A scripted title").first).to_be_visible()
        conversation.send("And this?")
    first, retry, stopped = host_model.asked
    assert first == retry
    assert first["messages"][0]["content"].endswith(TEXT)
    assert json.dumps(stopped).count(TEXT) == 2
    assert TEXT not in json.dumps([host_model.graded, host_model.titled.asked])
    assert "sorry" not in json.dumps([host_model.graded, stopped])
    assert [entry.outcome for entry in read_decisions()][-1] == "safety-stop"


@pytest.mark.dsh_web
def test_a_turn_can_be_stopped_during_a_retry(dsh, host_model, home, visit):
    from playwright.sync_api import expect

    install(policy, home)
    host_model.answers = [REFUSAL, HANG, GOOD]
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        conversation.begin(QUESTION)
        assert host_model.hanging.wait(60)
        conversation.stop()
        conversation.send(QUESTION)
        expect(conversation.answers).to_have_text([GOOD])
    assert "cancelled" in [entry.outcome for entry in read_decisions()]


@pytest.mark.dsh_web
def test_without_python_the_page_works_and_says_what_to_do(dsh, home, visit):
    from playwright.sync_api import expect

    for main in (reviewer, judgment, policy):
        install(main, home)
    break_python(home, "web")
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        conversation.send(QUESTION)
        expect(conversation.answers).to_have_text(["Hello."])
        expect(conversation.page.locator("[data-review]")).to_have_count(0)
        conversation.open_tab("Reviews")
        expect(conversation.page.get_by_text("dsh-reviewer dsh install")).to_be_visible()
        conversation.open_settings("Judgment")
        expect(conversation.page.get_by_text("dsh-judgment dsh install")).to_be_visible()


@pytest.mark.dsh_web
def test_a_goal_and_the_answer_to_a_question_card_are_prompts(dsh, host_model, home, visit):
    from playwright.sync_api import expect

    install(reviewer, home)
    options = [{"label": "Miles"}, {"label": "Metres"}]
    card = {"questions": [{"id": "unit", "question": "Which unit?", "options": options}]}
    host_model.answers = [Call("ask_user_question", card), GOOD, "The README is written.", HANG]
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        page = conversation.page
        conversation.begin(QUESTION)
        page.get_by_text("Miles", exact=True).click()
        page.get_by_role("button", name="Submit").click()
        expect(page.locator("[data-review]")).to_have_count(1)
        conversation.send("/goal Write a README")
    for number in (0, 1):
        prompts = re.findall("<prompt>\n(.*?)\n</prompt>", host_model.shown(number), re.DOTALL)
        assert prompts[:2] == [QUESTION, 'In answer to "Which unit?": Miles']
    assert "Write a README" in prompts[2]


@pytest.mark.dsh_web
@pytest.mark.parametrize("keys", ["Enter", "Control+Enter"], ids=["queued", "steered"])
def test_a_new_instruction_cancels_the_review_of_the_old_answer(dsh, host_model, home, visit, keys):
    from playwright.sync_api import expect

    install(reviewer, home)
    host_model.answers, host_model.scores = [WEAK, GOOD], [HANG, 90]
    with dsh("npm").web() as web:
        conversation = Conversation(visit(web.link))
        conversation.begin(QUESTION)
        assert host_model.hanging.wait(60)
        conversation.page.locator("[data-composer-card] textarea").fill("Give the number.")
        conversation.page.keyboard.press(keys)
        expect(conversation.page.locator("[data-review]")).to_have_text("Score 90")
    assert [(e.decision, e.error) for e in read_history()] == [
        ("pass", None),
        ("unscored", "cancelled"),
    ]
    assert len(host_model.asked) == 2


@pytest.mark.dsh_web
def test_the_badge_names_a_failed_check(dsh, host_model, home, visit, monkeypatch):
    from playwright.sync_api import expect

    def has_units(turn):
        return None if "km" in turn.reply else "Give the unit."

    monkeypatch.setenv("REVIEWER_HTTP", "0")
    install(reviewer, home)
    harness = dsh("npm")
    host_model.answers = [WEAK, GOOD, "Fast.", "Very fast."]
    with HarnessReviewer(checks=[has_units], max_challenges=1) as ours:
        harness.patch(*yaml.safe_load(Path(ours.patch).read_bytes()))
        with harness.web() as web:
            conversation = Conversation(visit(web.link))
            passed, failed = (conversation.send(QUESTION).locator("[data-review]") for _ in "12")
            expect(passed).to_have_text("Checks passed · attempt 2")
            expect(failed).to_have_text("Failed: has_units · attempt 2")
            expect(failed).to_have_attribute("data-review", "below")
    assert not host_model.graded


@pytest.mark.dsh_web
def test_the_draft_that_the_chat_ends_on_is_the_delivered_one(dsh, host_model, home, visit):
    from playwright.sync_api import expect

    install(reviewer, home)
    harness = dsh("npm")
    harness.patch({"id": "dsh-reviewer-py", "config": {"maxChallenges": 2}})
    host_model.answers, host_model.scores = [GOOD, WEAK, "No idea.", WEAK, HANG], [78, 30, 10]
    with harness.web() as web:
        conversation = Conversation(visit(web.link))
        conversation.send(QUESTION)
        conversation.begin("And sound?")
        assert host_model.hanging.wait(60)
        conversation.stop()
        conversation.open_tab("Reviews")
        tab = conversation.page.frame_locator("iframe")
        delivered = tab.locator(".turn").last.locator(".review").filter(has_text="Delivered")
        expect(delivered).to_contain_text("10 · attempt 3")
        expect(tab.locator("#figures")).to_contain_text("Turns: 2")
        unrevised = tab.locator(".turn").first.locator(".review").filter(has_text="Delivered")
        expect(unrevised).to_contain_text("10 · attempt 1")
        expect(tab.locator("#figures")).to_contain_text("-34.0")


TYPED = """
import type { Judge } from 'dsh-judgment-py/contract'
declare const judge: Judge
const { answers } = await judge.ask({ text: 'Hi' }, {
  team: { kind: 'choice', prompt: 'Who?', options: { billing: null, it: 'Computers' } },
  mood: { kind: 'score', prompt: 'How upset?', levels: ['calm', 'cross'] },
})
export const id: 'billing' | 'it' | false = answers.team.kind === 'choice' && answers.team.optionId
export const calm: number | false = answers.mood.kind === 'score' && answers.mood.probabilities[0]
// @ts-expect-error: it may have abstained
answers.team.optionId
// @ts-expect-error: nobody asked
answers.urgent
"""


@pytest.mark.dsh_web
def test_typescript_types_each_answer_by_its_question(home):
    install(judgment, home)
    (file := home / "profiles/web/consumer.mts").write_text(TYPED)
    options = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"]
    command, env = [npm_program("tsc"), *options, file], environment(home, node=True)
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.harness
@pytest.mark.parametrize("route", [{}, {"provider": "second", "model": "m2"}], ids=["own", "pi-ai"])
def test_the_runtime_runs_all_three_on_any_provider(dsh, host_model, home, judge, consumer, route):
    harness = dsh("python")
    use_second_provider(harness, host_model)
    with harness.sdk(**route) as client:
        client.run(QUESTION)
    bare = host_model.asked.pop()

    for main in (reviewer, judgment, policy):
        install(main, home, "sdk")
    append_text(home)
    connect(home, judge)
    harness.add_plugin(consumer)
    host_model.answers, host_model.scores = [REFUSAL, WEAK, GOOD], [40, 90]
    with harness.sdk(**route) as client:
        result = client.run(QUESTION)
        assert "Urgent: 0.875" in client.client._stderr_lines
    assert result.final_response == GOOD
    assert "sorry" not in json.dumps(result.events)
    assert TEXT not in json.dumps([result.events, host_model.graded])
    first, retry, _ = host_model.asked
    assert first == retry
    assert first["tools"] == bare["tools"]
    assert json.dumps(first.get("system") or first["messages"][0]).count(TEXT) == 1
    assert TEXT in json.dumps(first["messages"][-1])
    assert {entry.outcome for entry in read_ledger()} == {"ok"}


@pytest.mark.harness
def test_without_python_the_runtime_answers_and_warns(dsh, home):
    for main in (reviewer, judgment, policy):
        install(main, home, "sdk")
    break_python(home, "sdk")
    with dsh("python").sdk() as client:
        assert client.run(QUESTION).final_response == "Hello."
        warnings = "".join(client.client._stderr_lines)
    for program in ("dsh-reviewer", "dsh-judgment", "dsh-policy"):
        assert f'"{program} dsh install"' in warnings


@pytest.mark.harness
def test_the_runtime_reviews_with_one_of_its_own_providers(dsh, host_model, home):
    install(reviewer, home, "sdk")
    harness = dsh("python")
    use_second_provider(harness, host_model)
    harness.patch(
        {"id": "dsh-reviewer-py", "config": {"reviewProvider": "second", "reviewModel": "m2"}}
    )
    host_model.answers, host_model.scores = [WEAK, GOOD], [40, 90]
    with harness.sdk() as client:
        assert client.run(QUESTION).final_response == GOOD
    assert [request["model"] for request in host_model.graded] == ["m2", "m2"]


@pytest.mark.harness
@pytest.mark.parametrize("route", [{}, {"provider": "second", "model": "m2"}], ids=["own", "pi-ai"])
def test_a_busy_scorer_is_asked_again_and_its_status_is_named(dsh, host_model, home, route):
    install(reviewer, home, "sdk")
    harness = dsh("python")
    use_second_provider(harness, host_model)
    host_model.scores = [BUSY, 90, BUSY]
    with harness.sdk(**route) as client:
        client.run(QUESTION)
        client.run(QUESTION)
    failed, passed = read_history()
    assert (passed.score, passed.usage.calls) == (90, 2)
    assert failed.reason.startswith("HTTP 429")


@pytest.mark.harness
def test_the_scorer_follows_the_conversations_effort(dsh, host_model, home):
    install(reviewer, home, "sdk")
    with dsh("python").sdk(reasoning_effort="off") as client:
        client.run(QUESTION)
    assert host_model.graded[0]["thinking"] == {"type": "disabled"}


@pytest.mark.harness
def test_the_runtime_cancels_a_review_for_a_new_instruction(dsh, host_model, home):
    install(reviewer, home, "sdk")
    host_model.answers, host_model.scores = [WEAK, GOOD], [HANG, 90]
    with dsh("python").sdk() as client:
        client.client.session_prompt("s", [{"type": "text", "text": QUESTION}])
        assert host_model.hanging.wait(60)
        assert client.run("Give the number.", session_id="s").final_response == GOOD
    assert [entry.error for entry in read_history()] == [None, "cancelled"]


@pytest.mark.harness
def test_an_installed_reviewer_leaves_the_turns_to_one_in_code(dsh, host_model, home, monkeypatch):
    monkeypatch.setenv("REVIEWER_HTTP", "0")
    install(reviewer, home, "sdk")
    with HarnessReviewer(threshold=50) as ours, ours.start(dsh("python").sdk()) as client:
        client.run(QUESTION)
    assert [entry.threshold for entry in read_history()] == [50]


@pytest.mark.harness
def test_the_runtimes_routes_are_behind_its_login_and_our_token(dsh, home):
    install(reviewer, home)
    install(judgment, home)
    with dsh("python").web() as web, httpx.Client(base_url=web.origin, timeout=60) as browser:
        assert browser.get("/api/dsh-judgment/").status_code == 401
        for path in ("/reviews", "/", "/api/config"):
            assert browser.get(REVIEWS + path).status_code == 401
        browser.get(web.link)
        assert browser.get(f"{REVIEWS}/reviews").json()["entries"] == []
        assert browser.get("/api/dsh-judgment/").status_code == 200
        assert browser.get("/api/dsh-judgment/api/settings").status_code == 401
        foreign = {"origin": "http://site.example"}
        assert browser.get(f"{REVIEWS}/reviews", headers=foreign).status_code == 403
        change = {"reviewProvider": "deepseek-official", "reviewModel": "m"}
        assert browser.post(f"{REVIEWS}/api/config", json=change).status_code == 401
        token = {"authorization": f"Bearer {printed_token(web, 'dsh-reviewer')}"}
        assert browser.post(f"{REVIEWS}/api/config", json=change, headers=token).status_code == 200
        assert browser.post(f"{REVIEWS}/api/config", json="x" * 100_000).status_code == 413
    assert json.loads((home / "answer-reviewer.json").read_bytes()) == change
