"""What a form adds to a small ask, for each kind of class."""

import dataclasses
from enum import Enum, IntEnum
from functools import partial
from typing import Annotated

import attrs
import msgspec
import pydantic

from dsh_judgment import Ask, Client, Form
from dsh_support.terminal import print_table

from .bookkeeping import interleaved_us


def annotation(question):
    """The field that asks this very question. Its threshold is checked, and always met."""
    ask = partial(Ask, question["prompt"], at_least=0.1)
    if question["kind"] == "noul":
        return Annotated[bool, ask()]
    if question["kind"] == "choice":
        kind = Enum("Options", {option: option for option in question["options"]})
        meanings = question["options"].values()
    else:
        meanings = question["levels"]
        kind = IntEnum("Levels", [f"level_{number}" for number in range(len(meanings))])
    return Annotated[kind, ask(options=dict(zip(kind, meanings, strict=True)))]


def classes(questions):
    fields = {name: annotation(question) for name, question in questions.items()}
    return {
        "dataclass": dataclasses.make_dataclass("Small", fields.items()),
        "Struct": msgspec.defstruct("Small", list(fields.items())),
        "attrs": attrs.define(type("Small", (), {"__annotations__": fields})),
        "Pydantic": pydantic.create_model("Small", **fields),
    }


def costs(judge, load):
    forms = {name: Form(cls) for name, cls in classes(load.questions).items()}
    first = forms["dataclass"]
    assert judge.fingerprint("x", first.questions) == judge.fingerprint("x", load.questions)
    return interleaved_us(
        {"no form": lambda: judge.ask(load.state(), load.questions)}
        | {name: lambda f=form: f.ask(judge, load.state()) for name, form in forms.items()}
        | {"dataclass, by `read`": lambda: first.read(judge.ask(load.state(), first.questions))}
    )


def report(url, load):
    for title, fields in {"default transport": {}, "fast transport": {"transport": "fast"}}.items():
        connection = {"preset": "llama-cpp", "baseUrl": url, **fields}
        with Client({"connections": {"main": connection}}) as judge:
            spent = costs(judge, load)
        rows = [
            [name, f"{us:.0f}", f"{us / spent['no form'] - 1:.1%}"] for name, us in spent.items()
        ]
        print()
        print_table([title, "CPU µs", "added"], rows)
