"""Other people's clients, unmodified, against a served judge."""

import asyncio
import base64
import gzip
import json
import shutil
import subprocess
import sys
from enum import Enum

import openai
import pytest
import typesafe_sdk

from dsh_judgment import image
from dsh_judgment.testing import Abstains, AsyncFakeJudge, FakeJudge, FakeServer
from tests.judgment.pictures import png
from tests.manual import blocks

from .conftest import BODY, NOUL, TOKEN

ANSWERS = {"urgent": 0.9, "team": {"it": 0.8, "hr": 0.2}, "mood": [0.2, 0.5, 0.3]}
LEVELS = ["calm", "vexed", "livid"]


def typesafe(server):
    return typesafe_sdk.TypeSafeClient(api_key=TOKEN, base_url=server.url)


def open_ai(server):
    return openai.OpenAI(api_key=TOKEN, base_url=f"{server.url}/v1")


@pytest.mark.parametrize("fake", [FakeJudge, AsyncFakeJudge])
def test_the_jevcompat_suite_passes(served, fake):
    runner = pytest.importorskip("jevcompat.runner")
    report = runner.run(served(fake()).url, key=TOKEN)
    assert report.verdict == "conformant"
    # The first is for servers without a key, the second for those that refuse a model's name.
    others = {each.id: each.status for each in report.results if each.status != "pass"}
    assert others == {"auth.ignored-when-off": "skip", "errors.shape": "skip"}


def test_typesafes_client(served):
    questions = {
        "urgent": NOUL,
        "team": {"type": "choice", "criteria": {"hr": None, "it": "Computers"}},
        "mood": {"type": "score", "criteria": LEVELS},
    }
    with typesafe(served(FakeJudge(ANSWERS))) as client:
        reply = client.system_one(state={"body": "Long. " * 500}, questions=questions)
        assert [model.name for model in client.models.list().models] == ["fake"]
    urgent, team, mood = (reply.answers[name] for name in questions)
    assert (urgent.noul, team.choice, mood.score) == (0.9, "it", pytest.approx(1.1))
    assert team.confidence == pytest.approx(0.6)
    assert list(mood.legend.values()) == LEVELS
    assert reply.request_id


def test_typesafes_client_uploads_images_and_none_is_dropped(served):
    first, second = png(seed=1), png(seed=2)
    placed, mentioned = typesafe_sdk.Image(first), typesafe_sdk.Image(second)
    state = {"photo": placed, "note": f"Compare {mentioned}"}
    with typesafe(served(judge := FakeJudge())) as client:
        client.system_one(state=state, questions={"q": NOUL}, assets={str(mentioned): mentioned})
    read = {"photo": image(first), "note": "Compare <image 1>"}
    assert judge.asks[0].state == [read, "<image 1>", image(second)]


def test_a_compressed_body_is_read_by_the_fake_server_too(served):
    pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    state = "Long enough to be compressed. " * 100
    with FakeServer() as fake, typesafe_sdk.TypeSafeClient(api_key="k", base_url=fake.origin) as to:
        to.system_one(state=state, questions={"q": NOUL})
    with typesafe(served(judge := FakeJudge())) as client:
        client.system_one(state=state, questions={"q": NOUL})
    assert fake.asks[0].state == judge.asks[0].state == state


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (gzip.compress(json.dumps(BODY).encode()), "gzip", 200),
        (gzip.compress(json.dumps(BODY).encode())[:-9], "gzip", 422),
        (gzip.compress(b" " * 33 * 2**20, 1), "gzip", 413),
        (b"{}", "br", 415),
    ],
    ids=["whole", "cut off", "too large once unpacked", "unknown"],
)
def test_content_encodings(served, body, encoding, status):
    headers = {"content-type": "application/json", "content-encoding": encoding}
    assert served(FakeJudge()).post(None, content=body, headers=headers).status_code == status


def test_openais_client(served):
    judge = FakeJudge({"q1": Abstains("no-answer"), "q2": "false", "q3": 2, "q4": 0.25})
    levels = [{"label": "0", "description": "calm"}, {"label": "vexed"}]
    levels.append({"label": "livid", "description": "shouts"})
    questions = [
        {"type": "predicate", "name": "named", "instructions": "Is it so?"},
        {"type": "choice", "instructions": "?", "choices": [{"value": True}, {"value": False}]},
        {"type": "score", "instructions": "How cross?", "levels": levels},
        {"type": "predicate", "instructions": [{"type": "input_text", "text": "In parts?"}]},
    ]
    with open_ai(served(judge)) as client:
        reply = client.decisions.create(model="any", input="Text", questions=questions)
        assert [model.id for model in client.models.list()] == ["fake"]
    refused, chosen, rated, last = reply.answers
    assert (refused.type, refused.name, chosen.name) == ("refusal", "named", None)
    assert (chosen.choice, rated.score, last.probability) == (False, 2, 0.25)
    assert [entry.value for entry in chosen.probabilities] == [True, False]
    assert [entry.label for entry in rated.probabilities] == ["0", "vexed", "livid"]
    assert reply.usage.total_tokens == reply.usage.input_tokens > 0
    asked = judge.asks[0].questions
    assert asked["q3"]["levels"] == ["calm", "vexed", "livid: shouts"]
    assert asked["q4"]["prompt"] == "In parts?"


def test_a_conversation_keeps_its_roles_and_images(served):
    url = "data:image/png;base64," + base64.b64encode(png()).decode()
    parts = [{"type": "input_json", "data": {"id": 7}}, {"type": "input_image", "image_url": url}]
    given = [{"role": "system", "content": "Be fair."}, {"role": "user", "content": parts}]
    server = served(judge := FakeJudge())
    assert server.decide(given, {"type": "predicate", "instructions": "?"}).status_code == 200
    assert judge.asks[0].state == [given[0], {"role": "user", "content": [{"id": 7}, image(png())]}]


class Team(Enum):
    HR = "hr"
    IT = "it"


@pytest.mark.parametrize("protocol", ["system-one", "typesafe", "openai-decisions"])
def test_pydantic_ais_models(served, protocol):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic import BaseModel, Field
    from pydantic_ai.models.openai_decisions import OpenAIDecisionsModel
    from pydantic_ai.models.system_one import SystemOneModel
    from pydantic_ai.models.typesafe import TypeSafeModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.system_one import SystemOneProvider
    from pydantic_ai.providers.typesafe import TypeSafeProvider

    class Triage(BaseModel):
        urgent: bool = Field(description="Must somebody act today?")
        team: Team = Field(description="Who mends it?")

    url = served(FakeJudge(ANSWERS)).url
    model, provider, url = {
        "system-one": (SystemOneModel, SystemOneProvider, url),
        "typesafe": (TypeSafeModel, TypeSafeProvider, url),
        "openai-decisions": (OpenAIDecisionsModel, OpenAIProvider, f"{url}/v1"),
    }[protocol]
    agent = pydantic_ai.Agent(
        model("any", provider=provider(base_url=url, api_key=TOKEN)), output_type=Triage
    )
    assert asyncio.run(agent.run("The printer is on fire.")).output == Triage(
        urgent=True, team=Team.IT
    )


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_the_guides_fetch_from_node(served):
    [script] = blocks("docs/guides/serve.md", "js")
    url = served(FakeJudge({"urgent": 0.9, "team": "billing"})).url
    script = script.replace("http://127.0.0.1:8765", url)
    printed = subprocess.check_output(["node", "--input-type=module", "-e", script], text=True)
    assert printed.split() == ["0.9", "billing"]
