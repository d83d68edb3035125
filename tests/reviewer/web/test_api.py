import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from click.testing import CliRunner
from starlette.applications import Starlette
from starlette.routing import Mount

from dsh_reviewer import Reviewer, create_app
from dsh_reviewer._cli import main
from dsh_support.journal import decode_rows
from dsh_support.loopback import Server
from tests.reviewer.scripted import scoring, turn

TOKEN = {"authorization": "Bearer secret"}
MODEL = {"reviewProvider": "deepseek", "reviewModel": "deepseek-chat"}
SERVE = [sys.executable, "-c", "from dsh_reviewer._cli import main; main()", "serve"]


@pytest.fixture(scope="module")
def running():
    """One server for the module, which hands each request to the current test's app."""
    apps = []

    async def current(scope, receive, send):
        if scope["type"] == "http":
            await apps[-1](scope, receive, send)

    with Server(current) as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        yield apps, client


@pytest.fixture
def api(running):
    apps, client = running
    apps.append(create_app(token="secret"))
    return client


def test_config_has_the_originals_shape(api, settings_file):
    assert api.get("/api/health").json()["ok"] is True
    reply = api.get("/api/config").json()
    assert (reply["overrides"], reply["source"]) == ({}, "defaults")
    assert (reply["path"], reply["config"]["maxChallenges"]) == (str(settings_file), 5)

    api.post("/api/config", json={"threshold": 90})
    reply = api.post("/api/config", json={"enabled": False}).json()
    assert reply["overrides"] == {"threshold": 90, "enabled": False}
    assert json.loads(settings_file.read_text()) == reply["overrides"]
    assert (reply["config"]["threshold"], reply["source"]) == (90, "file")

    assert api.delete("/api/config").json()["config"]["threshold"] == 80
    assert not settings_file.exists()


def test_edits_keep_the_owners_other_keys_and_show_none_of_them(api, configure, settings_file):
    mine = {"baseUrl": "https://model.test/v1?key=hidden"}
    others = {"providers": {"mine": mine}, "apiKey": "hidden", "onError": "raise"}
    configure(threshold=70, **others)
    response = api.post("/api/config", json={"keep": "best"})
    assert "hidden" not in response.text
    assert "mine" in response.json()["providers"]
    assert "unknown key 'apiKey'" in response.json()["warnings"][0]
    api.delete("/api/config")
    assert json.loads(settings_file.read_text()) == others


@pytest.mark.parametrize(
    ("body", "field"),
    [
        *(({"threshold": value}, "threshold") for value in (0, 101, 1.5, "90", True)),
        ({"threshold": 50, "maxChallenges": 9}, "maxChallenges"),
        ({"reviewProvider": "openai"}, "reviewModel"),
        ({"reviewModel": "m"}, "reviewProvider"),
        ({"reviewProvider": "nobody", "reviewModel": "m"}, "reviewProvider"),
        ({"providers": {"openai": {"baseUrl": "https://model.test/v1"}}}, "providers"),
        ({"toolEvidence": True}, "toolEvidence"),
        ({"treshold": 50}, "treshold"),
        ([], None),
    ],
)
def test_an_invalid_post_changes_nothing(api, configure, settings_file, body, field):
    configure(threshold=70)
    response = api.post("/api/config", json=body, headers=TOKEN)
    assert (response.status_code, response.json().get("field")) == (400, field)
    assert settings_file.read_text() == '{"threshold": 70}'


def test_changing_the_model_needs_the_token(api, settings_file):
    assert api.post("/api/config", json=MODEL).status_code == 401
    assert not settings_file.exists()
    assert api.post("/api/config", json=MODEL, headers=TOKEN).status_code == 200
    assert api.post("/api/config", json={**MODEL, "threshold": 60}).status_code == 200
    assert api.post("/api/config", json={"reviewModel": "other"}).status_code == 401
    assert api.delete("/api/config").status_code == 401
    assert json.loads(settings_file.read_text()) == {**MODEL, "threshold": 60}
    assert api.delete("/api/config", headers=TOKEN).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"host": "other.example"}, 403),
        ({"content-type": "text/plain"}, 415),
    ],
)
@pytest.mark.parametrize("method", ["POST", "DELETE"])
def test_a_foreign_request_changes_nothing(api, configure, settings_file, method, headers, status):
    configure(threshold=70)
    response = api.request(method, "/api/config", json={"threshold": 1}, headers=TOKEN | headers)
    assert response.status_code == status
    assert settings_file.read_text() == '{"threshold": 70}'


def test_a_broken_file_is_reported_and_never_overwritten(api, settings_file):
    settings_file.write_text('{"providers": ')
    assert "not JSON" in api.get("/api/config").json()["warnings"][0]
    assert api.post("/api/config", json={"threshold": 50}).status_code == 409
    assert api.delete("/api/config").status_code == 409
    assert settings_file.read_text() == '{"providers": '


def test_simultaneous_edits_lose_nothing(api, settings_file):
    edits = {"threshold": 60, "maxChallenges": 2, "timeoutMs": 9, "keep": "best", "enabled": False}
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda key: api.post("/api/config", json={key: edits[key]}), edits))
    assert json.loads(settings_file.read_text()) == edits


def test_recent_and_reviews(api):
    with Reviewer(scoring(90)) as reviewer:
        for number in [*range(210), 209]:
            reviewer.review(turn(turn=number, message_id=f"m{number}"))
        reviewer.review(turn("", message_id="empty"))
    recent = api.get("/api/recent").json()["entries"]
    assert (len(recent), recent[0]["decision"]) == (20, "skipped")
    reply = api.get("/api/reviews").json()
    assert set(reply) == {"entries", "at"}
    assert [entry["turn"] for entry in reply["entries"]] == list(range(209, 9, -1))
    fields = {"messageId", "score", "threshold", "decision", "attempt", "turn", "reason", "at"}
    assert fields <= set(reply["entries"][0])
    assert api.get("/api/reviews?messageId=m3").json()["entries"][0]["turn"] == 3
    assert api.get("/api/recent?limit=999").status_code == 400


def test_a_messages_score_follows_the_history_as_it_changes(api, home):
    def scores(query=""):
        entries = api.get(f"/api/reviews?messageId=m{query}").json()["entries"]
        return [entry["score"] for entry in entries]

    assert scores() == []
    with Reviewer(scoring(85, 95)) as reviewer:
        reviewer.review(turn(session_id="a", message_id="m"))
        assert scores() == [85]
        reviewer.review(turn(session_id="b", message_id="m"))
        reviewer.review(turn("", session_id="c", message_id="m"))
    assert (scores(), scores("&sessionId=a"), scores("&until=2001-01-01")) == ([95], [85], [])
    (today,) = (home / "answer-reviewer-history").iterdir()
    today.write_bytes(today.read_bytes().splitlines(keepends=True)[0])
    assert scores() == [85]
    today.rename(today.with_stem("2020-01-01"))
    assert scores() == [85]


def test_looking_for_unscored_messages_reads_each_row_once(api, monkeypatch):
    with Reviewer(scoring(90)) as reviewer:
        for number in range(50):
            reviewer.review(turn(turn=number, message_id=f"m{number}"))
    decoded = []

    def counting(lines, kind):
        return decode_rows((decoded.append(line) or line for line in lines), kind)

    for reader in ("dsh_support.pages.search", "dsh_support.journal"):
        monkeypatch.setattr(f"{reader}.decode_rows", counting)
    for number in range(20):
        assert api.get(f"/api/reviews?messageId=unscored{number}").json()["entries"] == []
    assert len(decoded) == 50


def test_filters_apply_to_each_list_and_the_figures_are_the_reports(api):
    with Reviewer(scoring(40, 90, 50, 60, 85), max_challenges=1) as reviewer:
        for session in "abc":
            reviewer.run(lambda said: str(said), "Why?", session_id=session, attribution={"k": "v"})
    for path in ("recent", "reviews"):
        entries = api.get(f"/api/{path}?sessionId=b&attribution=k=v").json()["entries"]
        assert [entry["score"] for entry in entries] == [60, 50]
    assert api.get("/api/turns?decision=steer&attribution=v").json()["found"] == 2
    report = json.loads(CliRunner().invoke(main, ["report", "--by=session", "--json"]).stdout)
    assert api.get("/api/turns?limit=1").json()["total"] == report["total"]
    for group in report["groups"]:
        assert api.get(f"/api/turns?sessionId={group.pop('session')}").json()["total"] == group
    for bad in ("turns?session=b", "turns?before=x", "recent?decision=passed"):
        assert api.get(f"/api/{bad}").status_code == 400


def test_the_app_can_be_mounted_with_its_guards(api, running):
    running[0].append(Starlette(routes=[Mount("/reviewer", create_app())]))
    page = api.get("/reviewer/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert api.get("/reviewer/static/shared.js").status_code == 200
    assert api.get("/reviewer/api/config", headers={"host": "other.example"}).status_code == 403


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_a_threshold_changed_with_curl_governs_the_next_review_in_another_process():
    def curl(path, *arguments):
        return json.loads(subprocess.check_output(["curl", "-s", url + path, *arguments]))

    reviewer = Reviewer(scoring(85))
    environment = os.environ | {"REVIEWER_HTTP_PORT": "0"}
    with subprocess.Popen(SERVE, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, port = re.search(
                r"(http://127.0.0.1:(\d+))/#token=", server.stdout.readline()
            ).groups()
            assert reviewer.review(turn()).decision == "pass"
            curl("/api/config", "-H", "content-type: application/json", "-d", '{"threshold": 90}')
            assert reviewer.review(turn(message_id="m")).decision == "steer"
            assert curl("/api/reviews")["entries"][0]["messageId"] == "m"
            assert curl("/api/config", "-X", "DELETE")["overrides"] == {}
            assert reviewer.review(turn()).decision == "pass"

            second = subprocess.run([*SERVE, "--port", port], capture_output=True, text=True)
            assert second.returncode == 1
            assert second.stderr.startswith(f"Error: port {port} on 127.0.0.1 is already in use")
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


@pytest.mark.parametrize(
    ("name", "text", "provider"),
    [("PROVIDER", "ollama", "ollama"), ("BASE_URL", "https://model.test/v1", "environment")],
)
def test_edits_are_checked_with_the_variables(
    running, monkeypatch, configure, name, text, provider
):
    for key, value in {name: text, "MODEL": "m", "THRESHOLD": "70"}.items():
        monkeypatch.setenv(f"DSH_REVIEWER_{key}", value)
    apps, api = running
    apps.append(create_app(token="secret"))
    assert api.post("/api/config", json={"reviewModel": "n"}).status_code == 401
    reply = api.post("/api/config", json={"reviewModel": "n"}, headers=TOKEN).json()
    assert reply["overrides"] == {"reviewProvider": provider, "reviewModel": "n"}
    assert (reply["fromVariables"], Reviewer().settings.review_model) == (["threshold"], "n")

    configure(reviewModel="o")
    reply = api.post("/api/config", json={"threshold": 90}).json()
    assert (reply["config"]["threshold"], reply["unusable"], reply["warnings"]) == (90, [], [])


def record_a_capped_turn_and_a_pass():
    with Reviewer(scoring(40, 50, 90), max_challenges=1) as reviewer:
        for draft in ("One.", "Two."):
            reviewer.review(turn(draft, session_id="capped", attribution={"team": "a b"}))
        reviewer.review(turn())


@pytest.mark.parametrize(
    "filters",
    [
        *({"text": text} for text in ("No challenges left", "退回次数已用完", " sent back ")),
        {"text": "max-challenges"},
        {"text": "team = a"},
        {"sessionId": " capped\t", "decision": "capped "},
        {"attribution": " team = a b "},
        {"attribution": "a b ", "text": " "},
    ],
)
def test_a_turn_is_found_by_the_pages_words_and_despite_stray_spaces(api, filters):
    record_a_capped_turn_and_a_pass()
    (found,) = api.get("/api/turns", params=filters).json()["items"]
    assert [entry["score"] for entry in found["item"]] == [40, 50]


@pytest.mark.parametrize("day", ["2026-03-01", "2026-03-02"])
def test_a_turn_that_crosses_midnight_is_whole_and_counted_as_in_the_report(api, home, day):
    record_a_capped_turn_and_a_pass()
    (today,) = (home / "answer-reviewer-history").iterdir()
    rows = map(json.loads, today.read_text().splitlines())
    for row, at in zip(rows, ["01T23:59:59", "02T00:00:01", "03T00:00:00"], strict=True):
        moved = json.dumps(row | {"at": f"2026-03-{at}Z"})
        today.with_stem(f"2026-03-{at[:2]}").write_text(moved + "\n")
    found = api.get("/api/turns", params={"since": day, "until": day}).json()
    assert [[entry["score"] for entry in each["item"]] for each in found["items"]] == [[40, 50]]
    report = CliRunner().invoke(main, ["report", "--since", day, "--until", day, "--json"])
    assert found["total"] == json.loads(report.stdout)["total"]


def test_a_checks_verdict_is_listed_and_found_by_its_message(api):
    def is_short(turn):
        return "Private output." if len(turn.reply) > 5 else None

    with Reviewer(checks=[is_short]) as reviewer:
        for reply in ("A long one.", "Yes."):
            reviewer.review(turn(reply, message_id=reply))
    listed = api.get("/api/reviews")
    verdicts = [(e["decision"], e["score"], e["check"]) for e in listed.json()["entries"]]
    assert verdicts == [("pass", None, None), ("steer", None, "is_short")]
    assert "Private" not in listed.text
    (found,) = api.get("/api/reviews", params={"messageId": "A long one."}).json()["entries"]
    assert found["check"] == "is_short"


@pytest.mark.parametrize("key", ["checks", "check", "run"])
def test_neither_the_api_nor_the_file_can_name_a_check(api, configure, key):
    assert api.post("/api/config", json={key: ["os:abort"]}, headers=TOKEN).status_code == 400
    configure(**{key: ["os:abort"]})
    assert f"unknown key '{key}'" in api.get("/api/config").json()["warnings"][0]
    assert Reviewer(scoring(90)).review(turn()).decision == "pass"
