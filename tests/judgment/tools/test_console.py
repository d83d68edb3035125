"""The console's API on a real port: its guards and its edits."""

import json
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
from dsh_support.credentials import Credentials
from tests.judgment.redis_server import redis_server_fixture  # noqa: F401
from tests.judgment.samples import KEY
from tests.judgment.tools.consoles import CUSTOM, OTHER_KEY, answer, table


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


@pytest.mark.parametrize(
    ("preset", "model", "is_folder"),
    [
        ("fitted", "not-yet", True),
        ("local", "./not-yet", True),
        ("local", "models/t5", True),
        ("local", "google/t5", False),
    ],
)
def test_a_models_folder_is_saved_as_an_absolute_path(console, preset, model, is_folder):
    Path("models/t5").mkdir(parents=True)
    console.add("main", preset=preset, model=model)
    saved = tomllib.loads(console.file.read_text())["connections"]["main"]["model"]
    assert saved == (str(Path.cwd() / model) if is_folder else model)


def test_a_remote_models_name_becomes_a_folder_with_its_protocol(console):
    console.add("main", model="tickets")
    console.edit("main", protocol="fitted", baseUrl=None)
    assert console.shown("main")["model"] == str(Path.cwd() / "tickets")


def test_rejections_are_those_of_the_command_and_filters_are_trimmed(console, serve):
    def reply(exchange):
        if exchange.json["state"] == "garbled":
            return exchange.reply(b"This is not compressed.", headers={"content-encoding": "gzip"})
        return exchange.reply({"model": "m", "answers": {"q": {"type": "noul", "noul": 7}}})

    console.add("main", baseUrl=serve(reply).url)
    with Client() as judge:
        for state in ("garbled", "wrong", "wrong"):
            with pytest.raises(JudgmentError):
                judge.ask(state, {"q": noul("y")}, attribution={"state": state})
    sizes = json.loads(CliRunner().invoke(main, ["ledger", "--rejections", "--json"]).stdout)
    total = console.send("GET", "ledger").json()["total"]
    assert total["errors"] == {"invalid-response": 3}
    assert total["rejected"] == sum(size["rejected"] for size in sizes) == 2
    for filters in (
        {"outcome": "rejected", "connection": " main "},
        {"attribution": " state = wrong "},
        {"attribution": "wrong\u3000"},
        {"text": " State =wro"},
        {"text": "probability-range "},
    ):
        assert console.http.get("/api/ledger", params=filters).json()["found"] == 2, filters


def test_a_connections_limits_outlast_an_edit(console):
    console.file.write_text(table("main", maxQuestions=8, maxOptions=20))
    console.edit("main", model="newer", baseUrl="https://b.test/v1", callsPerHour=5)
    saved = tomllib.loads(console.file.read_text())["connections"]["main"]
    assert (saved["model"], saved["maxQuestions"], saved["maxOptions"]) == ("newer", 8, 20)
