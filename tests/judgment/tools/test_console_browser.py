"""The console in headless Chromium."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from dsh_judgment import Client, noul
from dsh_judgment._tools.console.app import console_app
from dsh_support.loopback import Server, Token
from tests.accounts.test_released import RELEASED
from tests.browser import MARKUP, chromium, poll_now, press, slow_reply, visit  # noqa: F401
from tests.judgment.samples import KEY
from tests.judgment.tools.consoles import answer, table

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def open_console(home, visit):  # noqa: F811
    token = Token()
    with Server(console_app(home / "judgment.toml", home, token)) as server:

        def open_page(settings=None, with_token=True, **options):
            if settings:
                (home / "judgment.toml").write_text(settings, encoding="utf-8")
            return visit(token.link(server.url) if with_token else server.url, **options)

        yield open_page


def tab_to(page, control):
    expect(control).to_be_visible()
    for _ in range(30):
        if control.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {control}")


def test_add_a_connection_check_it_and_find_the_call_by_keyboard(open_console, serve):
    vendor = serve(answer)
    page = open_console()
    responses = []
    page.on("requestfinished", lambda request: responses.append(request.response()))
    tab_to(page, page.get_by_role("button", name="Add connection"))
    page.keyboard.press("Enter")
    for field, text in (("#name", "main"), ("#baseUrl", vendor.url), ("#key", KEY)):
        tab_to(page, page.locator(field))
        page.keyboard.insert_text(text)
    expect(page.get_by_label("API key")).to_have_attribute("type", "password")
    page.keyboard.press("Enter")
    expect(page.locator("#connections")).to_contain_text("Key stored JUDGMENT_API_KEY_1")

    tab_to(page, page.get_by_role("button", name="Self-check main"))
    page.keyboard.press("Space")
    expect(page.locator("#connections")).to_contain_text("jev-1.13.0 answered in")
    cells = page.locator("#calls td")
    expect(cells).to_contain_text(["main", "Self-check", "ok", "ms", "40", "$0.002"])
    expect(page.locator("#plot-calls b")).to_have_text("1")
    expect(page.locator("#plot-cost rect.main")).to_have_count(1)
    assert vendor.requests[0][1]["authorization"] == f"Bearer {KEY}"

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_value("main")
    expect(page.locator("#key")).to_have_value("")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Edit main")).to_be_focused()
    assert responses
    assert not any(KEY in text for text in (page.content(), *(r.text() for r in list(responses))))
    assert "token" not in page.url


def test_markup_in_a_name_or_an_error_shows_as_text(open_console, serve):
    vendor = serve(lambda exchange: exchange.reply({"error": f"<b>no</b>{MARKUP}"}, 500))
    page = open_console(table(json.dumps(MARKUP), baseUrl=vendor.url))
    press(page, f"Self-check {MARKUP}")
    expect(page.locator("#connections .error")).to_contain_text("<b>no</b><img src=")
    expect(page.locator("#calls")).to_contain_text(MARKUP)
    press(page, f"Delete {MARKUP}")
    expect(page.locator("#question")).to_contain_text(MARKUP)
    expect(page.locator("img, #connections b")).to_have_count(0)
    page.locator("#confirm").click()
    expect(page.locator("#connections")).to_contain_text("None yet")


def test_a_key_stays_with_its_host_in_the_form(open_console, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    page = open_console('[connections.main]\npreset = "typesafe"')
    expect(page.locator("#connections")).to_contain_text("from the environment, locked")
    press(page, "Edit main")
    expect(page.locator("#key")).to_be_disabled()
    page.select_option("#preset", "openai")
    expect(page.locator("#key-notice")).to_contain_text("drops the present key")
    page.fill("#baseUrl", "nonsense")
    press(page, "Save")
    expect(page.locator("#baseUrl-error")).to_contain_text("Enter a whole URL")
    expect(page.locator("#baseUrl")).to_be_focused()
    page.select_option("#preset", "local")
    expect(page.locator("#key")).to_be_hidden()
    expect(page.locator("#preset-notice")).to_contain_text("drops the endpoint and the key")
    press(page, "Save")
    expect(page.locator("#connections")).to_contain_text("google/flan-t5-base")


def test_purposes_in_chinese_in_the_dark_on_a_phone(open_console, home):
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark", "locale": "zh-CN"}
    page = open_console(table("main", baseUrl=f"https://{'long' * 12}.test/v1"), **phone)
    press(page, "添加用途")
    page.get_by_label("名称").fill("browser.action")
    page.get_by_label("每小时调用次数").fill("50")
    assert page.locator("#editor").evaluate("node => node.scrollWidth <= node.clientWidth")
    press(page, "保存")
    expect(page.locator("#purposes")).to_contain_text("每小时 50 次调用")
    assert '[purposes."browser.action"]' in (home / "judgment.toml").read_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    press(page, "删除 main")
    page.locator("#confirm").click()
    expect(page.locator("#confirmation-error")).to_contain_text("有用途正在使用此连接")
    press(page, "取消")
    press(page, "English")
    expect(page.locator("#purposes")).to_contain_text("50 calls an hour")
    expect(page.locator("#plot-calls")).to_contain_text("Calls")


def test_without_the_token_the_page_shows_nothing(open_console):
    page = open_console(table("private"), with_token=False)
    expect(page.locator("#trouble")).to_contain_text("needs the link")
    assert "private" not in page.content()


def test_a_new_host_or_preset_empties_nothing_and_says_what_goes(open_console, home):
    old = table("main", baseUrl="http://a.test/v1?k=1", allowInsecureHttp=True)
    page = open_console(old + "price = { inputPerMillionUsd = 1 }")
    press(page, "Edit main")
    notices = page.locator("#editor .notice:visible")
    page.fill("#key", KEY)
    expect(notices).to_have_count(0)
    page.fill("#baseUrl", "http://a.test:81/v1?…")
    page.select_option("#preset", "openai")
    expect(notices).to_contain_text(
        [
            "wins over this preset",
            "drops the hidden query",
            "for http://a.test. Once saved, it is sent to http://a.test:81.",
            "allowed for http://a.test only",
            "drops this from the file: price",
        ]
    )
    expect(page.locator("#allowInsecureHttp")).not_to_be_checked()
    for field, text in (("#key", KEY), ("#model", "m"), ("#baseUrl", "http://a.test:81/v1?…")):
        expect(page.locator(field)).to_have_value(text)

    page.fill("#baseUrl", "http://a.test/v1?…")
    page.select_option("#preset", "")
    expect(notices).to_have_count(0)
    page.fill("#model", "newer")
    press(page, "Save")
    expect(page.locator("#connections")).to_contain_text("newer")
    saved = (home / "judgment.toml").read_text()
    assert ("?k=1" in saved, "price" in saved) == (True, False)


def test_each_kind_of_judge_has_its_own_model_and_a_quota_of_0_is_explained(open_console, home):
    page = open_console(table("main", model="remote-1"))
    press(page, "Edit main")
    page.select_option("#preset", "fitted")
    expect(page.get_by_label("Folder")).to_have_value("")
    page.get_by_label("Folder").fill("tickets")
    page.select_option("#preset", "")
    expect(page.get_by_label("Model", exact=True)).to_have_value("remote-1")
    page.select_option("#preset", "local")
    page.locator("#editor summary").click()
    page.fill("#callsPerHour", "0")
    expect(page.locator("#callsPerHour-notice")).to_contain_text("0 is unlimited")
    press(page, "Save")
    expect(page.locator("#connections")).to_contain_text("google/flan-t5-base")
    assert "model" not in (home / "judgment.toml").read_text()


def test_a_query_is_added_to_in_the_form(open_console, home):
    page = open_console(table("main", baseUrl="https://a.test/v1?k=1"))
    press(page, "Edit main")
    page.fill("#baseUrl", "https://a.test/v1?…v=2")
    press(page, "Save")
    expect(page.locator("#baseUrl-error")).to_contain_text("stands for the saved query")
    page.fill("#baseUrl", "https://a.test/v1?v=2")
    expect(page.locator("#baseUrl-notice")).to_contain_text("drops the hidden query")
    page.fill("#baseUrl", "https://a.test/v1?…&v=2")
    expect(page.locator("#baseUrl-notice")).to_be_empty()
    press(page, "Save")
    expect(page.locator("#editor")).to_be_hidden()
    assert "/v1?k=1&v=2" in (home / "judgment.toml").read_text()


def test_a_self_check_is_dropped_when_its_settings_change(open_console, serve):
    page = open_console(table("main", baseUrl=serve(answer).url))
    with slow_reply(page, "POST", "api/check", lambda: press(page, "Self-check main")):
        press(page, "Edit main")
        page.fill("#key", KEY)
        press(page, "Save")
        expect(page.locator("#connections")).to_contain_text("Key stored")
    assert page.locator(".verdict, [id^=verdict]").inner_text() == ""


def test_typing_during_a_slow_save_is_kept(open_console, home):
    page = open_console()
    press(page, "Add connection")
    page.fill("#name", "main")
    page.fill("#key", KEY)
    with slow_reply(page, "PUT", "api/connections", lambda: press(page, "Save")):
        page.fill("#model", "later")
    expect(page.locator("#editor-status")).to_contain_text("Saved, apart from")
    expect(page.locator("#key")).to_have_value("")
    with slow_reply(page, "PUT", "api/connections", lambda: press(page, "Save")):
        press(page, "Cancel")
        press(page, "Add purpose")
        page.fill("#name", "next")
    expect(page.locator("#connections")).to_contain_text(re.compile("later.*Key stored"))
    expect(page.locator("#name")).to_be_focused()
    expect(page.locator("#name")).to_have_value("next")


def test_an_edit_is_kept_when_the_file_changes_under_it(open_console, home):
    page = open_console(table("main"))
    press(page, "Edit main")
    page.fill("#model", "mine")
    (home / "judgment.toml").write_text(table("main", timeoutMs=77))
    press(page, "Save")
    expect(page.locator("#editor-error")).to_contain_text("changed meanwhile")
    press(page, "Save")
    expect(page.locator("#editor")).to_be_hidden()
    assert (home / "judgment.toml").read_text() == table("main", model="mine", timeoutMs=77)


def test_errors_are_in_the_pages_language_and_go_with_their_cause(open_console):
    page = open_console(table("main"), locale="zh-CN")
    press(page, "添加连接")
    page.fill("#name", "new")
    page.locator("#editor summary").click()
    for field, text, blamed, message in [
        ("name", "", "name", "不能留空"),
        ("name", "main", "name", "已被使用"),
        ("timeoutMs", "0", "timeoutMs", "1 到 86400000 之间的整数"),
        ("callsPerHour", "1.5", "callsPerHour", "整数"),
        ("baseUrl", "https://a.test:0/", "baseUrl", "完整 URL"),
        ("key", "two words", "key", "空格"),
        ("baseUrl", "http://a.test/", "allowInsecureHttp", "明文"),
    ]:
        page.fill("#key", KEY)
        before = page.input_value(f"#{field}")
        page.fill(f"#{field}", text)
        page.keyboard.press("Enter")
        expect(page.locator(f"#{blamed}-error")).to_contain_text(message)
        expect(page.locator(f"#{blamed}")).to_be_focused()
        page.fill(f"#{field}", before)
        expect(page.locator("#editor .error:visible")).to_have_count(0)


def test_a_spent_quota_is_said_until_it_is_raised(open_console, serve, home):
    purpose = '[purposes.mail]\nconnection = "main"\nquota = { callsPerHour = 1 }'
    page = open_console(table("main", baseUrl=serve(answer).url) + purpose)
    with Client() as judge:
        judge.ask("x", {"q": noul("y")}, purpose="mail")
    poll_now(page)
    notice = page.locator("#quotas")
    expect(notice).to_contain_text(
        re.compile(r"“mail”.* own guard is refusing .* until [\d:]+ UTC")
    )
    press(page, "Edit mail")
    page.fill("#callsPerHour", "2")
    press(page, "Save")
    expect(notice).to_be_hidden()


def test_after_a_restart_the_new_link_revives_the_page_and_its_form(home, visit):  # noqa: F811
    first, second = Token(), Token()
    with Server(console_app(home / "judgment.toml", home, first)) as server:
        page = visit(first.link(server.url))
        press(page, "Add connection")
        page.fill("#name", "main")
    press(page, "Save")
    expect(page.locator("#editor-error")).to_contain_text("open the new link")
    port = int(server.url.rpartition(":")[2])
    with Server(console_app(home / "judgment.toml", home, second), port):
        poll_now(page)
        expect(page.locator("#trouble")).to_contain_text("when it last started")
        expect(page.locator("#editor-error")).to_be_empty()
        page.goto(second.link(server.url))
        expect(page.locator("#trouble")).to_be_hidden()
        press(page, "Save")
        expect(page.locator("#connections h3")).to_contain_text("main")


def write_calls(home, count, days_ago=0):
    """One in 31 is slow, one in 12 rejected, and one in 100 for a customer named in markup."""
    at = datetime.now(UTC) - timedelta(days_ago)
    rows = []
    for n in range(1, count + 1):
        both = {"v": 1, "id": f"call-{days_ago}-{n}.", "at": at.isoformat(), "connection": "main"}
        both |= {"purpose": "mail" if n % 2 else "chat", "model": "m", "fingerprint": "f"}
        sent = {"kind": "ask", "protocol": "system-one", "endpoint": "", "argmaxTolerance": 0}
        sent |= {"requestBytes": 1, "questions": 1, "optionCounts": []}
        sent["attribution"] = {"customer": "acme" if n % 100 else MARKUP}
        usage = {"inputTokens": n, "outputTokens": 1, "costUsd": 0.5}
        usage["latencyMs"] = 100 if n % 31 else 5000
        rejected = {"errorCode": "invalid-response", "validation": {"rule": "distribution-sum"}}
        ended = {"outcome": "ok"} if n % 12 else {"outcome": "error", **rejected}
        rows += [{"event": "dispatch", **both, **sent}]
        rows += [{"event": "settled", **both, **ended, "usage": usage}]
    (folder := home / "judgment-ledger").mkdir(parents=True, exist_ok=True)
    (folder / f"{at.date()}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_any_call_is_found_by_filter_and_paging(open_console, home):
    write_calls(home, 281)
    write_calls(home, 3, days_ago=400)
    page = open_console()
    found, tokens = page.locator(".pager span").first, page.locator("#calls td:nth-child(7)")
    expect(found).to_have_text("1–20 of 281")
    page.select_option("#filter-outcome", "rejected")
    expect(found).to_have_text("1–20 of 23")
    expect(page.locator("#plot-cost b")).to_have_text("$11.50")
    press(page, "Older")
    expect(tokens).to_have_text(["36", "24", "12"])
    press(page, "Clear")

    page.get_by_label("Latency from").fill("5000")
    page.keyboard.press("Enter")
    expect(found).to_have_text("1–9 of 9")
    page.select_option("#filter-purpose", "chat")
    expect(tokens).to_have_text(["248", "186", "124", "62"])
    page.reload()
    expect(tokens).to_have_text(["248", "186", "124", "62"])
    press(page, "Clear")

    page.get_by_label("Contains").fill("CALL-0-200.")
    page.keyboard.press("Enter")
    expect(tokens).to_have_text(["200"])
    press(page, f"customer={MARKUP}")
    page.get_by_label("Contains").fill("")
    page.keyboard.press("Enter")
    expect(tokens).to_have_text(["200", "100"])
    expect(page.locator("img, #calls b")).to_have_count(0)
    press(page, "Clear")

    page.select_option("#filter-period", "all")
    expect(found).to_have_text("1–20 of 284")
    press(page, "Oldest")
    expect(found).to_have_text("265–284 of 284")
    page.locator("#calls summary").last.press("Enter")
    expect(page.get_by_text("Call: call-400-1.")).to_be_visible()
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.parametrize("width", [1920, 1024, 390])
def test_a_rejected_calls_cost_is_whole_at_any_width(open_console, home, width):
    write_calls(home, 300)
    (day,) = (home / "judgment-ledger").iterdir()
    text = day.read_text().replace('"costUsd": 0.5', '"costUsd": 0.000123')
    day.write_text(text.replace('"main"', '"support-production-eu"').replace("chat", "chat." * 6))
    page = open_console(viewport={"width": width, "height": 900})
    page.select_option("#filter-outcome", "rejected")
    expect(page.locator(".pager span").first).to_have_text("1–20 of 25")
    cost = page.locator("#calls td:last-child").first
    expect(cost).to_have_text("$0.000123")
    cell, region = cost.bounding_box(), page.locator(".scroll").bounding_box()
    assert cell["x"] + cell["width"] <= region["x"] + region["width"] + 1
    fits = page.locator(".scroll").evaluate("node => node.scrollWidth <= node.clientWidth")
    assert fits == (width > 390)


def test_a_shift_in_a_fitted_judges_traffic_is_shown_and_can_be_found(open_console, home):
    write_calls(home, 5)
    page = open_console()
    expect(page.locator("#calls tr")).to_have_count(5)
    expect(page.locator("#shifted")).to_be_hidden()
    (day,) = (home / "judgment-ledger").iterdir()
    day.write_text(day.read_text().replace('"ok"', '"ok", "shifted": true', 2))
    expect(page.locator("#shifted")).to_contain_text("answered 2 of these calls")
    page.get_by_label("Contains").fill("shifted")
    page.keyboard.press("Enter")
    expect(page.locator("#calls .badge")).to_have_text(["ok", "shifted"] * 2)


def test_a_released_ledger_shows_whole(open_console, home):
    shutil.copytree(RELEASED, home, dirs_exist_ok=True)
    page = open_console()
    page.fill("#filter-until", "2027-01-04")
    expect(page.locator("#calls tr")).to_have_count(4)
    expect(page.locator("#calls .badge.warn")).to_contain_text("invalid-response")
    expect(page.locator("#plots b")).to_have_text(["4", "$0.00848", "0.6 ms", "1"])
    expect(page.locator("#plot-cost")).to_contain_text("Unknown for 1")
