"""Images in a state: each server's spelling, what is refused, and what is never kept."""

import json
import re
import sys
from base64 import b64decode, b64encode, encodebytes, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email import message_from_bytes
from importlib import import_module
from typing import Any
from urllib.parse import quote

import openai
import pydantic
import pytest
import typesafe_sdk
from click.testing import CliRunner
from openai.types.chat import ChatCompletionContentPartParam

from dsh_judgment import (
    Cached,
    Client,
    Coalescing,
    HostModelJudge,
    JudgmentError,
    ask_many,
    image,
    noul,
)
from dsh_judgment._cli.ask import ask as ask_command
from dsh_judgment.testing import FakeJudge, FakeServer, Recorder, Replayer
from tests.judgment.pictures import GIF, WEBP, jpeg, png
from tests.judgment.samples import KEY, settings

NOUL = {"q": noul("Is it damaged?")}
FRONT, BACK = image(png()), image(jpeg(640, 480))
STATE = {"note": "Dented on arrival.", "photos": [FRONT, BACK]}
USAGE = {"input_tokens": 900, "output_tokens": 0}


def base64_of(picture):
    return b64encode(picture["data"]).decode()


def url_of(picture):
    return f"data:{picture['media_type']};base64,{base64_of(picture)}"


@pytest.fixture
def server(serve):
    def answer(exchange):
        answers = {"q": {"type": "noul", "noul": 0.9}}
        if exchange.path.endswith("/decisions"):
            answers = [{"type": "predicate", "name": "q", "probability": 0.9}]
        exchange.reply({"model": "m", "answers": answers, "usage": USAGE})

    return serve(answer)


@pytest.fixture
def send(server, connect, monkeypatch):
    """Asks over a preset, and returns the headers and the body that arrived."""
    monkeypatch.setenv("TEST_KEY", KEY)

    def sent(preset, state, **fields):
        url = server.url + ("/v1/decisions" if preset == "openai" else "/v1/systemone")
        connection = {"preset": preset, "baseUrl": url, "model": "m", "credentialRef": "TEST_KEY"}
        result = connect({"connections": {"main": connection | fields}}).ask(state, NOUL)
        assert result.answers["q"].probability == 0.9
        _, headers, body = server.requests[-1]
        return headers, json.loads(body)

    return sent


def test_typesafe_is_sent_what_its_own_sdk_sends(send, server):
    def meaning(request, data_of):
        """The request with each asset's bytes in place of its name, which is arbitrary."""
        assets = request.pop("assets")
        assert {asset["type"] for asset in assets.values()} == {"image"}
        photos = [data_of(assets.pop(name)) for name in request["state"]["photos"]]
        assert not assets
        return request | {"state": request["state"] | {"photos": photos}}

    headers, ours = send("typesafe", STATE)
    assert headers["TypeSafe-Danger-Zone-Images"] == "true"
    assert [asset["format"] for asset in ours["assets"].values()] == ["png", "jpeg"]
    photos = [typesafe_sdk.Image(photo["data"]) for photo in STATE["photos"]]
    with typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=server.url) as sdk:
        questions = {"q": {"type": "noul", "instructions": "Is it damaged?"}}
        sdk.system_one(state=STATE | {"photos": photos}, questions=questions, model="m")
    _, headers, body = server.requests[-1]
    if headers["content-encoding"] == "zstd":  # The SDK compresses whenever it can.
        package = "compression" if sys.version_info >= (3, 14) else "backports"
        body = import_module(f"{package}.zstd").decompress(body)
    form = message_from_bytes(f"content-type: {headers['content-type']}\r\n\r\n".encode() + body)
    parts = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in form.get_payload()
    }
    theirs = meaning(json.loads(parts["request"]), lambda asset: parts[asset["part"]])
    assert meaning(ours, lambda asset: b64decode(asset["data_base64"])) == theirs
    assert "TypeSafe-Danger-Zone-Images" not in send("typesafe", "No image.")[0]


def test_openai_is_sent_what_its_own_sdk_sends(send, server):
    _, ours = send("openai", ["The parcel:", FRONT, BACK])
    content = [{"type": "input_text", "text": "The parcel:"}]
    content += [{"type": "input_image", "image_url": url_of(photo)} for photo in (FRONT, BACK)]
    with openai.OpenAI(api_key=KEY, base_url=server.url + "/v1") as sdk:
        sdk.decisions.create(
            model="m",
            input=[{"role": "user", "content": content}],
            questions=[{"type": "predicate", "name": "q", "instructions": "Is it damaged?"}],
        )
    assert ours == json.loads(server.requests[-1][2])


def test_an_image_keeps_its_place_among_the_parts(send):
    before = '{"note":"Dented on arrival.","photos":['
    parts = send("openai", STATE)[1]["input"][0]["content"]
    said = [part.get("text") or part["image_url"] for part in parts]
    assert said == [before, url_of(FRONT), ",", url_of(BACK), "]}"]
    part = {"type": "image_url", "image_url": {"url": url_of(FRONT)}}
    assert send("openrouter", FRONT)[1]["state"] == [part]
    assert send("openrouter", {"a": FRONT})[1]["state"] == ['{"a":', part, "}"]


@pytest.mark.parametrize(("preset", "spell"), [("ollama", base64_of), ("llama-cpp", url_of)])
def test_local_servers_get_a_list_beside_the_state(send, preset, spell):
    _, request = send(preset, [BACK, "and", FRONT, dict(BACK)])
    assert request["state"] == ["<image 1>", "and", "<image 2>", "<image 1>"]
    assert request["images"] == [spell(BACK), spell(FRONT)]


def test_a_chat_model_gets_content_parts():
    heard = []

    def chat(messages):
        heard.append(messages[-1]["content"])
        usage = {"prompt_tokens": 1500, "completion_tokens": 5}
        return {"choices": [{"message": {"content": '{"q1": 0.9}'}}], "usage": usage}

    assert HostModelJudge(chat).ask(STATE, NOUL).answers["q"].probability == 0.9
    (parts,) = heard
    assert (
        pydantic.TypeAdapter(list[ChatCompletionContentPartParam]).validate_python(parts) == parts
    )
    assert [part["image_url"]["url"] for part in parts[1::2]] == [url_of(FRONT), url_of(BACK)]
    assert "Dented" in parts[0]["text"]
    assert "Is it damaged?" in parts[-1]["text"]


@pytest.mark.parametrize(
    ("connection", "remedy"),
    [
        ({"preset": "local"}, "ask a connection that can"),
        ({"preset": "openai", "images": "none"}, "ask a connection that can"),
        ({"preset": "openrouter"}, "/api/alpha/decisions"),
        (settings()["connections"]["main"], 'images = "typesafe"'),
    ],
)
def test_a_connection_that_cannot_see(connect, respx_mock, ledger_rows, connection, remedy):
    with pytest.raises(JudgmentError, match=f"cannot see images.*{remedy}") as caught:
        connect({"connections": {"main": connection}}).ask(STATE, NOUL)
    assert (caught.value.code, caught.value.phase) == ("invalid-request", "validate-request")
    assert not respx_mock.calls
    assert not ledger_rows()


@pytest.mark.parametrize(
    ("preset", "make", "code", "cause"),
    [
        ("typesafe", lambda: [WEBP], "invalid-request", "PNG or JPEG.* is WEBP"),
        ("typesafe", lambda: [png(), png(279, 300)], "invalid-request", "image 2 .* 279 by 300"),
        ("typesafe", lambda: [jpeg(1568, 1569)], "too-large", "1568 by 1569"),
        ("typesafe", lambda: [png() + bytes(2**24)], "too-large", "16 MiB"),
        ("ollama", lambda: [GIF], "invalid-request", "is GIF"),
        ("openai", lambda: [png(n + 1, 1) for n in range(129)], "too-large", "128 images"),
        ("openai", lambda: [png()] * 1000, "too-large", "32 MiB"),
    ],
)
def test_past_a_known_limit(send, server, preset, make, code, cause):
    with pytest.raises(JudgmentError, match=cause) as caught:
        send(preset, list(map(image, make())))
    assert caught.value.code == code
    assert not server.requests


def test_an_image_is_known_by_its_bytes(tmp_path):
    (tmp_path / "photo.jpg").write_bytes(FRONT["data"])
    sources = [tmp_path / "photo.jpg", str(tmp_path / "photo.jpg"), bytearray(png()), url_of(FRONT)]
    spellings = (
        urlsafe_b64encode(png()).decode(),
        encodebytes(png()).decode(),
        quote(base64_of(FRONT)),
    )
    sources += [f"data:application/octet-stream;base64,{text}" for text in spellings]
    assert all(
        image(source) == {"kind": "image", "media_type": "image/png", "data": png()}
        for source in sources
    )
    assert [image(data)["media_type"] for data in (GIF, WEBP)] == ["image/gif", "image/webp"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"%PDF-1.7", "not a PNG, JPEG, WebP or GIF"),
        (b"", "empty"),
        (png()[:12], "not a PNG"),
        (jpeg(300, 300)[:20], "ends before"),
        ("missing.png", "'missing.png' cannot be read"),
        (".", "cannot be read"),
        (base64_of(FRONT), "taken for a path"),
        (url_of(FRONT)[:103], "base64"),
        ("https://shop.test/a.png", "fetches nothing"),
        (None, "NoneType"),
        *((whole[:-2], "ends before") for whole in (png(), jpeg(300, 300), GIF, WEBP)),
        (url_of(FRONT)[:4022], "ends before"),
        (url_of(FRONT).replace("+", "****", 1), "not valid base64"),
    ],
    ids=range(16),
)
def test_what_is_no_image(source, cause):
    with pytest.raises(JudgmentError, match=cause) as caught:
        image(source)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": url_of(BACK)}},
        {"type": "input_image", "image_url": url_of(BACK)},
        {"type": "image", "source": {"type": "base64", "data": base64_of(FRONT)}},
        {"type": "image", "data": base64_of(BACK), "mimeType": "image/jpeg"},
        {"type": "computer_screenshot", "image_url": url_of(BACK)},
        {"type": "file", "mediaType": "image/jpeg", "url": url_of(BACK)},
        {"inlineData": {"mimeType": "image/jpeg", "data": base64_of(BACK)}},
        {"role": "user", "content": "Look.", "images": [base64_of(BACK)]},
    ],
    ids=["chat", "responses", "anthropic", "mcp", "computer", "ai-sdk", "gemini", "ollama"],
)
def test_a_vendors_own_part_is_refused_with_the_remedy(part):
    fake = FakeJudge()
    for state in (part, [{"content": ["Look:", part]}], [part] * 20, [FRONT, part], url_of(BACK)):
        with pytest.raises(JudgmentError, match=r"billed as text.*image\("):
            fake.ask(state, NOUL)
    assert not fake.asks


@pytest.mark.parametrize(
    "state",
    [
        [{"type": "image", "path": "/9j/a-photo-in-a-folder-with-an-odd-name.png"}],
        [{"type": ["image"], "images": ["a.png"], "note": "Two views of the parcel."}] * 20,
        f"<img src='{url_of(BACK)}'>",
        "data:image/png;base64,AAAA is what the page holds. Is it valid?",
    ],
    ids=range(4),
)
def test_what_only_speaks_of_an_image_is_sent(state):
    fake = FakeJudge()
    fake.ask(state, NOUL)
    assert fake.asks[0].state == state


def test_a_request_id_that_repeats_an_image_is_dropped(serve, connect):
    reply = {"model": "m", "answers": {"q": {"type": "noul", "noul": 0.9}}}
    headers = {"x-request-id": base64_of(FRONT)[100:140]}
    url = serve(lambda exchange: exchange.reply(reply, headers=headers)).url
    main = {"preset": "ollama", "baseUrl": url, "model": "m"}
    assert connect({"connections": {"main": main}}).ask(FRONT, NOUL).request_id is None


def test_an_image_that_is_miswritten_or_in_a_question():
    for state in (FRONT | {"media_type": "image/jpeg"}, FRONT | {"caption": "lost"}):
        with pytest.raises(JudgmentError, match="make it with image"):
            FakeJudge().ask(state, NOUL)
    with pytest.raises(JudgmentError, match=r"image\(data\) in the state"):
        FakeJudge().ask("A parcel.", {"q": noul(["Like this?", FRONT])})


@dataclass
class Claim:
    photo: Any


class Report(pydantic.BaseModel):
    claims: list[Claim]
    cover: Any


class Computed(pydantic.BaseModel, ser_json_bytes="base64"):
    @pydantic.computed_field
    def photo(self) -> Any:
        return image(png())


@pytest.mark.parametrize("spelling", ["typesafe", "ollama", "llama-cpp"])
def test_the_fake_server_sees_images_where_they_stood(spelling):
    report = Report(claims=[Claim(BACK)], cover=FRONT)
    with FakeServer() as server, Client(server.config(images=spelling)) as judge:
        assert judge.ask(report, NOUL).usage.input_tokens < 3000
        with pytest.raises(JudgmentError, match="plain field"):
            judge.ask(Computed(), NOUL)
    assert [ask.state for ask in server.asks] == [{"claims": [{"photo": BACK}], "cover": FRONT}]
    assert report.cover == FRONT


def test_the_fake_server_reads_parts():
    with FakeServer() as server:
        for config in (server.config("openai-decisions"), server.config(images="openrouter")):
            with Client(config) as judge:
                judge.ask(["Look:", image(GIF)], NOUL)
    assert [ask.state for ask in server.asks] == [["Look:", image(GIF)]] * 2


def test_the_last_byte_and_the_place_of_an_image_are_in_the_fingerprint():
    edited = image(FRONT["data"] + b"!")
    states = [[FRONT, BACK], [BACK, FRONT], [edited, BACK], [FRONT, BACK, FRONT]]
    for preset in ("typesafe", "openai", "ollama", "llama-cpp"):
        fingerprint = Client.preset(preset).fingerprint
        assert len({fingerprint(state, NOUL) for state in states}) == len(states)
        assert fingerprint([image(png()), dict(BACK)], NOUL) == fingerprint(states[0], NOUL)


def test_images_through_wrappers_and_many_states():
    fake = FakeJudge()
    states = [{"photo": image(png(2, 2, seed % 3))} for seed in range(9)]
    results = list(ask_many(Cached(fake), states, NOUL))
    assert [result.fingerprint for result in results] == [fake.fingerprint(s, NOUL) for s in states]
    assert len(fake.asks) == 3
    assert all(ask.state in states for ask in fake.asks)

    fake = FakeJudge()
    merging = Coalescing(fake, window_ms=5000, max_questions=2)
    with ThreadPoolExecutor(4) as pool:
        batches = [NOUL, NOUL, *[{"r": noul("Is it wet?")}] * 2]
        list(pool.map(merging.ask, states[:2] * 2, batches))
    assert [len(ask.questions) for ask in fake.asks] == [2, 2]
    assert all(state in [ask.state for ask in fake.asks] for state in states[:2])


def test_no_image_is_kept_or_counted_as_text(serve, home, tmp_path):
    def echo(exchange):
        sent = exchange.json["images"][0]
        exchange.reply({"error": f"bad image {sent[:40]}...{sent[-30:]} or {sent}"}, status=500)

    quota = {"inputTokensPerHour": 20_000}
    config = settings(serve(echo).url, images="ollama", quota=quota)
    with Recorder(Client(config), tmp_path / "tape.jsonl") as judge:
        for _ in range(3):
            with pytest.raises(JudgmentError, match=r"bad image \[image\]") as caught:
                judge.ask(FRONT, NOUL)
    with pytest.raises(JudgmentError, match="answered 500"):
        Replayer(Client(config), tmp_path / "tape.jsonl").ask(FRONT, NOUL)
    files = [path for path in (*home.rglob("*"), tmp_path / "tape.jsonl") if path.is_file()]
    kept = str(caught.value) + "".join(path.read_text("latin-1") for path in files)
    assert not [run for run in re.findall(r"[\w+/]{12}", kept) if run in base64_of(FRONT)]


def test_the_command_takes_images(tmp_path):
    (tmp_path / "a.png").write_bytes(FRONT["data"])
    with FakeServer() as server:
        options = ["--preset", "ollama", "--base-url", server.url(), "--noul", "Is it damaged?"]
        options += ["--image", str(tmp_path / "a.png")]
        for state in ([], ["A parcel."], ["-"]):
            run = CliRunner().invoke(ask_command, options + state, input="Piped.")
            assert run.exit_code == 0, run.output
    assert [ask.state for ask in server.asks] == [FRONT, ["A parcel.", FRONT], ["Piped.", FRONT]]
