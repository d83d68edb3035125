"""Senders over the caller's own httpx client, which stays the caller's to close."""

import asyncio
import time

import httpx

from dsh_support.drivers import call_within

from . import Body, Post, Reply
from .faults import FAILURES, translate


def _request(client: httpx.Client | httpx.AsyncClient, post: Post) -> httpx.Request:
    return client.build_request(
        "POST", post.url, content=post.body, headers=post.headers(), timeout=post.timeout_s
    )


def _already_read(response: httpx.Response) -> Reply:
    """For a body that a mock transport or an event hook has read and decoded."""
    body = Body()
    body.add(response.content)
    return body.reply(response.status_code, {**response.headers, "content-encoding": "identity"})


class InjectedSender:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    def send(self, post: Post) -> Reply:
        # Another's client times each read alone, so only a second thread can keep the deadline.
        try:
            return call_within(post.timeout_s, lambda: self._exchange(post))
        except FAILURES as error:
            raise translate(error, post) from error

    def _exchange(self, post: Post) -> Reply:
        deadline = time.monotonic() + post.timeout_s
        request = _request(self._client, post)
        response = self._client.send(request, stream=True, follow_redirects=False)
        if response.is_stream_consumed:
            return _already_read(response)
        body = Body()
        try:
            for chunk in response.iter_raw():
                body.add(chunk)
                if time.monotonic() > deadline:
                    raise TimeoutError
        finally:
            response.close()
        return body.reply(response.status_code, dict(response.headers))

    def close(self) -> None:
        pass


class AsyncInjectedSender:
    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    async def send(self, post: Post) -> Reply:
        try:
            async with asyncio.timeout(post.timeout_s):
                return await self._exchange(post)
        except FAILURES as error:
            raise translate(error, post) from error

    async def _exchange(self, post: Post) -> Reply:
        request = _request(self._client, post)
        response = await self._client.send(request, stream=True, follow_redirects=False)
        if response.is_stream_consumed:
            return _already_read(response)
        body = Body()
        try:
            async for chunk in response.aiter_raw():
                body.add(chunk)
        finally:
            await response.aclose()
        return body.reply(response.status_code, dict(response.headers))

    async def aclose(self) -> None:
        pass
