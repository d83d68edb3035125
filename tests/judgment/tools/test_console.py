"""The console's API on a real port: its guards, its edits, and where each key can go."""

import json
import random
import re
import subprocess
import sys
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from dsh_judgment import Client, JudgmentError, noul
from dsh_judgment._cli import main
from dsh_judgment._tools.console.app import console_app
from dsh_support.credentials import Credentials
from dsh_support.loopback import Server, Token
from tests.judgment.redis_server import redis_server_fixture  # noqa: F401
from tests.judgment.samples import KEY

OTHER_KEY = "sk-other-77Zz"
CUSTOM = {"protocol": "system-one", "baseUrl": "https://a.test/v1/systemone", "model": "m"}


def answer(exchange):
    answers = {name: {"type": "noul", "noul": 0.9} for name in exchange.json["questions"]}
    usage = {"input_tokens": 40, "output_tokens": 1, "cost": 0.002}
    exchange.reply({"model": exchange.json["model"], "answers": answers, "usage": usage})


def table(name, **fields):
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in {**CUSTOM, **fields}.items()]
    return f"[connections.{name}]\n{''.join(lines)}"


class Console:
    def __init__(self, home, http):
        self.home, self.http = home, http
        self.file = home / "judgment.toml"

    def send(self, method, path, **body):
        response = self.http.request(method, f"/api/{path}", json=body or None)
        assert not re.search(r"sk-(test|other)", response.text)
        return response

    def settings(self):
        return self.send("GET", "settings").json()

    def change(self, method, section, name, status=200, **fields):
        body = {"name": name, "revision": self.settings()["revision"], **fields}
        response = self.send(method, section, **body)
        assert status in (None, response.status_code), response.text
        return response.json()

    def add(self, name, **fields):
        given = fields if "preset" in fields else {**CUSTOM, **fields}
        return self.change("PUT", "connections", name, new=True, **given)

    def edit(self, name, **fields):
        """As the page does: what it was shown, with some fields changed."""
        return self.change("PUT", "connections", name, **{**self.shown(name)["form"], **fields})

    def delete(self, name, **options):
        return self.change("DELETE", "connections", name, **options)

    def shown(self, name):
        return next(each for each in self.settings()["connections"] if each["name"] == name)

    def stored(self):
        path = self.home / "credentials.json"
        return json.loads(path.read_text())["keys"] if path.exists() else {}

    def key_sent_by(self, name):
        """What a real client would send over this connection. Nothing leaves the process."""
        sent = []

        def record(request):
            sent.append(request.headers.get("authorization", "").removeprefix("Bearer "))
            return httpx.Response(500)

        with Client(http_client=httpx.Client(transport=httpx.MockTransport(record))) as judge:
            judge.health(connection=name)
        return sent[0] if sent else ""


@pytest.fixture(scope="module")
def served():
    """One server for the module, since each takes a fifth of a second to stop."""
    current = {}

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await current["app"](scope, receive, send)

    with Server(app) as server, httpx.Client(base_url=server.url, trust_env=False) as http:
        yield current, http


@pytest.fixture
def console(served, home):
    current, http = served
    token = Token()
    current["app"] = console_app(home / "judgment.toml", home, token)
    http.headers["authorization"] = f"Bearer {token.value}"
    return Console(home, http)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer guess"}, 401),
        ({"origin": "https://elsewhere.test"}, 403),
        ({"host": "elsewhere.test"}, 403),
    ],
)
def test_a_stranger_neither_reads_nor_writes(console, serve, headers, status):
    vendor = serve(answer)
    before = console.add("private-name", baseUrl=vendor.url, key=KEY)
    change = {"name": "private-name", "revision": before["revision"]}
    for method, path, body in [
        ("GET", "settings", None),
        ("GET", "ledger", None),
        ("GET", "quotas", None),
        ("POST", "check", {"name": "private-name"}),
        ("PUT", "connections", {**change, **CUSTOM}),
        ("DELETE", "connections", change),
        ("PUT", "purposes", {**change, "connection": "private-name", "new": True}),
        ("DELETE", "purposes", change),
    ]:
        response = console.http.request(method, f"/api/{path}", json=body, headers=headers)
        assert response.status_code == status
    assert (console.settings(), vendor.requests) == (before, [])
    page = console.http.get("/", headers=headers).text
    assert "private-name" not in page
    assert str(console.home) not in page


def test_a_write_must_be_small_json_and_cannot_name_a_reference(console):
    assert console.http.put("/api/connections", data={"name": "a"}).status_code == 415
    assert console.http.put("/api/connections", json={"name": "a" * 70_000}).status_code == 413
    assert "credentialRef" in console.add("a", credentialRef="AWS_SECRET", status=400)["error"]
    assert not console.file.exists()


def test_a_saved_key_reaches_a_running_client_and_no_other_file(console, serve):
    vendor = serve(answer)
    with Client() as judge:
        console.add("main", baseUrl=vendor.url, key=f" {KEY}\n")
        assert judge.health().ok
    assert vendor.requests[0][1]["authorization"] == f"Bearer {KEY}"
    shown = console.shown("main")
    assert (shown["reference"], shown["keySource"]) == ("JUDGMENT_API_KEY_1", "stored")
    holders = [p.name for p in console.home.rglob("*") if p.is_file() and KEY in p.read_text()]
    assert holders == ["credentials.json"]


def test_the_lowest_name_that_nothing_sets_or_mentions_is_allotted(console, monkeypatch):
    monkeypatch.setenv("JUDGMENT_API_KEY_1", "x")
    Credentials(console.home).store("JUDGMENT_API_KEY_2", "x")
    Path(".env").write_text("JUDGMENT_API_KEY_3='not usable'")
    (console.home / ".env").write_text("JUDGMENT_API_KEY_4=x\nJUDGMENT_API_KEY_8=x")
    console.file.write_text(table("waiting", credentialRef="JUDGMENT_API_KEY_5"))
    (console.home / "other.json").write_text('{"credentialRef": "JUDGMENT_API_KEY_6"}')
    console.add("new", baseUrl="https://b.test/", key=KEY)
    assert console.shown("new")["reference"] == "JUDGMENT_API_KEY_7"
    assert console.key_sent_by("waiting") == ""


@pytest.mark.parametrize(
    "move",
    [
        {"baseUrl": "https://b.test/v1/systemone"},
        {"baseUrl": "https://a.test.b.test/v1/systemone"},
        {"baseUrl": "https://a.test:8443/v1/systemone"},
        {"baseUrl": "http://a.test/v1/systemone", "allowInsecureHttp": True},
        {"baseUrl": None, "preset": "openrouter"},
        {"baseUrl": None, "preset": "ollama"},
    ],
)
def test_a_move_to_another_origin_drops_the_key(console, move):
    console.add("main", key=KEY)
    console.edit("main", **move)
    assert (console.key_sent_by("main"), console.stored()) == ("", {})


@pytest.mark.parametrize(
    "change",
    [
        {"baseUrl": "https://A.test:443/v2/other"},
        {"model": "newer", "timeoutMs": 5000, "callsPerHour": 9},
        {"preset": "openai"},
    ],
)
def test_other_edits_keep_the_key(console, monkeypatch, change):
    monkeypatch.setenv("OPENAI_API_KEY", OTHER_KEY)
    console.add("main", key=KEY)
    console.edit("main", **change)
    assert console.key_sent_by("main") == KEY


def test_a_presets_own_key_goes_only_to_its_vendor(console, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    console.add("main", preset="typesafe")
    console.add("gateway", preset="typesafe", baseUrl="https://b.test/")
    console.add("keyless")
    console.edit("keyless", preset="typesafe")
    assert [console.key_sent_by(name) for name in ("main", "gateway", "keyless")] == [KEY, "", ""]
    console.edit("main", baseUrl="https://b.test/")
    assert console.key_sent_by("main") == ""
    assert tomllib.loads(console.file.read_text())["connections"]["main"]["credentialRef"] == ""
    console.edit("main", baseUrl=None)
    assert console.key_sent_by("main") == KEY


def test_a_vendors_name_that_holds_a_gateways_key_stays_away_from_the_vendor(console, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    console.file.write_text(table("gateway", preset="openai"))
    console.add("direct", preset="openai")
    console.edit("gateway", baseUrl=None)
    assert [console.key_sent_by(name) for name in ("direct", "gateway")] == ["", ""]


@pytest.mark.parametrize(
    "act",
    [
        lambda console: console.edit("a", key=OTHER_KEY),
        lambda console: console.edit("a", removeKey=True),
        lambda console: console.edit("a", baseUrl="https://c.test/", key=OTHER_KEY),
        lambda console: console.delete("a"),
    ],
)
def test_a_shared_key_is_neither_replaced_nor_cleared_for_the_other(console, act):
    shared = {"credentialRef": "JUDGMENT_API_KEY_1"}
    console.file.write_text(table("a", **shared) + table("b", baseUrl="https://b.test/", **shared))
    Credentials(console.home).store("JUDGMENT_API_KEY_1", KEY)
    act(console)
    assert (console.key_sent_by("a") != KEY, console.key_sent_by("b")) == (True, KEY)


def test_a_key_is_replaced_in_place_then_removed(console):
    console.add("main", key=KEY)
    console.edit("main", key=OTHER_KEY)
    assert console.stored() == {"JUDGMENT_API_KEY_1": OTHER_KEY}
    console.edit("main", removeKey=True)
    assert (console.stored(), console.shown("main")["keySource"]) == ({}, "none")


def test_a_key_from_the_environment_is_locked_until_the_host_changes(console, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    console.file.write_text(table("main", credentialRef="MY_KEY"))
    assert console.shown("main")["keySource"] == "environment"
    assert console.edit("main", key=OTHER_KEY, status=409)["field"] == "key"
    assert console.edit("main", removeKey=True, status=409)["field"] == "key"
    console.edit("main", baseUrl="https://b.test/", key=OTHER_KEY)
    assert console.key_sent_by("main") == OTHER_KEY


def test_a_query_is_never_shown_and_stays_with_its_origin(console):
    console.file.write_text(table("main", baseUrl=f"https://a.test/v1?key={KEY}"))
    assert console.shown("main")["form"]["baseUrl"] == "https://a.test/v1?…"
    console.edit("main", baseUrl="https://a.test/v2?…")
    assert f"https://a.test/v2?key={KEY}" in console.file.read_text()
    console.edit("main", baseUrl="https://b.test/v2?…")
    assert KEY not in console.file.read_text()


def test_no_run_of_edits_sends_a_key_to_a_second_host(console, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "for-api.typesafe.ai")
    chance = random.Random(5)
    presets = {"typesafe": "api.typesafe.ai", "openai": "api.openai.com"}
    keyed = 0
    for _ in range(40):
        name, preset = chance.choice("abc"), chance.choice(list(presets))
        host = chance.choice([None, "a.test", "a.test:444", "api.openai.com"])
        key = chance.choice(["", "", f"for-{host or presets[preset]}"])
        fields = {"preset": preset, "baseUrl": host and f"https://{host}/v1", "key": key}
        if name not in [each["name"] for each in console.settings()["connections"]]:
            console.add(name, **fields)
        elif chance.random() < 0.2:
            console.delete(name, status=None)
        else:
            console.edit(name, **fields, status=None)
        connections = console.settings()["connections"]
        for each in connections:
            sent = console.key_sent_by(each["name"])
            assert sent in ("", f"for-{each['endpoint'].split('/')[2]}")
            keyed += bool(sent)
        assert console.stored().keys() <= {each["reference"] for each in connections}
    assert keyed > 20


def test_deleting_clears_the_key_even_if_the_file_then_cannot_be_written(console, monkeypatch):
    def full(*_):
        raise OSError("the disk is full")

    console.add("main", key=KEY)
    monkeypatch.setattr("dsh_judgment._tools.console.file.write_atomically", full)
    console.edit("main", baseUrl="https://b.test/", key=OTHER_KEY, status=500)
    assert console.stored() == {"JUDGMENT_API_KEY_1": KEY}
    assert console.delete("main", status=500)["error"] == "the disk is full"
    assert (console.stored(), console.shown("main")["keySource"]) == ({}, "missing")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"baseUrl": "a.test"}, "baseUrl"),
        ({"baseUrl": "https://a.test:port/?…"}, "baseUrl"),
        ({"baseUrl": "http://a.test/"}, "allowInsecureHttp"),
        ({"baseUrl": "https://a.test@b.test/"}, "baseUrl"),
        ({"model": ""}, "model"),
        ({"preset": "typo"}, "preset"),
        ({"timeoutMs": 0}, "timeoutMs"),
        ({"callsPerHour": -1}, "callsPerHour"),
        ({"key": "sk-test two words"}, "key"),
    ],
)
def test_a_bad_form_names_its_field_and_changes_nothing(console, fields, field):
    before = console.add("main", key=KEY)
    assert console.edit("main", **{"key": OTHER_KEY, **fields}, status=400)["field"] == field
    assert (console.settings(), console.stored()) == (before, {"JUDGMENT_API_KEY_1": KEY})


@pytest.mark.parametrize("variable", ["TYPESAFE_API_KEY", "DSH_JUDGMENT_MODEL"])
def test_it_is_said_when_a_first_save_would_replace_the_environment(console, monkeypatch, variable):
    assert not console.settings()["usesFallback"]
    monkeypatch.setenv(variable, "x")
    assert console.settings()["usesFallback"]
    assert not console.add("main")["usesFallback"]


def test_a_name_must_be_new_and_printable(console):
    console.add("main")
    assert console.add("main", status=409)["field"] == "name"
    assert console.add(" ", status=400)["field"] == "name"
    assert console.add("a\nb", status=400)["field"] == "name"
    console.delete("other", status=404)


def test_callers_never_switch_connection_as_a_side_effect(console):
    console.add("first")
    console.add("second")
    assert console.shown("first")["isDefault"]
    assert console.delete("first", status=409)["field"] == "makeDefault"
    console.edit("second", makeDefault=True)
    console.change("PUT", "purposes", "a.b", new=True, connection="first", callsPerHour=5)
    assert Client().status().purposes["a.b"].connection == "first"
    assert "a.b" in console.delete("first", status=409)["error"]
    console.change("PUT", "purposes", "a.b", connection="third", status=400)
    console.change("DELETE", "purposes", "a.b")
    console.delete("first")
    assert console.delete("second")["connections"] == []


def test_an_edit_made_meanwhile_is_not_overwritten(console):
    seen = console.add("main")["revision"]
    console.file.write_text(by_hand := table("main", baseUrl="https://b.test/"))
    assert console.edit("main", revision=seen, key=KEY, status=409)["field"] == "revision"
    assert (console.file.read_text(), console.stored()) == (by_hand, {})


def test_a_broken_file_is_reported_and_left_alone(console):
    console.file.write_text("[connections.main\n")
    assert "line 1" in console.settings()["error"]
    assert console.send("PUT", "connections", name="a", revision="", new=True).status_code == 500
    assert console.file.read_text() == "[connections.main\n"


COMMENTED = """\
# Our judges.

# The paid one.
[connections.a]  # beside a header
preset = "typesafe"  # beside a value
timeoutMs = 5000  # tuned
# model = "older"

# The free one.
[connections.b]
preset = "ollama"

# For the browser agent.
[purposes."browser.action"]
connection = "a"

# The end.
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_edits_leave_comments_line_endings_and_permissions(console, encoding, newline):
    console.file.write_text(COMMENTED, encoding, newline=newline)
    console.file.chmod(0o644)
    console.edit("a", timeoutMs=6000, callsPerHour=10, makeDefault=True)
    console.add("c", preset="local")
    expected = (
        COMMENTED.replace("5000", "6000")
        .replace('"older"\n', '"older"\nquota = {callsPerHour = 10}\n')
        .replace("judges.\n", 'judges.\ndefaultConnection = "a"\n')
        .replace('"ollama"\n', '"ollama"\n\n[connections.c]\npreset = "local"\n')
    )
    assert console.file.read_bytes().decode() == expected.replace("\n", newline)
    assert console.file.stat().st_mode & 0o044 == 0o044


def test_a_quota_written_as_zero_stays_with_its_comment(console):
    quota = "quota = { callsPerHour = 0, inputTokensPerHour = 0 }  # 0 is unlimited\n"
    text = f'{table("a")}{quota}[purposes.p]\nconnection = "a"\n{quota}'
    console.file.write_text(text)
    console.edit("a")
    console.change("PUT", "purposes", "p", connection="a")
    assert console.file.read_text() == text


@pytest.mark.parametrize(
    "extra",
    [
        'extraBody = { stop = ["x"], options = { think = false } }',
        "extraBody.options.think = false",
        'headers = { X-Title = "Shop", X-Auth = { credentialRef = "GATEWAY_KEY" } }',
        '[connections.a.headers.X-Auth]\ncredentialRef = "GATEWAY_KEY"',
        'images = "none"',
        "[connections.a.extraBody]\nseed = 1",
        '[[connections.a.extraBody.plugins]]\nid = "web"',
    ],
)
def test_settings_that_the_form_lacks_stay(console, extra):
    store = '# Shared.\n[quotaStore]\nredisUrlRef = "REDIS_URL"\n'
    console.file.write_text(f"{table('a', protocol='host-model')}{extra}\n\n{store}")
    console.edit("a", model="n", callsPerHour=2, key=KEY)
    assert extra in console.file.read_text()
    assert store in console.file.read_text()
    console.delete("a")
    assert console.file.read_text().strip() == store.strip()


@pytest.mark.parametrize(
    ("change", "stay"),
    [
        ({"model": "n"}, False),
        ({"baseUrl": "https://a.test:8443/v1/systemone"}, False),
        ({"baseUrl": "https://a.test/v2", "timeoutMs": 9}, True),
        ({"model": "n", "keepTied": True}, True),
    ],
)
def test_what_was_set_for_one_model_goes_with_it(console, change, stay):
    console.file.write_text(table("a", expectModel="m*") + "price = { inputPerMillionUsd = 1 }")
    console.edit("a", **change)
    assert console.shown("a")["tied"] == (["price", "expectModel"] if stay else [])


@pytest.mark.parametrize("store", ["files", "redis"])
@pytest.mark.parametrize("quota", ["callsPerHour = 2", "inputTokensPerHour = 80"])
def test_a_spent_quota_is_told_and_looking_spends_none(console, serve, request, store, quota):
    text = table("a", baseUrl=serve(answer).url) + f"quota = {{ {quota} }}\n"
    if store == "redis":
        request.getfixturevalue("redis_server")
        text += '[quotaStore]\nredisUrlRef = "REDIS_URL"'
    console.file.write_text(text)
    with Client() as judge:
        for asked in (False, True):
            assert console.send("GET", "quotas").json() == {"spent": [], "error": None}
            assert (console.home / "judgment-quota").exists() == (asked and store == "files")
            judge.ask("x", {"q": noul("y")})
    (spent,) = console.send("GET", "quotas").json()["spent"]
    wait = datetime.fromisoformat(spent.pop("until")) - datetime.now(UTC)
    assert timedelta(minutes=55) < wait < timedelta(minutes=61)
    assert spent == {"kind": "connection", "name": "a"}


def test_quotas_that_cannot_be_counted_are_told(console):
    store = '[quotaStore]\nredisUrlRef = "UNSET_URL"'
    console.file.write_text(f"{table('a')}quota = {{ callsPerHour = 1 }}\n{store}")
    assert "set UNSET_URL" in console.send("GET", "quotas").json()["error"]


def test_a_secret_header_is_not_moved_to_another_origin_or_cleared(console):
    header = 'headers.X-Auth.credentialRef = "GATEWAY_KEY"\n'
    console.file.write_text(table("a") + header + table("b", credentialRef="GATEWAY_KEY"))
    Credentials(console.home).store("GATEWAY_KEY", KEY)
    refusal = console.edit("a", baseUrl="https://b.test/v1/systemone", status=409)
    assert "secret headers" in str(refusal)
    console.delete("b")
    assert console.stored() == {"GATEWAY_KEY": KEY}
    assert "b.test" not in console.file.read_text()


def test_a_running_client_sees_its_last_connection_deleted(console, serve):
    console.add("main", baseUrl=serve(answer).url)
    with Client() as judge:
        judge.ask("text", {"q": noul("So?")})
        console.delete("main")
        with pytest.raises(JudgmentError) as caught:
            judge.ask("text", {"q": noul("So?")})
    assert caught.value.code == "not-configured"


def test_deleting_a_table_keeps_the_comments_around_it(console):
    console.file.write_text(COMMENTED)
    console.change("DELETE", "purposes", "browser.action")
    console.delete("a")
    text = console.file.read_text()
    assert '# The free one.\n[connections.b]\npreset = "ollama"\n' in text
    assert re.findall("^#.*", text, re.MULTILINE) == [
        line for line in re.findall("^#.*", COMMENTED, re.MULTILINE) if "older" not in line
    ]


@pytest.mark.parametrize(
    "layout",
    [
        'connections.a.preset = "ollama"  # kept\nconnections.b.preset = "ollama"',
        'connections = { a = { preset = "ollama" }, b = { preset = "ollama" } }  # kept',
        '[connections]\n# kept\na = { preset = "ollama" }\nb.preset = "ollama"',
        '[connections.a]\npreset="ollama"\n[ledger]\n# kept\n[connections.b]\npreset="ollama"',
        '  [connections.a]\n  preset="ollama"\n# kept\n  [connections.a.quota]\n  callsPerHour=1\n'
        '  [connections.b]\n  preset="ollama"',
        '[connections.b]\npreset="ollama"\n[connections.a]\npreset="ollama"\n[ledger]\n# kept\n'
        "[connections.a.quota]\ncallsPerHour=1",
    ],
)
def test_any_toml_layout_can_be_edited(console, layout):
    console.file.write_text(layout)
    console.edit("a", callsPerHour=7, model="m", makeDefault=True)
    console.add('名 "x".y', preset="local", callsPerHour=2)
    console.change("PUT", "purposes", "quota", new=True, connection="a", inputTokensPerHour=3)
    console.delete("b")
    assert tomllib.loads(console.file.read_text(encoding="utf-8"))["connections"] == {
        "a": {"preset": "ollama", "model": "m", "quota": {"callsPerHour": 7}},
        '名 "x".y': {"preset": "local", "quota": {"callsPerHour": 2}},
    }
    assert "# kept" in console.file.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("status", "reply"), [(401, {"error": f"bad {KEY}"}), (200, {"model": KEY, "answers": {}})]
)
def test_a_failed_self_check_hides_an_echoed_key(console, serve, status, reply):
    vendor = serve(lambda exchange: exchange.reply(reply, status))
    console.add("main", baseUrl=vendor.url, key=KEY)
    checked = console.send("POST", "check", name="main").json()
    assert not checked["ok"]
    assert "[key]" in checked["error"]
    assert console.send("GET", "ledger").json()["items"][0]["item"]["outcome"] == "error"


def test_the_ledger_view_places_calls_in_time(console, serve, ledger_rows):
    console.add("good", baseUrl=serve(answer).url)
    console.add("bad", baseUrl=serve(lambda exchange: exchange.reply({"model": "m"})).url)
    assert console.send("POST", "check", name="good").json()["ok"]
    assert console.send("GET", "ledger").json()["total"]["calls"] == 1
    with Client() as judge, suppress(JudgmentError):
        judge.ask("x", {"q": noul("y")}, connection="bad")
    then = datetime.now(UTC) - timedelta(days=3)
    old = "".join(json.dumps({**row, "at": then.isoformat()}) + "\n" for row in ledger_rows()[:2])
    (console.home / "judgment-ledger" / f"{then.date()}.jsonl").write_text(old)

    day = console.send("GET", "ledger").json()
    assert (day["total"]["calls"], day["total"]["errors"]) == (2, {"invalid-response": 1})
    assert [(each["item"]["connection"], each["item"]["kind"]) for each in day["items"]] == [
        ("bad", "ask"),
        ("good", "health"),
    ]
    for period, width in (
        ("week", timedelta(hours=6)),
        ("month", timedelta(1)),
        ("all", timedelta(1)),
    ):
        view = console.send("GET", f"ledger?period={period}&connection=good").json()
        assert (view["total"]["costUsd"], view["connections"]) == (0.004, ["bad", "good"])
        first, _ = (step for step in view["steps"] if step["calls"])
        assert timedelta() <= then - datetime.fromisoformat(first["at"]) < width
    earlier = console.send("GET", f"ledger?until={then.date()}").json()
    assert (earlier["found"], earlier["steps"][then.hour]["calls"]) == (1, 1)
    for bad in ("period=year", "until=0001-01-01", "minLatencyMs=nan", "limit=0", "outcom=ok"):
        assert console.send("GET", f"ledger?{bad}").status_code == 400


def test_the_command_prints_a_link_that_works(home):
    Path("mine.toml").write_text(table("mine"))
    command = [sys.executable, "-m", "dsh_judgment", "console", "--port=0", "--config=mine.toml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = process.stdout.readline() + process.stdout.readline()
            url, token = re.search(r"(http://127.0.0.1:\d+)/#token=(\S+)", printed).groups()
            headers = {"authorization": f"Bearer {token}"}
            settings = httpx.get(f"{url}/api/settings", headers=headers, timeout=60).json()
        finally:
            process.terminate()
    assert [each["name"] for each in settings["connections"]] == ["mine"]


def test_the_command_says_why_it_cannot_start(console, monkeypatch):
    def complaint(*arguments):
        return CliRunner().invoke(main, ["console", *arguments]).stderr

    assert "already in use" in complaint("--port", str(console.http.base_url.port))
    assert "only TOML" in complaint("--config", "judgment.yaml")
    console.file.write_text("conections = 1")
    assert "did you mean 'connections'" in complaint()
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install jinja2 starlette tomlkit uvicorn" in complaint()


@pytest.fixture
def gateway_key(console, monkeypatch):
    """A stored key under the vendor's name, which a variable sends to a gateway."""
    monkeypatch.setenv("TYPESAFE_BASE_URL", "https://gateway.test")
    Credentials(console.home).store("TYPESAFE_API_KEY", KEY)
    console.add("main", preset="typesafe")
    assert console.shown("main")["endpoint"] == "https://gateway.test/v1/systemone"


@pytest.mark.parametrize(
    ("change", "sent"),
    [
        ({"timeoutMs": 5}, KEY),
        ({"baseUrl": "https://gateway.test/v2"}, KEY),
        ({"baseUrl": "https://api.typesafe.ai/v1/systemone"}, ""),
        ({**CUSTOM, "preset": None, "baseUrl": "https://api.typesafe.ai/v1/systemone"}, ""),
    ],
)
def test_a_key_stays_with_the_host_that_a_variable_names(console, gateway_key, change, sent):
    console.edit("main", **change)
    assert console.key_sent_by("main") == sent


@pytest.mark.parametrize("change", [{"key": OTHER_KEY}, {"removeKey": True}])
def test_a_new_key_does_not_take_a_gateways_traffic_to_the_vendor(console, gateway_key, change):
    assert console.edit("main", **change, status=409)["field"] == "endpoint"
    console.edit("main", **change, baseUrl="https://gateway.test/v1/systemone")
    assert console.key_sent_by("main") == change.get("key", "")


def test_clearing_the_endpoint_does_not_take_its_key_to_a_gateway(console, monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", "https://gateway.test")
    Credentials(console.home).store("TYPESAFE_API_KEY", KEY)
    console.file.write_text(table("main", preset="typesafe", baseUrl="https://api.typesafe.ai/v1"))
    console.edit("main", baseUrl=None)
    assert console.key_sent_by("main") == ""
