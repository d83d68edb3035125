"""Where each key can go, whatever is edited in the console."""

import random
import tomllib
from pathlib import Path

import pytest

from dsh_judgment import Client
from dsh_support.credentials import Credentials
from tests.judgment.samples import KEY
from tests.judgment.tools.consoles import CUSTOM, OTHER_KEY, answer, table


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


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ("a.test/v1?…&api-version=2", f"a.test/v1?key={KEY}&v=1&api-version=2"),
        ("a.test/v1?api-version=2&…", f"a.test/v1?key={KEY}&v=1&api-version=2"),
        ("a.test/v1?…&v=2", f"a.test/v1?key={KEY}&v=2"),
        ("a.test/v1?v=2", "a.test/v1?v=2"),
        ("b.test/v1?…&v=2", "b.test/v1?v=2"),
        ("a.test/v1?…v=2", None),
        ("a.test/v1?…/more", None),
        ("a.test/v1…", None),
    ],
)
def test_a_hidden_query_can_be_added_to_and_its_mark_is_never_saved(console, typed, saved):
    console.file.write_text(table("main", baseUrl=f"https://a.test/v1?key={KEY}&v=1"))
    console.edit("main", baseUrl=f"https://{typed}", status=200 if saved else 400)
    expected = f"https://{saved or f'a.test/v1?key={KEY}&v=1'}"
    assert console.file.read_text() == table("main", baseUrl=expected)


@pytest.mark.parametrize(
    ("name", "content"),
    [(".env", "# 密钥\nA=1".encode("gbk")), ("credentials.json", b'{"v": 1, "keys": {},}')],
)
def test_an_unreadable_file_of_keys_is_named_and_the_console_goes_on(console, name, content):
    (console.home / name).write_bytes(content)
    assert name in console.add("main", key=KEY, status=500)["error"]
    assert (console.home / name).read_bytes() == content
    (console.home / name).unlink()
    console.add("main", key=KEY)
    assert console.key_sent_by("main") == KEY


def test_an_edit_that_cannot_clear_its_key_changes_nothing(console):
    before = console.add("main", key=KEY)["revision"]
    (console.home / "credentials.json").write_text('{"v": 1, "keys": {},}')
    assert "credentials.json" in console.edit("main", removeKey=True, status=500)["error"]
    assert console.settings()["revision"] == before


def test_the_name_of_a_damaged_key_is_passed_over(console, monkeypatch):
    monkeypatch.setenv("JUDGMENT_API_KEY_1", "two words")
    console.add("main", key=KEY)
    assert console.stored() == {"JUDGMENT_API_KEY_2": KEY}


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
