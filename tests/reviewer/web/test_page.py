"""The page, in a real browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_reviewer import Completion, Reviewer, ReviewError, create_app
from dsh_reviewer._cli import main
from dsh_support.loopback import Server
from tests.browser import MARKUP, chromium, poll_now, press, slow_reply, visit  # noqa: F401
from tests.reviewer.scripted import scoring, turn, verdict

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.browser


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
    poll_now(page)
    expect(page.locator(".badge.warn")).to_have_text("85 · attempt 1")
    expect(page.locator("#summary")).to_have_text("0 of 1 scores reach 90.")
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


def test_the_link_lets_the_model_be_changed(open_page, settings_file, configure):
    page = open_page("#token=secret")
    assert "secret" not in page.url
    page.fill("#reviewProvider", "<b>x</b>")
    page.fill("#reviewModel", "m")
    page.keyboard.press("Enter")
    expect(page.locator("#reviewProvider-error")).to_contain_text("“<b>x</b>” is neither built in")
    configure(providers={"<b>x</b>": {"baseUrl": "https://model.test/v1"}})
    poll_now(page)
    expect(page.locator("#reviewProvider-error")).to_be_empty()
    settings_file.unlink()
    page.fill("#reviewProvider", "ollama")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Saved")
    assert json.loads(settings_file.read_text()) == {"reviewProvider": "ollama", "reviewModel": "m"}


def test_the_form_follows_the_file_but_not_over_an_edit(open_page, configure):
    page = open_page()
    page.fill("#threshold", "65")
    configure(threshold=70, maxChallenges=2, treshold=1)
    poll_now(page)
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

    expect(turns.nth(1)).to_contain_text(f"Capped {MARKUP}")
    expect(page.locator("img, .review b b")).to_have_count(0)


def test_any_review_is_found_by_filter_and_paging(open_page):
    with Reviewer(scoring(*[90] * 5, 40, 90), max_challenges=0) as reviewer:
        for n in range(1, 380):
            marks = {"customer": MARKUP} if n in (2, 379) else None
            reviewer.review(turn(turn=n, session_id=f"s&{n % 5}", attribution=marks))
    page = open_page("?sessionId=s%261")
    found, titles = page.locator(".pager span").first, page.locator(".turn h3")
    expect(found).to_have_text("1–20 of 76")
    press(page, "Older")
    expect(found).to_have_text("21–40 of 76")
    page.keyboard.press("Enter")
    expect(found).to_have_text("41–60 of 76")
    press(page, "Oldest")
    expect(titles.last).to_have_text("Turn 1")
    page.get_by_label("Decision").select_option("capped")
    expect(titles).to_have_text(["Turn 6"])
    page.get_by_label("From").fill("2999-01-01")
    expect(found).to_have_text("Nothing matches these filters.")
    press(page, "Clear")
    expect(found).to_have_text("1–20 of 379")
    press(page, f"customer={MARKUP}")
    expect(titles).to_have_text(["Turn 379", "Turn 2"])
    expect(page.locator("img, .chip b")).to_have_count(0)


def test_a_capped_turn_shows_its_cause_its_answer_and_the_reports_figures(open_page):
    scorer = scoring(*(Completion(verdict(n), 100, 10, 0.25) for n in (50, 70, 60, 90)))
    with Reviewer(scorer, max_challenges=2) as reviewer:
        for _ in range(2):
            reviewer.run(lambda messages: f"Draft {len(messages)}", "Why?")
    page = open_page()
    drafts = page.locator(".turn").last.locator(".review")
    expect(drafts.last).to_contain_text("No challenges left")
    expect(drafts.filter(has_text="Delivered")).to_contain_text("70 · attempt 2")
    expect(page.locator("#figures b")).to_have_text(["50.0%", "1", "$1.00", "+10.0", "0", "–"])
    expect(page.locator("#figures")).to_contain_text("Tokens: 400 in, 40 out")
    expect(page.locator("#figures")).to_contain_text("Cost unknown: 2")


def test_checks_show_by_name_and_need_no_score(open_page):
    def has_units(turn):
        if turn.reply == "Broken.":
            raise OSError
        return None if "km" in turn.reply else "Private output."

    with Reviewer(checks=[has_units], max_challenges=1) as reviewer:
        for drafts in (["Fast.", "In km."], ["Fast.", "Quick."], ["Broken."]):
            reviewer.run(lambda messages, drafts=drafts: drafts[len(messages) > 1], "How fast?")
    page = open_page()
    broken, capped, passed = (page.locator(".turn").nth(n) for n in range(3))
    expect(passed.locator(".badge")).to_have_text(["attempt 1", "attempt 2", "Delivered"])
    expect(passed.locator(".badge.good")).to_have_text("attempt 2")
    expect(capped.locator("bdi")).to_have_text(["The check “has_units” failed."] * 2)
    expect(broken).to_contain_text("A check could not run")
    expect(broken).to_contain_text("has_units")
    expect(page.locator("#figures")).to_contain_text("has_units: 3")
    assert not re.search("Private|null|NaN|undefined", page.locator("main").inner_text())
    page.get_by_label("Contains").fill("“has_units” failed")
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_count(2)


def test_a_turn_that_raised_delivered_nothing(open_page):
    with Reviewer(scoring(40, OSError()), on_error="raise") as reviewer, pytest.raises(ReviewError):
        reviewer.run(lambda messages: f"Draft {len(messages)}", "Why?")
    shown = open_page().locator(".turn")
    expect(shown.locator(".review")).to_have_count(2)
    expect(shown).not_to_contain_text("delivered", ignore_case=True)


def test_overlapping_runs_in_one_session_are_two_turns(open_page):
    def outer(messages):
        if len(messages) > 1:
            reviewer.run(lambda inner: f"Inner {len(inner)}", "Why?", session_id="s")
        return f"Outer {len(messages)}"

    with Reviewer(scoring(41, 52, 82, 91)) as reviewer:
        reviewer.run(outer, "Why?", session_id="s")
    scores = open_page().locator(".turn .badge:not(.plain)")
    expect(scores).to_contain_text(["52", "82", "41", "91"])


def test_a_released_history_shows_whole_and_skips_hide_no_score(open_page, home):
    shutil.copytree(Path(__file__).parents[1] / "released", home, dirs_exist_ok=True)
    with Reviewer(scoring(90)) as reviewer:
        for number in range(201):
            reviewer.review(turn("", turn=number))
    page = open_page()
    expect(page.locator("#summary")).to_have_text("0 of 1 scores reach 80.")
    press(page, "Oldest")
    oldest = page.locator(".turn").last
    expect(oldest.locator(".review")).to_contain_text(["It has no unit.", "The scorer failed"])
    expect(oldest).to_contain_text("Which draft was delivered was not recorded.")


def test_a_long_reason_is_whole_and_a_new_review_does_not_move_it(open_page):
    reason = "It leaves out the units. " * 15 + "The end."
    for number in range(20):
        record(verdict(90, reason), turn=number)
    page = open_page()
    read = page.locator(".review p:has(bdi)").last
    expect(read).to_have_text(f"Passed {reason}")
    assert read.evaluate("node => node.scrollWidth <= node.clientWidth")
    read.scroll_into_view_if_needed()
    place = read.bounding_box()
    record(OSError(), turn=20)
    poll_now(page)
    expect(page.locator(".pager span").first).to_have_text("2–21 of 21")
    assert read.bounding_box() == pytest.approx(place, abs=1)
    press(page, "Newest")
    expect(page.locator(".turn h3").first).to_have_text("Turn 20")


def test_a_new_turn_appears_while_the_top_of_the_list_is_in_view(open_page):
    for number in range(8):
        record(90, turn=number)
    page = open_page(viewport={"width": 1280, "height": 800})
    expect(page.locator(".turn")).to_have_count(8)
    page.evaluate("scrollTo(0, 300)")
    page.locator(".turn").first.hover()
    record(90, turn=8)
    poll_now(page)
    expect(page.locator(".turn h3").first).to_have_text("Turn 8")


def test_an_undefined_provider_in_the_file_is_pointed_out(open_page, configure):
    configure(reviewProvider="gone", reviewModel="m")
    page = open_page("#token=secret")
    notice = page.locator("#reviewProvider-notice")
    page.fill("#threshold", "70")
    press(page, "Save")
    expect(page.locator("#status")).to_have_text("Saved")
    expect(notice).to_contain_text("“gone” is neither built in nor defined")
    page.fill("#reviewProvider", "ollama")
    press(page, "Save")
    expect(notice).to_be_empty()


@pytest.mark.parametrize(("turns", "gain"), [(16, 4), (20, 7), (80, 60), (16, -4)])
def test_ties_are_rounded_as_the_report_rounds_them(open_page, turns, gain):
    record(90, turn=0)
    with Reviewer(scoring(10, 10 + gain), max_challenges=1, keep="last") as reviewer:
        reviewer.run(lambda messages: f"Draft {len(messages)}", "Why?")
    with Reviewer(scoring(50), max_challenges=0) as reviewer:
        for number in range(2, turns):
            reviewer.review(turn(turn=number))
    figures = open_page().locator("#figures b")
    expect(figures.first).to_contain_text("%")
    reported = CliRunner().invoke(main, ["report"]).stdout.split()
    assert figures.nth(0).inner_text() in reported
    assert figures.nth(3).inner_text() in reported


@pytest.mark.parametrize(
    ("held", "mended"),
    [
        ({"threshold": 150}, {"threshold": 80}),
        ({"maxChallenges": 99, "enabled": "maybe"}, {"maxChallenges": 8, "enabled": True}),
        ({"keep": "worst", "rubric": "Be brief."}, {"keep": "best", "rubric": "Be brief."}),
    ],
)
def test_saving_what_is_shown_mends_the_file(open_page, configure, settings_file, held, mended):
    configure(**held)
    page = open_page(locale="zh-CN")
    expect(page.locator(f"#{next(iter(held))}-notice")).to_contain_text("无法使用")
    expect(page.locator("#warnings")).to_be_hidden()
    press(page, "保存")
    expect(page.locator("#status")).to_have_text("已保存")
    assert json.loads(settings_file.read_text()) == mended
    expect(page.locator(".notice:visible")).to_have_count(0)


def test_typing_during_a_slow_save_is_kept(open_page, settings_file):
    page = open_page()
    page.fill("#threshold", "70")
    with slow_reply(page, "POST", "api/config", lambda: press(page, "Save")):
        page.fill("#threshold", "80")
        page.fill("#maxChallenges", "1")
    expect(page.locator("#status")).to_have_text("Not saved yet")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Saved")
    assert json.loads(settings_file.read_text()) == {"threshold": 80, "maxChallenges": 1}


def test_a_notice_follows_the_language_and_goes_with_its_cause(open_page, settings_file, configure):
    page = open_page()
    shown = page.locator(":is(.error, .notice, #status):visible")
    settings_file.write_text("{")
    poll_now(page)
    expect(page.locator("#warnings")).to_contain_text("not JSON")
    press(page, "Save")
    expect(page.locator("#form-error")).to_contain_text("settings file is broken")
    press(page, "中文")
    expect(page.locator("#form-error")).to_contain_text("设置文件有误")
    configure(threshold=70)
    poll_now(page)
    expect(shown).to_have_count(0)

    page.fill("#reviewProvider", "ollama")
    press(page, "保存")
    expect(page.locator("#reviewModel-error")).to_contain_text("须同时填写")
    page.fill("#reviewProvider", "")
    expect(shown).to_have_count(0)

    page.fill("#reviewProvider", "ollama")
    page.fill("#reviewModel", "m")
    press(page, "保存")
    expect(page.locator("#reviewModel-error")).to_contain_text("链接")
    page.goto(f"{page.url}#token=secret")
    expect(shown).to_have_text(["尚未保存"])
    press(page, "保存")
    expect(shown).to_have_text(["已保存"])
    configure(threshold=60)
    poll_now(page)
    expect(shown).to_have_count(0)


@pytest.mark.parametrize("is_framed", [False, True])
def test_polling_stops_while_the_page_is_hidden(open_page, is_framed):
    page = open_page("?theme=light&language=en" if is_framed else "")
    page.clock.install()
    page.reload()
    # A headless browser never hides a page, so the property is set as the browser would.
    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    if is_framed:  # The harness says so when its tab is out of sight.
        set_hidden = """hidden => dispatchEvent(new MessageEvent("message", {
            source: parent, origin, data: { view: { isShown: !hidden } },
        }))"""
    page.evaluate(set_hidden, True)
    page.evaluate("() => { const f = fetch; asked = 0; fetch = (...a) => (asked++, f(...a)); }")
    page.clock.run_for(10_000)
    assert page.evaluate("asked") == 0
    record(95)
    page.evaluate(set_hidden, False)
    expect(page.locator(".badge")).to_have_text("95")


def test_chinese_dark_and_phone_width(open_page, server):
    record(verdict(40, "x" * 500), 88, session_id="s" * 200)
    page = open_page(locale="zh-CN", color_scheme="dark", viewport={"width": 320, "height": 640})
    expect(page.locator(".badge")).to_have_text(["40 · 第 1 次", "88 · 第 2 次", "已交付"])
    expect(page).to_have_title("回答审查")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 20, 24)")

    page.get_by_role("button", name="English").click()
    page.get_by_role("button", name="Dark").click()
    page.reload()
    expect(page.locator(".badge").first).to_have_text("40 · attempt 1")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")

    server.close()
    poll_now(page)
    expect(page.locator("#trouble")).to_contain_text("not answering")


def test_a_model_that_variables_set_can_be_changed_but_not_emptied(visit, monkeypatch):  # noqa: F811
    monkeypatch.setenv("DSH_REVIEWER_BASE_URL", "https://model.test/v1")
    monkeypatch.setenv("DSH_REVIEWER_MODEL", "m")
    with Server(create_app(token="secret")) as server:
        page = visit(f"{server.url}/#token=secret")
        expect(page.locator("#reviewModel-notice")).to_contain_text("Set by a variable")
        page.fill("#reviewModel", "n")
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_have_text("Saved")
        expect(page.locator("#reviewModel-notice")).to_be_empty()
        page.fill("#reviewProvider", "")
        page.fill("#reviewModel", "")
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text("still in force")
        expect(page.locator("#reviewModel")).to_have_value("m")


def test_a_long_value_of_several_lines_is_cut_and_still_filters(open_page):
    record(90, attribution={"customer": "acme\n" + "x" * 5000})
    record(90, turn=2)
    page = open_page()
    page.get_by_role("button", name="x…").click()
    expect(page.locator(".turn")).to_have_count(1)
