"""Scoring with a chat model over HTTP."""

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from dsh_reviewer._settings.providers import ChatProtocol, Provider
from dsh_reviewer._settings.schema import GivenPrice, checked_price
from dsh_reviewer._steps import HOST_LOOP, await_from_thread
from dsh_support.credentials import Key
from dsh_support.drivers import Flow, Step
from dsh_support.http import AsyncSender, Fault, Post, Reply, Sender, TransportError
from dsh_support.live import SettingsError
from dsh_support.vendors.completions import Completed, read_completed
from dsh_support.vendors.echoes import hide_echoes
from dsh_support.vendors.errors import read_error
from dsh_support.vendors.usage import read_spent, with_header_cost

from . import chat_wire as wire
from .base import (
    GAVE_UP_WAITING,
    SEE_THE_CAUSE,
    Job,
    ScoringError,
    TextScorer,
    TransientError,
    refused,
    with_retries,
)

if TYPE_CHECKING:
    import httpx

_FAULTS: dict[Fault, str] = {
    "unreachable": "it cannot be reached; check the base URL, and that the server is up",
    "bad-proxy": "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used",
    "untrusted": "its certificate is not trusted; name its authority in SSL_CERT_FILE",
    "broken": "the connection broke",
    "oversized": "it sent too much",
    "garbled": "its compression is unreadable",
}


class ServerMessage(Exception):
    """A server's own words, without the echoes that can be recognised. Never stored or logged."""


class _Send(Step[Reply]):
    post: Post
    sender: Sender | None
    async_sender: AsyncSender | None

    def run(self) -> Reply:
        if self.sender is None and HOST_LOOP.get():
            return await_from_thread(self.arun(), self.post.timeout_s)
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

    Args:
        base_url: The endpoint's base URL, which ends in `/v1`.
        model: The model's name.
        credential_ref: The name of the variable that holds the key. For each review it is looked
            up in the environment, the stored credentials, `./.env` and then `$DSH_HOME/.env`.
        api_key: The key itself, in place of `credential_ref`.
        protocol: "openai" or "anthropic".
        structured: Whether to ask the server to enforce the verdict's JSON schema.
        extra_body: More fields for each request, such as `{"temperature": 0}`.
        allow_insecure_http: Whether a key may travel over plain HTTP beyond loopback.
        own_model: Whether this is the agent's own model, which may see tool results.
        price: The price to use when a reply states no cost.
        http_client: Your own client, which you close yourself.

    Raises:
        SettingsError: If an argument is bad.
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
        price: GivenPrice | None = None,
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
        self.model: str = model
        self.price = None if price is None else checked_price(price)
        self.own_model = own_model
        self._url = wire.endpoint(self._provider)
        self._headers = wire.headers(self._provider)
        self._limit_name = wire.first_limit_name(self._provider)
        self._sender, self._async_sender = _senders(http_client)
        self._is_async = self._sender is None

    def close(self) -> None:
        if self._sender is not None:
            self._sender.close()

    async def aclose(self) -> None:
        self.close()
        if self._async_sender is not None:
            await self._async_sender.aclose()

    def _complete(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completed]:
        return with_retries(job, partial(self._exchange, job, messages, max_tokens))

    def _exchange(
        self, job: Job, messages: list[dict[str, str]], max_tokens: int
    ) -> Flow[Completed]:
        key, limit_name = self._key(job), self._limit_name
        is_anthropic = self._provider.protocol == "anthropic"
        post = Post(
            self._url,
            wire.encode(self._provider, self.model, messages, {limit_name: max_tokens}),
            job.begin_call(),
            key,
            "x-api-key" if is_anthropic else "authorization",
            self._headers,
        )
        try:
            reply = yield from _Send(post, self._sender, self._async_sender)
        except TransportError as error:
            if not error.was_sent:
                job.waive()
            if error.fault == "timeout":
                raise TimeoutError from error
            kind = TransientError if error.fault in ("unreachable", "broken") else ScoringError
            failure = kind("model-error", f"no reply from {self.model}: {_FAULTS[error.fault]}")
            raise failure from _hidden(str(error), job, post)
        if reply.status == 200:
            return self._read(job, post, reply)
        if reply.status not in GAVE_UP_WAITING:
            job.waive()
        wants_newer_limit = reply.status == 400 and b"max_completion_tokens" in reply.body
        if wants_newer_limit and limit_name == "max_tokens" and not is_anthropic:
            self._limit_name = "max_completion_tokens"
            return (yield from self._exchange(job, messages, max_tokens))
        self._fail(job, post, reply, reply.body)

    def _key(self, job: Job) -> Key | None:
        if (reference := self._provider.credential_ref) is None:
            return self._given_key
        if (key := job.credentials.find(reference)) is None:
            places = f"in the environment or in {job.credentials.path.with_name('.env')}"
            raise ScoringError("not-configured", f"no key was found; set {reference} {places}")
        return key

    def _read(self, job: Job, post: Post, reply: Reply) -> Completed:
        document = wire.decode(reply.body)
        answer, error = read_completed(document), wire.error_in(document)
        spent = with_header_cost(read_spent(document), reply.headers)
        if answer and (answer.ending == "safety" or not (error or answer.ending == "transient")):
            return msgspec.structs.replace(answer, spent=spent)
        if spent.input_tokens is not None or spent.cost_usd is not None:
            job.bill(spent)
        if error:
            self._fail(job, post, reply, error)
        if answer:
            raise TransientError("model-error", f"{self.model} failed before it had finished")
        message = f"the reply is not in the {self._provider.protocol} format; {SEE_THE_CAUSE}"
        said = reply.body.decode(errors="replace")
        raise ScoringError("model-error", message) from _hidden(said, job, post)

    def _fail(self, job: Job, post: Post, reply: Reply, body: object) -> NoReturn:
        error = read_error(body, reply.status, reply.headers)
        failure = refused(error, self.model, reply.retry_after_ms())
        raise failure from _hidden(error.said, job, post)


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


def _hidden(said: str, job: Job, post: Post) -> ServerMessage:
    shown = job.submission
    texts = {"[turn]": [*shown.prompts, shown.reply, *shown.tool_results, *shown.rubric]}
    return ServerMessage(hide_echoes(said, key=post.key, url=post.url, texts=texts))
