"""One request's life, apart from the answering: admitted, recorded, validated and settled."""

import logging
import os
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from dsh_judgment._accounts.events import call_began, call_ended
from dsh_judgment._accounts.ledger.rows import BrokenRule, Dispatch, Ending, Settled
from dsh_judgment._accounts.quota import Counts
from dsh_judgment._answers.results import CallUsage, Result, Unbilled
from dsh_judgment._answers.validator import check_answers, check_model
from dsh_judgment._backends.echoes import hide_in_rejection, safe_request_id, without_echoes
from dsh_judgment._backends.seam import AsyncBackend, Backend, Claimed, Request
from dsh_judgment._backends.server_errors import transport_failure
from dsh_judgment._backends.table import IN_PROCESS
from dsh_judgment._config.prices import cost_usd
from dsh_judgment._errors import failure
from dsh_judgment_contract import JudgmentError
from dsh_support.accounts.emitter import Emitter
from dsh_support.extras import MissingExtraError
from dsh_support.http import TransportError
from dsh_support.text import one_line

from .routes import Route

_log = logging.getLogger("dsh_judgment")
_TURNED_AWAY = ("not-configured", "unauthorized", "payment-required", "rate-limited")
# More than most models count for one. The length of its base64 says nothing about that.
_IMAGE_TOKENS = 4000


class Call:
    """Puts a request to a backend, once.

    Any failure but cancellation becomes a `JudgmentError` that carries the fingerprint and usage.
    """

    def __init__(
        self,
        route: Route,
        request: Request,
        kind: Literal["ask", "health"],
        attribution: Mapping[str, str] | None,
        emitter: Emitter,
        counts: Counts | None,
    ) -> None:
        self.request = request
        self._route = route
        self._kind = kind
        self._attribution = attribution
        self._emitter = emitter
        self._counts = counts
        self._is_in_ledger = route.config.ledger.enabled
        if request.settings.preset == "served":
            # The server records the call. It often shares our home, where the cost would double.
            self._is_in_ledger, request.attribution = False, attribution
        self._fingerprint = route.target.fingerprint(request.outline)
        self._model = request.settings.model
        self._usage: CallUsage | None = None
        self._request_id: str | None = None
        self._shifted: bool | None = None
        self._was_sent = self._may_be_billed = True

    def run(self, backend: Backend) -> Result:
        with self:
            return self._accept(backend.answer(self.request))

    async def arun(self, backend: AsyncBackend) -> Result:
        if self._counts is None or self._route.config.quota_store is None:
            with self:
                return self._accept(await backend.answer(self.request))
        import asyncio

        # Counts on another machine are waited for in a thread, and so outside the block.
        remote, self._counts = self._counts, None
        await asyncio.to_thread(self._admit, remote)
        try:
            with self:
                return self._accept(await backend.answer(self.request))
        finally:
            usage = self._usage or CallUsage(None, None, 0, None)
            loop = asyncio.get_running_loop()
            await asyncio.shield(loop.run_in_executor(None, self._spend, remote, usage))

    def __enter__(self) -> None:
        if self._counts is not None:
            self._admit(self._counts)
        settings, batch = self.request.settings, self.request.batch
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
            len(self.request.body),
            len(batch.checked),
            sorted(batch.option_counts),
            self._attribution,
        )
        if self._is_in_ledger:
            self._emitter.store(self._dispatch.at.date(), self._dispatch)
        self._span = self._emitter.start_span(call_began, self._dispatch)
        self._started = time.perf_counter()

    def _accept(self, claimed: Claimed) -> Result:
        request, spent, target = self.request, claimed.spent, self._route.target
        settings = request.settings
        cost = cost_usd(spent, settings, claimed.model)
        self._usage = CallUsage(spent.input_tokens, spent.output_tokens, self._elapsed_ms(), cost)
        self._request_id = safe_request_id(claimed.request_id, request)
        self._may_be_billed, self._shifted = claimed.may_be_billed, claimed.shifted
        if claimed.error is not None:
            raise claimed.error
        model = check_model(claimed.model, settings.model, settings.expect_model)
        # An alias or a glob accepts any name, even an echo of the state, which must not be stored.
        if model == target.known_model or without_echoes(model, request) == model:
            self._model = target.known_model = model
        answers = check_answers(claimed.answers, request.batch, settings.argmax_tolerance)
        return Result(
            answers,
            request.batch.questions,
            "live",
            self._fingerprint,
            self._usage,
            settings.protocol,
            settings.name,
            self._model,
            self._request_id,
        )

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        usage = self._usage or CallUsage(None, None, self._elapsed_ms(), None)
        if not isinstance(raised, Exception):
            self._settle("ok" if raised is None else "cancelled", usage, None)
            return
        error = self._as_judgment_error(raised)
        error.fingerprint = self._fingerprint
        error.usage = (
            Unbilled(None, None, usage.latency_ms, None) if self._is_free(raised) else usage
        )
        error.request_id = self._request_id
        self._settle("error", usage, error)
        if error is not raised:
            raise error from raised

    def _is_free(self, raised: Exception) -> bool:
        """Whether a failed request is known to have cost nothing."""
        if self._usage is None and isinstance(raised, JudgmentError) and raised.code != "timeout":
            # A model in this process has no bill unless it got as far as reporting one.
            return self.request.settings.protocol in IN_PROCESS or not self._may_be_billed
        return not (self._was_sent and self._may_be_billed)

    def _admit(self, counts: Counts) -> None:
        try:
            try:
                self._counted_in = counts.admit(self._route.limits)
            except OSError as cause:
                message = f"the quota cannot be counted, so the call was not sent: {cause}"
                raise failure("quota-exceeded", "dispatch", message) from cause
        except JudgmentError as error:
            error.fingerprint = self._fingerprint
            raise

    def _as_judgment_error(self, raised: Exception) -> JudgmentError:
        if isinstance(raised, JudgmentError):
            if raised.phase == "validate-response":
                hide_in_rejection(raised, self.request)
            elif raised.code in _TURNED_AWAY:
                self._may_be_billed = False
            return raised
        if isinstance(raised, TimeoutError):
            raised = self.request.post().timed_out()
        if isinstance(raised, TransportError):
            self._was_sent = raised.was_sent
            return transport_failure(self.request, raised)
        if isinstance(raised, MissingExtraError):
            self._was_sent = False
            return failure("not-configured", "dispatch", str(raised))
        message = f"{self.request.settings} failed with an unexpected {type(raised).__name__}"
        return failure("internal", "dispatch", message)

    def _settle(self, outcome: Ending, usage: CallUsage, error: JudgmentError | None) -> None:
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
            usage,
            self._request_id,
            error.code if error else None,
            shifted=self._shifted,
        )
        if broken:
            # A name that only the server used could be anything, the state included.
            asked = broken.question_id
            name = one_line(asked) if asked in self.request.batch.checked else None
            numbers = (broken.option_count, broken.sum, broken.tolerance)
            row.validation = BrokenRule(broken.rule, name, *numbers)
        if outcome == "ok":
            self._route.target.verified_at = row.at
        if self._is_in_ledger:
            # Under the day of its dispatch, so that a call's two rows share a file.
            self._emitter.store(dispatch.at.date(), row, same_file=True)
        if self._counts is not None:
            self._spend(self._counts, usage)
        level = logging.DEBUG if error is None else logging.INFO
        self._emitter.announce(level, self._span, call_ended, dispatch, row, self.request.settings)

    def _spend(self, counts: Counts, usage: CallUsage) -> None:
        if (tokens := usage.input_tokens) is None:
            at_most = len(self.request.outline) + _IMAGE_TOKENS * len(self.request.state.images)
            tokens = at_most if self._may_be_billed else 0
        try:
            if self._was_sent:
                counts.spend(self._route.limits, tokens)
            else:
                counts.refund(self._route.limits, self._counted_in)
        except OSError as error:
            _log.warning("A call's tokens could not be counted against its quota: %s", error)

    def _elapsed_ms(self) -> float:
        return int((time.perf_counter() - self._started) * 1e6) / 1000
