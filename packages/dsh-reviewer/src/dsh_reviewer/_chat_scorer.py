"""Scoring with a chat model over HTTP."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import tenacity

from dsh_support.credentials import Key
from dsh_support.http import AsyncSender, Post, Reply, Sender, TransportError
from dsh_support.live import SettingsError

from . import _chat_wire as wire
from ._providers import ChatProtocol, Provider
from ._scorer import Completion, Job, ScoringError, TextScorer
from ._steps import Flow, Pause
from ._text import brief

if TYPE_CHECKING:
    import httpx

_ATTEMPTS = 3
_BACKOFF = tenacity.wait_exponential(multiplier=0.25) + tenacity.wait_random(0, 0.1)
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504, 529)
_REMEDIES = {
    401: "; check the key, and that credentialRef names it",
    404: "; check the model's name, and that the base URL ends in /v1",
    413: "; lower maxInputChars",
}


class _TransientError(ScoringError):
    """The same request may succeed in a moment."""

    retry_after_ms: int | None = None


class _Send(msgspec.Struct):
    post: Post
    sender: Sender | None
    async_sender: AsyncSender | None

    def run(self) -> Reply:
        if self.sender is None:
            raise ScoringError("not-configured", "Reviewer needs an httpx.Client as http_client")
        return self.sender.send(self.post)

    async def arun(self) -> Reply:
        if self.async_sender is None:
            raise ScoringError(
                "not-configured", "AsyncReviewer needs an httpx.AsyncClient as http_client"
            )
        return await self.async_sender.send(self.post)


class ChatScorer(TextScorer):
    """Asks a model that speaks OpenAI chat completions or Anthropic Messages.

    `base_url` ends in `/v1`. `credential_ref` names the variable that holds the key, which is
    looked up for each review; `api_key` gives the key itself. `structured` asks the server to
    hold the model to the verdict's JSON schema. `extra_body` adds fields to each request. An
    `http_client` stays yours to close. Raises `SettingsError`.
    """

    def __init__(
        self,
        *,
        base_url: str,
        model: str,
        credential_ref: str | None = None,
        api_key: str | None = None,
        protocol: ChatProtocol = "openai",
        structured: bool = False,
        extra_body: Mapping[str, Any] | None = None,
        allow_insecure_http: bool = False,
        own_model: bool = False,
        http_client: "httpx.Client | httpx.AsyncClient | None" = None,
    ) -> None:
        try:
            if protocol not in ("openai", "anthropic"):
                raise ValueError(f"protocol must be 'openai' or 'anthropic', not {protocol!r}")
            if not model:
                raise ValueError("model must name the model that reviews")
            self._provider = Provider(
                base_url=base_url.strip(),
                protocol=protocol,
                credential_ref=credential_ref,
                allow_insecure_http=allow_insecure_http,
                structured=structured,
                extra_body=dict(extra_body or {}),
            )
            self._given_key = None if api_key is None else _given_key(api_key, self._provider)
        except ValueError as error:
            raise SettingsError(str(error)) from None
        self.model = model
        self.own_model = own_model
        self._url = wire.endpoint(self._provider)
        self._limit_name = wire.first_limit_name(self._provider)
        self._sender, self._async_sender = _senders(http_client)

    def close(self) -> None:
        if self._sender is not None:
            self._sender.close()

    async def aclose(self) -> None:
        self.close()
        if self._async_sender is not None:
            await self._async_sender.aclose()

    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completion]:
        # tenacity only plans each pause here; the driver takes it, blocking or not.
        pauses: list[float] = []
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(_ATTEMPTS)
            | tenacity.stop_before_delay(job.remaining_s()),
            wait=_wait_s,
            sleep=pauses.append,
            reraise=True,
        ):
            if pauses:
                yield Pause(pauses.pop())
            with attempt:
                completion = yield from self._exchange(job, messages, max_tokens)
        return completion

    def _exchange(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completion]:
        key, limit_name = self._key(job), self._limit_name
        is_anthropic = self._provider.protocol == "anthropic"
        post = Post(
            self._url,
            wire.encode(self._provider, self.model, messages, {limit_name: max_tokens}),
            job.begin_call(),
            key,
            "x-api-key" if is_anthropic else "authorization",
            {"anthropic-version": "2023-06-01"} if is_anthropic else {},
        )
        try:
            reply: Reply = yield _Send(post, self._sender, self._async_sender)
        except TransportError as error:
            if error.fault == "timeout":
                raise TimeoutError from error
            kind = _TransientError if error.fault in ("unreachable", "broken") else ScoringError
            raise kind("model-error", f"no reply from {self.model} ({error})") from error
        if reply.status == 200:
            return self._read(job, reply, key)
        if limit_name == "max_tokens" and not is_anthropic and _wants_newer_limit(reply):
            self._limit_name = "max_completion_tokens"
            return (yield from self._exchange(job, messages, max_tokens))
        raise self._refusal(reply, key)

    def _key(self, job: Job) -> Key | None:
        if (reference := self._provider.credential_ref) is None:
            return self._given_key
        if (key := job.credentials.find(reference)) is None:
            raise ScoringError(
                "not-configured", f"no key was found; set {reference} in the environment or in .env"
            )
        return key

    def _read(self, job: Job, reply: Reply, key: Key | None) -> Completion:
        try:
            completion, ending = wire.decode(self._provider, reply.body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise ScoringError(
                "model-error",
                f"the reply is not in the {self._provider.protocol} format: {_said(reply, key)}",
            ) from None
        if ending in ("whole", "cut-off"):
            return completion
        job.bill(completion.input_tokens, completion.output_tokens, completion.cost_usd)
        if ending == "failed":
            raise _TransientError("model-error", f"{self.model} failed before it had finished")
        raise ScoringError("abstained", f"{self.model} or its provider declined to grade")

    def _refusal(self, reply: Reply, key: Key | None) -> ScoringError:
        message = f"HTTP {reply.status} from {self.model}: {_said(reply, key)}"
        if reply.status not in _PASSING_STATUSES:
            return ScoringError("model-error", message + _REMEDIES.get(reply.status, ""))
        error = _TransientError("model-error", message)
        error.retry_after_ms = reply.retry_after_ms()
        return error


def _given_key(value: str, provider: Provider) -> Key:
    if provider.credential_ref is not None:
        raise ValueError("give credential_ref or api_key, not both")
    if not re.fullmatch("[!-~]+", value.strip()):
        raise ValueError("api_key must be one line of ASCII text with no space in it")
    provider.check_safe_for_keys()
    return Key(value.strip(), "environment")


def _senders(
    client: "httpx.Client | httpx.AsyncClient | None",
) -> tuple[Sender | None, AsyncSender | None]:
    # Imported here, so that the other scorers' users never load an HTTP library.
    import httpx

    from dsh_support.http.injected import AsyncInjectedSender, InjectedSender
    from dsh_support.http.pooled import AsyncPooledSender, PooledSender

    if client is None:
        return PooledSender(), AsyncPooledSender()
    if isinstance(client, httpx.AsyncClient):
        return None, AsyncInjectedSender(client)
    if isinstance(client, httpx.Client):
        return InjectedSender(client), None
    raise TypeError("http_client must be an httpx.Client or an httpx.AsyncClient")


def _wants_newer_limit(reply: Reply) -> bool:
    return reply.status == 400 and b"max_completion_tokens" in reply.body


def _said(reply: Reply, key: Key | None) -> str:
    message = wire.error_message(reply.body)
    return brief(key.redact(message) if key else message, 300)


def _wait_s(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, _TransientError) and error.retry_after_ms is not None:
        return error.retry_after_ms / 1000
    return _BACKOFF(state)
