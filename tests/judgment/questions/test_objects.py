"""States that are, or hold, the caller's own objects."""

import json
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from dsh_judgment import Cached, Client, Coalescing, JudgmentError, Retrying, ask_many, noul
from dsh_judgment.testing import FakeJudge, FakeServer
from tests.judgment.samples import QUESTIONS, Team, settings
from tests.manual import ROOT

NOUL = {"q": noul("Is it late?")}
ID = UUID("12345678-1234-5678-1234-567812345678")
WHEN = datetime(2027, 1, 2, 3, 4, 5, 600, UTC)


@dataclass
class Order:
    id: UUID = ID
    total: Decimal = Decimal("12.50")
    due: date = date(2027, 1, 2)
    team: Team = Team.IT
    extra: Any = field(default_factory=list)


class Line(msgspec.Struct, rename="camel", tag=True, omit_defaults=True):
    unit_price: Any
    status: str = "still open"
    notes: list[str] = []
    gift: bool | msgspec.UnsetType = msgspec.UNSET


class Point(msgspec.Struct, array_like=True, tag="p"):
    x: int
    y: int


@attrs.define
class Parcel:
    weight: Any
    _cache: int = 0


class Customer(pydantic.BaseModel):
    since: datetime = WHEN
    site: pydantic.HttpUrl = pydantic.HttpUrl("https://shop.test/")
    password: pydantic.SecretStr = pydantic.SecretStr("hunter2")
    card: str = "4111"
    extra: Any = None

    @pydantic.field_serializer("card", when_used="json")
    def hide(self, card):
        return "hidden"


def sent(state):
    with FakeServer() as server, Client(server.config()) as judge:
        judge.ask(state, NOUL)
    return server.asks[0].state


@pytest.mark.parametrize(
    "state",
    [
        Order(extra=[Line(Decimal("1e3")), Point(1, 2), Parcel(0.5)]),
        Line(1, "closed", ["fragile"], True),
        {"at": [WHEN, WHEN.astimezone(timezone(timedelta(hours=8))), WHEN.replace(tzinfo=None)]},
        [time(9, 30), timedelta(days=1, seconds=5), (ID, None)],
        [{"id": ID, "n": n} for n in range(50)],
        Order(extra=[{ID: 1, date(2027, 1, 2): 2}] * 20),
        date(2027, 1, 2),
        ID,
        Decimal("0.10"),
    ],
)
def test_an_object_is_sent_as_msgspec_writes_it(state):
    usual = msgspec.json.decode(msgspec.json.encode(state))
    assert json.dumps(sent(state)) == json.dumps(usual)
    judge = Client(settings())
    assert judge.fingerprint(state, QUESTIONS) == judge.fingerprint(usual, QUESTIONS)


def test_an_enum_as_a_key_is_sent_as_its_value():
    assert sent([{Team.IT: 3}] * 20) == [{"it": 3}] * 20


def test_a_model_is_sent_as_pydantic_writes_it():
    customer = Customer(extra={7: Order()})
    assert sent([customer]) == [json.loads(customer.model_dump_json())]
    assert (sent(customer)["card"], sent(customer)["password"]) == ("hidden", "**********")


def test_a_pydantic_dataclass_hides_what_it_excludes():
    @pydantic.dataclasses.dataclass
    class Login:
        password: pydantic.SecretStr
        token: str = pydantic.Field(exclude=True)

    assert sent(Login("hunter2", "t0ken")) == {"password": "**********"}


@pytest.mark.parametrize("record", [{ID: 1, str(ID): 2}, {1: "a"}, {(1, 2): "a"}])
def test_keys_with_no_text_of_their_own(record):
    with pytest.raises(JudgmentError, match="key that is not text"):
        FakeJudge().ask(Order(extra=record), NOUL)


@pytest.mark.parametrize(
    "holder", [Order, Customer, lambda extra: Line(extra), lambda extra: Parcel(extra)]
)
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (float("nan"), "NaN"),
        (Decimal("Infinity"), "infinity"),
        ({"a", "b"}, "set"),
        (b"secret", "bytes"),
        (object(), "JSON"),
        (iter("ab"), "terator"),
        ("secret \ud800", "JSON"),
    ],
    ids=["nan", "infinity", "set", "bytes", "object", "iterator", "surrogate"],
)
def test_what_json_lacks_is_refused_inside_an_object(holder, value, cause):
    with pytest.raises(JudgmentError, match=cause) as caught:
        FakeJudge().ask(holder(extra=[{"x": value}]), NOUL)
    assert caught.value.validation.rule == "state-serializable"
    assert "secret" not in str(caught.value)


def test_objects_that_hold_themselves_or_multiply():
    order, customer, shared = Order(), Customer(), Order(extra="x" * 1000)
    order.extra, customer.extra = [order, order], [customer]
    for _ in range(25):
        shared = Order(extra=[shared, shared])
    for state, cause in [(order, "contains itself"), (customer, "Customer"), (shared, "32 MiB")]:
        with pytest.raises(JudgmentError, match=cause):
            FakeJudge().ask(state, NOUL)
    with pytest.raises(JudgmentError, match="not type"):
        FakeJudge().ask(Order, NOUL)


def test_another_process_gives_the_same_fingerprint():
    state = [Order(), Line(1), Customer()]
    program = (
        "import pickle, sys; from dsh_judgment import Client;"
        "config, *request = pickle.load(sys.stdin.buffer);"
        "print(Client(config).fingerprint(*request))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps((settings(), state, NOUL)),
        env=os.environ | {"PYTHONHASHSEED": "7"},
        cwd=ROOT,
    )
    assert printed.decode().strip() == Client(settings()).fingerprint(state, NOUL)


def test_objects_pass_through_wrappers():
    fake = FakeJudge()
    judge = Cached(Coalescing(Retrying(fake), window_ms=1))
    sources = [judge.ask(state, NOUL).source for state in (Order(), Order(), Customer())]
    assert sources == ["live", "cache", "live"]
    assert [ask.state for ask in fake.asks] == [Order(), Customer()]


def test_many_states_are_read_as_they_were_when_yielded():
    def reused():
        order = Order()
        for order.extra in range(20):
            yield order

    fake = FakeJudge()
    assert len({result.fingerprint for result in ask_many(fake, reused(), NOUL)}) == 20
    assert sorted(ask.state["extra"] for ask in fake.asks) == list(range(20))
