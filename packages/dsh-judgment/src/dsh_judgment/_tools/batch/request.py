"""What a batch asks about a row, and the key under which the outcome is kept."""

import hashlib
from dataclasses import dataclass
from typing import Any

import msgspec

from dsh_judgment._backends.table import IN_PROCESS
from dsh_judgment._client.call import Call
from dsh_judgment._client.clients import AsyncClient
from dsh_judgment._client.core import settings_of
from dsh_judgment._client.routes import Route
from dsh_judgment._config.prices import cost_usd
from dsh_judgment._errors import not_configured
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._questions.content import encode
from dsh_judgment._tools.inputs.states import is_blank, state_of
from dsh_judgment._wrappers.base import Arguments
from dsh_judgment_contract import JudgmentError, Questions, State
from dsh_support.tables import Row
from dsh_support.vendors.usage import Spent

from .progress import Job

_BYTES_IN_A_TOKEN = 4
_TOKENS_IN_AN_ANSWER = 10


def questions_digest(questions: Questions) -> str:
    return _digest(check_questions(questions).checked)


def _digest(content: object) -> str:
    return hashlib.sha256(encode(content)).hexdigest()


class OneModelClient(AsyncClient):
    """An edit to the settings applies on the next call. This refuses one that changes the model."""

    model: str

    def _prepare(self, route: Route, *rest: Any, **options: Any) -> Call:
        if route.target.settings.model != self.model:
            raise not_configured("the model changed during the run; change it back")
        return super()._prepare(route, *rest, **options)


@dataclass
class Asking:
    judge: OneModelClient
    questions: Questions
    columns: list[str]
    attributes: list[str]
    purpose: str | None
    connection: str | None

    def __post_init__(self) -> None:
        self._settings = settings = settings_of(self.judge, self.purpose, self.connection)
        self._checked = check_questions(self.questions).checked
        self.judge.model = model = settings.model
        server = _digest([settings.protocol, settings.base_url, settings.argmax_tolerance])
        # A whole row is sent without the columns that are meant for the ledger.
        withheld = {name.strip().casefold() for name in self.attributes if not self.columns}
        self.job = Job(2, _digest(self._checked), model, server, self.columns, sorted(withheld))
        self._subject = encode([self.job.questions, model])

    def state(self, row: Row) -> State | JudgmentError:
        return state_of(row, self.columns, self.job.withheld)

    def key(self, row: Row) -> bytes | None:
        """Of the questions, the model and the state, so that nothing else can reuse its answer."""
        if isinstance(state := self.state(row), JudgmentError):
            return None
        return hashlib.sha256(self._subject + msgspec.json.encode(state)).digest()[:16]

    def arguments(self, row: Row) -> Arguments:
        if isinstance(state := self.state(row), JudgmentError):
            raise state
        cells = ((name, row.cell(name)) for name in self.attributes)
        tags = {name: _text(cell) for name, cell in cells if not is_blank(cell)}
        return Arguments(state, self.questions, self.purpose, self.connection, None, tags or None)

    def estimate_usd(self, row: Row) -> float | None:
        """None if the price is not known."""
        if self._settings.protocol in IN_PROCESS:
            return 0.0
        size = len(encode([self.state(row), self._checked]))
        spent = Spent(size // _BYTES_IN_A_TOKEN, _TOKENS_IN_AN_ANSWER * len(self.questions))
        return cost_usd(spent, self._settings, None)


def _text(cell: object) -> str:
    return cell.strip() if isinstance(cell, str) else msgspec.json.encode(cell).decode()
