"""One request's life, apart from the sending: admitted, recorded, read and settled."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING, Literal, Self

from dsh_judgment._accounts.ledger.rows import BrokenRule, Dispatch, Outcome, RowUsage, Settled
from dsh_judgment._accounts.ledger.writer import LedgerWriter
from dsh_judgment._accounts.quota import Counts, uncountable
from dsh_judgment._answers.results import Result, Usage
from dsh_judgment._answers.validator import check_answers, check_model
from dsh_judgment._backends.echoes import hide_in_rejection, safe_request_id, without_echoes
from dsh_judgment._backends.protocols.host_model import check_read_whole
from dsh_judgment._backends.replies import read_document, read_request_id, read_usage
from dsh_judgment._backends.server_errors import server_failure, transport_failure
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import Batch
from dsh_judgment_contract import JudgmentError, State
from dsh_support.extras import MissingExtraError
from dsh_support.http import Post, Reply, TransportError
from dsh_support.text import one_line

from .routes import Route

if TYPE_CHECKING:
    from dsh_judgment._accounts.telemetry import CallSpan

_log = logging.getLogger("dsh_judgment")
_TURNED_AWAY = ("not-configured", "unauthorized", "payment-required", "rate-limited")


class Call:
    """Send `post` inside `with call:`, and hand the reply to `read`.

    Leaving the block settles the call, and turns any failure but cancellation into a
    `JudgmentError` that carries the fingerprint and the usage.
    """

    def __init__(
        self,
        route: Route,
        state: State,
        batch: Batch,
        post: Post,
        kind: Literal["ask", "health"],
        attribution: Mapping[str, str] | None,
        ledger: LedgerWriter | None,
        counts: Counts | None,
    ) -> None:
        self.post = post
        self.settings = route.target.settings
        self._route = route
        self._state = state
        self._batch = batch
        self._kind = kind
        self._attribution = attribution
        self._ledger = ledger
        self._counts = counts
        self._fingerprint = route.target.fingerprint(post.body)
        self._model = self.settings.model
        self._usage: Usage | None = None
        self._request_id: str | None = None
        self._was_sent = self._may_be_billed = True

    def __enter__(self) -> Self:
        if self._counts is not None:
            self._admit(self._counts)
        settings = self.settings
        self._dispatch = Dispatch(
            1,
            os.urandom(12).hex(),
            datetime.now(UTC),
            self._route.purpose,
            settings.name,
            settings.model,
            self._fingerprint,
            self._kind,
            settings.protocol,
            settings.endpoint,
            settings.argmax_tolerance,
            len(self.post.body),
            len(self._batch.checked),
            sorted(self._batch.option_counts),
            self._attribution,
        )
        if self._ledger is not None:
            self._ledger.write(self._dispatch.at.date(), self._dispatch)
        self._span = _start_span(self._dispatch) if "opentelemetry.trace" in sys.modules else None
        self._started = time.perf_counter()
        return self

    def read(self, reply: Reply) -> Result:
        latency_ms = self._elapsed_ms()
        settings, target = self.settings, self._route.target
        if not 200 <= reply.status < 300:
            self._request_id = safe_request_id(read_request_id(reply, {}), self.post)
            self._may_be_billed = _may_have_begun(reply.status)
            raise server_failure(reply, settings, self._hide)
        document = {}
        try:
            document = read_document(reply, settings.protocol)
        finally:
            self._request_id = safe_request_id(read_request_id(reply, document), self.post)
        self._usage = read_usage(document, settings, latency_ms)
        # Some gateways have sent their 200 before they learn of the failure.
        if document.get("error") and not document.get("answers"):
            raise server_failure(reply, settings, self._hide)
        if settings.protocol == "host-model":
            check_read_whole(self.post.body, document)
        claims = target.protocol.claims(settings, document, self._batch)
        model = check_model(document.get("model"), settings.model, settings.expect_model)
        # An alias or a glob lets any name through, and the name is stored.
        if model == target.known_model or self._hide(model) == model:
            self._model = target.known_model = model
        answers = check_answers(claims, self._batch, settings.argmax_tolerance)
        return Result(
            answers,
            self._batch.questions,
            "live",
            self._fingerprint,
            self._usage,
            settings.protocol,
            settings.name,
            self._model,
            self._request_id,
        )

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        usage = self._usage or Usage(None, None, self._elapsed_ms(), None)
        if not isinstance(raised, Exception):
            self._settle("ok" if raised is None else "cancelled", usage, None)
            return
        error = self._as_judgment_error(raised)
        error.fingerprint = self._fingerprint
        error.usage = usage
        error.request_id = self._request_id
        self._settle("error", usage, error)
        if error is not raised:
            raise error from raised

    def counts_remotely(self) -> bool:
        """Whether async code must use `async with`, which waits for the counts in a thread."""
        return self._counts is not None and self._route.config.quota_store is not None

    async def __aenter__(self) -> Self:
        import asyncio

        assert self._counts is not None
        self._remote, self._counts = self._counts, None
        await asyncio.to_thread(self._admit, self._remote)
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        import asyncio

        try:
            self.__exit__(kind, raised, traceback)
        finally:
            usage = self._usage or Usage(None, None, 0, None)
            loop = asyncio.get_running_loop()
            await asyncio.shield(loop.run_in_executor(None, self._spend, self._remote, usage))

    def _admit(self, counts: Counts) -> None:
        try:
            try:
                self._counted_in = counts.admit(self._route.limits)
            except OSError as cause:
                raise uncountable(cause) from cause
        except JudgmentError as error:
            error.fingerprint = self._fingerprint
            raise

    def _as_judgment_error(self, raised: Exception) -> JudgmentError:
        if isinstance(raised, JudgmentError):
            if raised.phase == "validate-response":
                hide_in_rejection(raised, self.post, self._state, self._batch)
            elif raised.code in _TURNED_AWAY:
                self._may_be_billed = False
            return raised
        if isinstance(raised, TransportError):
            self._was_sent = raised.was_sent
            return transport_failure(raised, self.settings, self._hide)
        if isinstance(raised, MissingExtraError):
            self._was_sent = False
            return failure("not-configured", "dispatch", str(raised))
        message = f"{self.settings} failed with an unexpected {type(raised).__name__}"
        return failure("internal", "dispatch", message)

    def _settle(self, outcome: Outcome, usage: Usage, error: JudgmentError | None) -> None:
        dispatch, broken = self._dispatch, error and error.validation
        row = Settled(
            1,
            dispatch.id,
            datetime.now(UTC),
            dispatch.purpose,
            dispatch.connection,
            self._model,
            dispatch.fingerprint,
            outcome,
            RowUsage(usage.input_tokens, usage.output_tokens, usage.latency_ms, usage.cost_usd),
            self._request_id,
            error.code if error else None,
        )
        if broken:
            # A name that only the server used could be anything, the state included.
            asked = broken.question_id
            name = one_line(asked) if asked in self._batch.checked else None
            numbers = (broken.option_count, broken.sum, broken.tolerance)
            row.validation = BrokenRule(broken.rule, name, *numbers)
        if outcome == "ok":
            self._route.target.verified_at = row.at
        if self._ledger is not None:
            self._ledger.write(dispatch.at.date(), row)
        if self._counts is not None:
            self._spend(self._counts, usage)
        if self._span is not None:
            self._span.end(row)
        level = logging.DEBUG if error is None else logging.INFO
        if _log.isEnabledFor(level):
            ending = row.error_code or outcome
            _log.log(
                level,
                "Call %s to %s: %s in %.0f ms",
                row.id,
                self.settings,
                ending,
                usage.latency_ms,
            )

    def _spend(self, counts: Counts, usage: Usage) -> None:
        if (tokens := usage.input_tokens) is None:
            tokens = len(self.post.body) if self._may_be_billed else 0
        try:
            if self._was_sent:
                counts.spend(self._route.limits, tokens)
            else:
                counts.refund(self._route.limits, self._counted_in)
        except OSError as error:
            _log.warning("A call's tokens could not be counted against its quota: %s", error)

    def _elapsed_ms(self) -> float:
        return int((time.perf_counter() - self._started) * 1e6) / 1000

    def _hide(self, said: str) -> str:
        return without_echoes(said, self.post, self._state, self._batch)


def _may_have_begun(status: int) -> bool:
    """Whether a server may have read the state before it failed, and not just turned it away."""
    return status == 408 or (status >= 500 and status not in (501, 503, 529))


def _start_span(row: Dispatch) -> "CallSpan | None":
    """Only a program that has imported OpenTelemetry can be listening, so no other pays for it."""
    telemetry = _telemetry()
    return None if telemetry is None else telemetry(row)


@cache
def _telemetry() -> "type[CallSpan] | None":
    try:
        from dsh_judgment._accounts.telemetry import CallSpan
    except (ImportError, TypeError):
        _log.warning("No spans or metrics are recorded; they need opentelemetry-api>=1.30")
        return None
    return CallSpan
