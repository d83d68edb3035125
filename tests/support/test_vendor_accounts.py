"""Usage, URLs and echoes, which all three products read alike."""

import html
import json
import random
from urllib.parse import quote

import pytest

from dsh_support.credentials import Credentials, Key
from dsh_support.vendors.echoes import hide_echoes
from dsh_support.vendors.urls import check_url, shown_url, url_beside_key
from dsh_support.vendors.usage import Spent, read_spent

CHAT = {"prompt_tokens": 100, "completion_tokens": 10}
PLAIN = {"input_tokens": 100, "output_tokens": 10}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 0.004}}
DETAILS = {
    "input_tokens_details": {"cached_tokens": 7, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 4},
}
GEMINI = {"promptTokenCount": 100, "candidatesTokenCount": 10, "thoughtsTokenCount": 900}


def reasoning(count):
    return {"completion_tokens_details": {"reasoning_tokens": count}}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (PLAIN, Spent(100, 10)),
        (CHAT | UPSTREAM | {"cost": 0, "is_byok": True}, Spent(100, 10, 0.004)),
        (PLAIN | UPSTREAM | {"cost": 0.001, "is_byok": True}, Spent(100, 10, 0.005)),
        (CHAT | UPSTREAM | {"cost": 0.004}, Spent(100, 10, 0.004)),
        (CHAT | {"cost": 0, "is_byok": True}, Spent(100, 10, has_other_charges=True)),
        (CHAT | reasoning(900) | {"total_tokens": 1010}, Spent(100, 910)),
        (CHAT | reasoning(900), Spent(100, 910)),
        (CHAT | reasoning(4) | {"total_tokens": 114}, Spent(100, 14)),
        (CHAT | reasoning(4) | {"total_tokens": 110}, Spent(100, 10)),
        (CHAT | {"total_tokens": 1010}, Spent(100, 910)),
        (CHAT | {"cost_in_usd_ticks": 10**8}, Spent(100, 10, 0.01)),
        (CHAT | {"cost": {"total_cost": 0.5}}, Spent(100, 10, 0.5)),
        (CHAT | {"prompt_cache_hit_tokens": 64}, Spent(100, 10, None, 64)),
        (CHAT | {"cache_read_input_tokens": 64}, Spent(100, 10, None, 64)),
        (PLAIN | {"cache_read_input_tokens": 64}, Spent(164, 10, None, 64)),
        (
            PLAIN | {"input_tokens_details": {"cache_write_tokens": 9}},
            Spent(100, 10, None, None, 9),
        ),
        (
            {"total_input_tokens": 5, "total_output_tokens": 1, "total_thought_tokens": 2},
            Spent(5, 3),
        ),
        (PLAIN | DETAILS | {"total_tokens": 110}, Spent(100, 10, None, 7, 0)),
        (PLAIN | DETAILS | {"total_tokens": 114}, Spent(100, 14, None, 7, 0)),
        ({"input_tokens": True, "output_tokens": -1, "cost": "nan"}, Spent()),
        ([], Spent()),
    ],
)
def test_usage_is_right_or_none(usage, expected):
    assert read_spent({"usage": usage}) == expected
    assert read_spent({"type": "response.completed", "response": {"usage": usage}}) == expected


def test_gemini_counts_its_thoughts_as_output():
    assert read_spent({"usageMetadata": GEMINI}) == Spent(100, 910)


@pytest.mark.parametrize(
    ("gateway", "cost"),
    [
        ({"cost": "0.25", "marketCost": "0.25"}, 0.25),
        ({"cost": "0", "marketCost": "0.25"}, 0.25),
        ({"cost": "0", "routing": {"attempts": [{"credentialType": "byok"}]}}, None),
    ],
)
def test_vercel_costs_include_what_the_users_own_key_was_billed(gateway, cost):
    metadata = {"provider_metadata": {"gateway": gateway}}
    assert read_spent({"usage": PLAIN} | metadata).cost_usd == cost
    assert read_spent({"usage": CHAT, "choices": [{"message": metadata}]}).cost_usd == cost


@pytest.mark.parametrize(
    "url",
    [
        *("", "api.example/v1", "ftp://h/", "http://", "http://[::1", "https://a..b/"),
        *("https://h:0/", "https://h:65536/", "https://h:x/", "https://a b/", "https://h/\n"),
        *("https://u:hunter2@h/", "http://192.0.2.1/?key=hunter2"),
    ],
)
def test_an_unusable_url_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match="--upstream") as caught:
        check_url(url, "--upstream", carries_key=True)
    assert "hunter2" not in str(caught.value)


def test_a_url_is_shown_without_its_secrets():
    assert shown_url("https://u:p@h:1/v1/a@b?key=k#f") == "https://h:1/v1/a@b"


def test_a_folders_env_file_redirects_only_its_own_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    (tmp_path / ".env").write_text("ANTHROPIC_BASE_URL=https://gateway.example/a/\n")
    credentials = Credentials(tmp_path / "home")
    found = url_beside_key("ANTHROPIC_API_KEY", Key("k", "project-env"), credentials)
    assert found == "https://gateway.example/a/v1"
    with pytest.raises(ValueError, match="set both in one place"):
        url_beside_key("ANTHROPIC_API_KEY", Key("k", "stored"), credentials)


STATE = 'Zoë wrote:\n"my card 4111111111111111 was <stolen> in Zürich" 😀 我的银行卡丢了'
SPELLINGS = [str, json.dumps, lambda s: json.dumps(json.dumps(s)), repr, quote, html.escape]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_an_echo_is_hidden_in_any_spelling(spell):
    key, url = Key("sk-Ab/9+xQ27zLm41", "environment"), "https://h/v1?v=1&sig=p%2Fq77rs90tu"
    said = f"bad input {spell(STATE)} for {spell(key.reveal())} at {spell('p/q77rs90tu')}, sorry"
    shown = hide_echoes(said, key=key, url=url, texts={"[state]": [STATE]})
    assert shown.startswith("bad input ")
    assert shown.endswith(", sorry")
    assert (shown.count("[state]"), shown.count("[key]")) == (1, 2)
    assert not any(part in shown for part in ("Zo", "4111", "stolen", "银行", "xQ27", "q77"))


def test_any_stretch_of_a_text_is_hidden():
    rng = random.Random(1)
    words = ["".join(rng.choices("bcdfgq", k=6)) for _ in range(3000)]
    for _ in range(20):
        start = rng.randrange(2000)
        stretch = " ".join(words[start : start + rng.randrange(3, 1000)])
        shown = hide_echoes(f"near: {stretch}", texts={"[state]": [" ".join(words)]})
        assert shown.rstrip("…") == "near: [state]"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("invalid value 'Ann Lee'", "invalid value '[state]'"),
        ("no account AB123456", "no account [state]"),
        ("wrong key sk-0123456789…", "wrong key [key]…"),
        ("the model is overloaded", "the model is overloaded"),
    ],
)
def test_fragments_are_hidden_and_the_servers_own_words_kept(said, shown):
    texts = {"[state]": ["Ann Lee says the account AB123456 is shut"]}
    assert hide_echoes(said, key=Key("sk-0123456789abcdef", "stored"), texts=texts) == shown


def test_a_short_secret_that_ends_in_a_sign_is_hidden():
    assert hide_echoes("bad key abc= here", url="https://h/?k=abc%3D") == "bad key [key] here"
