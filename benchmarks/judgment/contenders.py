"""Each client as its users would call it: a function of a state, and a way to close it.

Every peer gets its questions ready-made, in the cheapest form that it takes.
"""

import json
import os
from functools import partial
from importlib.util import find_spec

KEY = "benchmark"


def ours(url, questions, is_async, preset="typesafe", **overrides):
    from dsh_judgment import AsyncClient, Client

    os.environ["BENCHMARK_KEY"] = KEY
    endpoint = f"{url}/v1/{'decisions' if preset == 'openai' else 'systemone'}"
    judge = (AsyncClient if is_async else Client).preset(
        preset, base_url=endpoint, credential_ref="BENCHMARK_KEY", **overrides
    )
    return partial(judge.ask, questions=questions), judge.aclose if is_async else judge.close


def typesafe(url, questions, is_async):
    from typesafe_sdk import AsyncTypeSafeClient, TypeSafeClient

    client = (AsyncTypeSafeClient if is_async else TypeSafeClient)(api_key=KEY, base_url=url)
    wire = {
        name: {"type": question["kind"], "instructions": question["prompt"]}
        | ({"criteria": c} if (c := question.get("options") or question.get("levels")) else {})
        for name, question in questions.items()
    }
    ask = partial(client.system_one, questions=wire, model="jev-1.13.0")
    return ask, client.aclose if is_async else client.close


def openai(url, questions, is_async, as_input=json.dumps):
    from openai import AsyncOpenAI, OpenAI

    client = (AsyncOpenAI if is_async else OpenAI)(api_key=KEY, base_url=f"{url}/v1")
    wire = []
    for name, question in questions.items():
        kind = question["kind"].replace("noul", "predicate")
        wire.append({"type": kind, "name": name, "instructions": question["prompt"]})
        if options := question.get("options"):
            wire[-1]["choices"] = [
                {"value": v} | ({"description": d} if d else {}) for v, d in options.items()
            ]
        if levels := question.get("levels"):
            wire[-1]["levels"] = [{"label": level} for level in levels]

    def ask(state):
        text = state if isinstance(state, str) else as_input(state)
        return client.decisions.create(model="gpt-6-luna", input=text, questions=wire)

    return ask, client.close


def jevclient(url, questions, is_async):
    from jevclient import Choice, JevClient, Noul, Score

    client = JevClient(KEY, base_url=url, model="jev-1.13.0")
    kinds = {"noul": Noul, "choice": Choice, "score": Score}
    typed = {name: kinds[q["kind"]](*list(q.values())[1:]) for name, q in questions.items()}
    return partial(client.ask, questions=typed), client.async_close


SYNC = {
    "typesafe-sdk": typesafe,
    "dsh": ours,
    "dsh fast": partial(ours, transport="fast"),
    "openai": openai,
    "dsh openai": partial(ours, preset="openai"),
}
# jevclient is async only, and needs Python 3.12.
ASYNC = SYNC | ({"jevclient": jevclient} if find_spec("jevclient") else {})
