"""Adding up what several requests consumed, so that one result or error accounts for them all."""

import time

from dsh_judgment._answers import results
from dsh_judgment_contract import JudgmentError, Questions, Result
from dsh_support.drivers import Flow

from .base import Put
from .sharing import elapsed_ms, no_usage


def may_be_billed(outcome: Result | JudgmentError) -> bool:
    """False only if the outcome is known to have cost this caller nothing."""
    if not isinstance(outcome, JudgmentError):
        return outcome.source == "live"
    if outcome.usage is None:
        # Our clients always give a usage once they have sent something. Other judges may not.
        return outcome.code == "timeout"
    return not isinstance(outcome.usage, results.Unbilled)


def reports_a_charge(error: JudgmentError) -> bool:
    return bool(error.usage and (error.usage.input_tokens or error.usage.cost_usd))


class Bill:
    """A running total. An amount is unknown once a request that may be billed leaves it out."""

    def __init__(self) -> None:
        self.requests = 0
        """How many of the outcomes may have been billed."""
        self.unpriced = 0
        """How many of those reported no cost."""
        self.known_cost_usd = 0.0
        self._input_tokens: int | None = 0
        self._output_tokens: int | None = 0
        self._started = time.perf_counter()

    def add(self, outcome: Result | JudgmentError) -> None:
        if not may_be_billed(outcome):
            return
        usage = outcome.usage or results.CallUsage(None, None, 0, None)
        self.requests += 1
        self.unpriced += usage.cost_usd is None
        self.known_cost_usd += usage.cost_usd or 0
        self._input_tokens = _plus(self._input_tokens, usage.input_tokens)
        self._output_tokens = _plus(self._output_tokens, usage.output_tokens)

    def pay_for(self, put: Put) -> Flow[Result]:
        """Make one more request, whose result or error carries the whole bill."""
        try:
            result = yield from put
        except JudgmentError as error:
            self.add(error)
            self.on_error(error)
            raise
        self.add(result)
        return self.on_result(result, put.ask.questions)

    def usage(self) -> results.CallUsage:
        """The total, with the time since the bill was opened as its latency."""
        if not self.requests:
            return no_usage(self._started)
        cost_usd = None if self.unpriced else self.known_cost_usd
        latency_ms = elapsed_ms(self._started)
        return results.CallUsage(self._input_tokens, self._output_tokens, latency_ms, cost_usd)

    def on_result(self, result: Result, questions: Questions) -> results.Result:
        """A copy of a result, which has been added already, that carries the whole bill."""
        return results.Result(
            result.answers,
            dict(questions),
            "live" if self.requests else result.source,
            result.fingerprint,
            self.usage(),
            result.provider,
            result.connection,
            result.model,
            result.request_id,
        )

    def on_error(self, error: JudgmentError) -> JudgmentError:
        """Make an error, which has been added already, carry the whole bill."""
        if self.requests:
            error.usage = self.usage()
        return error


def _plus(total: int | None, amount: int | None) -> int | None:
    return None if total is None or amount is None else total + amount
