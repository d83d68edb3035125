"""The three plugins, installed by their commands, inside both builds of the real harness."""

import json
import re

import httpx
import pytest

from dsh_reviewer import read_history
from dsh_reviewer._cli import main as reviewer
from dsh_reviewer.dsh import HarnessReviewer
from tests.hosts.model import FINDING, Call
from tests.real.page import Conversation
from tests.relay import install

QUESTION = "How fast is light?"
WEAK, GOOD = "Quite fast.", "About 300,000 km a second in a vacuum."
REVIEWS = "/api/dsh-answer-reviewer"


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
        conversation = Conversation(visit(web.link, viewport={"width": 1000, "height": 620}))
        page = conversation.page
        badge = conversation.send(QUESTION).locator("[data-review=pass]")
        expect(badge).to_have_text("Score 92 · attempt 2")
        expect(badge).to_have_attribute("title", f"Passed · threshold 70 · turn 1\n{FINDING}")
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

        conversation.open_tab("Chat")
        expect(page.locator("iframe")).to_have_count(0)
        amber = conversation.send("And in miles?").locator("[data-review=below]")
        expect(amber).to_have_text("Score 85")
        expect(amber).to_have_attribute("title", re.compile("Capped · threshold 90 · turn 2"))
        colours = [each.evaluate("e => getComputedStyle(e).color") for each in (badge, amber)]
        assert colours[0] != colours[1]
        amber.hover()
        page.screenshot(path=harness.folder / "badges.png")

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
def test_the_older_builds_tool_results_reach_the_scorer(dsh, host_model, home, visit):
    install(reviewer, home)
    harness = dsh("npm")
    (harness.workspace / "speed.txt").write_text("299792")
    host_model.answers = [Call("read", {"file_path": "speed.txt"}), GOOD]
    with harness.web() as web:
        Conversation(visit(web.link)).send(QUESTION)
    assert "299792" in host_model.shown()


@pytest.mark.harness
def test_the_runtime_reviews_with_one_of_its_own_providers(dsh, host_model, home):
    install(reviewer, home, "sdk")
    harness = dsh("python")
    second = {"api": "openai-completions", "baseURL": host_model.url, "models": [{"id": "m2"}]}
    second["apiKeyEnv"] = "DEEPSEEK_API_KEY"
    harness.patch(
        {"id": "llm-pi-ai", "config": {"providers": {"second": second}}},
        {"id": "dsh-reviewer-py", "config": {"reviewProvider": "second", "reviewModel": "m2"}},
    )
    host_model.answers, host_model.scores = [WEAK, GOOD], [40, 90]
    with harness.sdk() as client:
        assert client.run(QUESTION).final_response == GOOD
    assert [request["model"] for request in host_model.graded] == ["m2", "m2"]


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
    with dsh("python").web() as web, httpx.Client(base_url=web.origin, timeout=60) as browser:
        for path in ("/reviews", "/", "/api/config"):
            assert browser.get(REVIEWS + path).status_code == 401
        browser.get(web.link)
        assert browser.get(f"{REVIEWS}/reviews").json()["entries"] == []
        foreign = {"origin": "http://site.example"}
        assert browser.get(f"{REVIEWS}/reviews", headers=foreign).status_code == 403
        change = {"reviewProvider": "deepseek-official", "reviewModel": "m"}
        assert browser.post(f"{REVIEWS}/api/config", json=change).status_code == 401
        token = {"authorization": f"Bearer {printed_token(web, 'dsh-reviewer')}"}
        assert browser.post(f"{REVIEWS}/api/config", json=change, headers=token).status_code == 200
        assert browser.post(f"{REVIEWS}/api/config", json="x" * 100_000).status_code == 413
    assert json.loads((home / "answer-reviewer.json").read_bytes()) == change
