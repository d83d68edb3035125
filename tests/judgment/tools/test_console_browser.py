"""The console in headless Chromium."""

import pytest

from dsh_judgment._tools.console.app import console_app
from dsh_support.loopback import Server, Token
from tests.browser import chromium, visit  # noqa: F401 - fixtures
from tests.judgment.samples import KEY
from tests.judgment.tools.test_console import answer, table

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def open_console(home, visit):  # noqa: F811
    token = Token()
    with Server(console_app(home / "judgment.toml", home, token)) as server:

        def open_page(settings=None, with_token=True, **options):
            if settings:
                (home / "judgment.toml").write_text(settings, encoding="utf-8")
            return visit(token.link(server.url) if with_token else server.url, **options)

        yield open_page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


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
    cells = page.locator("#recent td")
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
    page = open_console(table(f'"{MARKUP}"', baseUrl=vendor.url))
    press(page, f"Self-check {MARKUP}")
    expect(page.locator("#connections .error")).to_contain_text(f"<b>no</b>{MARKUP}")
    expect(page.locator("#recent")).to_contain_text(MARKUP)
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
    page.get_by_label("Preset").select_option("openai")
    expect(page.locator("#key-notice")).to_contain_text("drops the present key")
    page.locator("#key").fill("meant-for-openai")
    page.get_by_label("Preset").select_option("openrouter")
    expect(page.locator("#key")).to_have_value("")
    page.get_by_label("Endpoint").fill("nonsense")
    press(page, "Save")
    expect(page.locator("#baseUrl-error")).to_contain_text("must be a whole URL")
    expect(page.get_by_label("Endpoint")).to_be_focused()
    page.get_by_label("Preset").select_option("local")
    expect(page.locator("#key")).to_be_hidden()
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
