"""What mypy and pyright take for a state, and what they refuse. Checked, never run."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import attrs
import msgspec
import pydantic

from dsh_judgment import Client, Image, Judge, Questions, SecretHeader, ask_many, image


@dataclass(frozen=True)
class Claim:
    photo: Image


class Line(msgspec.Struct):
    price: Decimal


class Customer(pydantic.BaseModel):
    name: str


@attrs.define
class Parcel:
    weight: float


def states(judge: Judge, questions: Questions) -> None:
    judge.ask(Claim(image(Path("parcel.png"))), questions)
    judge.ask(Line(Decimal(1)), questions)
    judge.ask(Customer(name="Ada"), questions)
    judge.ask(Parcel(0.5), questions)
    judge.ask(datetime.now(UTC), questions)
    judge.ask(uuid4(), questions)
    judge.ask(Decimal(1), questions)
    judge.ask(image(b""), questions)
    judge.ask({"lines": [Line(Decimal(1))], "photo": image("parcel.png")}, questions)
    ask_many(judge, [Customer(name="Ada")], questions)
    judge.ask(object(), questions)  # type: ignore
    judge.ask({"a", "set"}, questions)  # type: ignore
    judge.ask(42, questions)  # type: ignore


Client.preset(
    "ollama",
    headers={"X-Title": "Shop", "X-Auth": SecretHeader(credential_ref="GATEWAY_KEY")},
    extra_body={"keep_alive": "1h"},
)
