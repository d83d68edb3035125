"""The page, in a real browser."""

import json

import pytest

from dsh_reviewer import Reviewer, create_app
from dsh_support.loopback import Server
from tests.browser import chromium, visit  # noqa: F401
from tests.reviewer.scripted import scoring, turn, verdict

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser

MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>'


@pytest.fixture
def server():
    with Server(create_app(token="secret")) as running:
        yield running


@pytest.fixture
def open_page(server, visit):  # noqa: F811
    def open_loaded(fragment="", **options):
        page = visit(f"{server.url}/{fragment}", **options)
        expect(page.locator("#path")).not_to_be_empty()
        return page

    return open_loaded


def record(*answers, **fields):
    with Reviewer(scoring(*answers), max_challenges=len(answers) - 1) as reviewer:
        for number in range(len(answers)):
            reviewer.review(turn(f"Draft {number}", **fields))


def test_a_threshold_changed_by_keyboard_governs_the_next_review(open_page, settings_file):
    page = open_page()
    expect(page.locator("#path")).to_have_text(str(settings_file))
    for key in ("Tab", "Tab", "Tab", "Tab", "9", "0", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("Saved")
    assert json.loads(settings_file.read_text()) == {"threshold": 90}

    assert Reviewer(scoring(85)).review(turn()).decision == "steer"
    expect(page.locator(".badge.warn")).to_have_text("85 · attempt 1")
    expect(page.locator("#summary")).to_have_text("0 of the latest 1 scores reach 90.")
    expect(page.locator(".threshold line")).to_have_attribute("x1", "90%")

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Reset").click()
    expect(page.get_by_label("Threshold", exact=True)).to_have_value("80")
    assert not settings_file.exists()


def test_errors_show_beside_their_fields(open_page, settings_file):
    page = open_page()
    page.fill("#threshold", "101")
    page.fill("#reviewProvider", "openai")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#threshold-error")).to_have_text("Enter a whole number from 1 to 100.")
    expect(page.locator("#reviewModel-error")).to_contain_text("both a provider and a model")
    expect(page.locator("#threshold")).to_be_focused()

    page.fill("#threshold", "70")
    page.fill("#reviewModel", "m")
    page.keyboard.press("Enter")
    expect(page.locator("#reviewModel-error")).to_contain_text("link that the server printed")
    assert not settings_file.exists()


def test_the_link_lets_the_model_be_changed(open_page, settings_file):
    page = open_page("#token=secret")
    assert "secret" not in page.url
    page.fill("#reviewProvider", "<b>x</b>")
    page.fill("#reviewModel", "m")
    page.keyboard.press("Enter")
    expect(page.locator("#reviewProvider-error")).to_contain_text("'<b>x</b>' is neither built in")
    page.fill("#reviewProvider", "ollama")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Saved")
    assert json.loads(settings_file.read_text()) == {"reviewProvider": "ollama", "reviewModel": "m"}


def test_the_form_follows_the_file_but_not_over_an_edit(open_page, configure):
    page = open_page()
    page.fill("#threshold", "65")
    configure(threshold=70, maxChallenges=2, treshold=1)
    expect(page.locator("#maxChallenges")).to_have_value("2")
    expect(page.locator("#threshold")).to_have_value("65")
    expect(page.locator("#warnings")).to_contain_text("unknown key 'treshold'")


def test_reviews_are_grouped_by_turn_with_their_badges(open_page):
    record(95, turn=1)
    record(40, 88, turn=2)
    record(30, verdict(55, MARKUP), turn=3, session_id=MARKUP)
    record(OSError(), turn=4)
    page = open_page()
    turns = page.locator(".turn")
    expect(turns).to_have_count(4)
    expect(turns.nth(0)).to_contain_text("Unscored")
    expect(turns.nth(0).locator(".badge")).to_have_count(0)
    expect(turns.nth(1).locator(".badge.warn")).to_have_text(["30 · attempt 1", "55 · attempt 2"])
    expect(page.locator(".badge.good")).to_have_text(["88 · attempt 2", "95"])
    expect(page.locator("#histogram .bin")).to_have_count(5)

    badge, tip = turns.nth(1).locator(".badge").last, page.get_by_role("tooltip")
    expect(tip).to_have_count(0)
    badge.hover()
    expect(tip).to_have_text(f"Capped · Threshold 80{MARKUP}")
    page.mouse.move(0, 0)
    badge.focus()
    record(99, turn=5)
    expect(turns).to_have_count(5)
    expect(tip).to_contain_text("Capped")
    page.keyboard.press("Escape")
    expect(tip).to_have_count(0)
    expect(page.locator("img")).to_have_count(0)


def test_polling_stops_while_the_page_is_hidden(open_page):
    page, requests = open_page(), []
    # A headless browser never hides a page, so the property is set as the browser would.
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(set_hidden, True)
    page.wait_for_timeout(500)
    page.on("request", lambda request: requests.append(request))
    record(95)
    page.wait_for_timeout(2500)
    assert requests == []
    page.evaluate(set_hidden, False)
    expect(page.locator(".badge")).to_have_text("95")


def test_chinese_dark_and_phone_width(open_page, server):
    record(verdict(40, "x" * 500), 88, session_id="s" * 200)
    page = open_page(locale="zh-CN", color_scheme="dark", viewport={"width": 320, "height": 640})
    expect(page.locator(".badge")).to_have_text(["40 · 第 1 次", "88 · 第 2 次"])
    expect(page).to_have_title("回答审查")
    page.locator(".badge").first.focus()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")

    page.get_by_role("button", name="English").click()
    page.get_by_role("button", name="Dark").click()
    page.reload()
    expect(page.locator(".badge").first).to_have_text("40 · attempt 1")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")

    server.close()
    expect(page.locator("#trouble")).to_contain_text("not answering")
