"""An agent with all three packages on, set up by variables alone."""

import httpx2
import openai

import dsh_policy
from dsh_judgment import Client, noul
from dsh_reviewer import AsyncReviewer, Reviewer


class Shop:
    def __init__(self, stream=False, scorer=None, **options):
        self.judge = Client()
        self.reviewer = Reviewer(scorer, **options)
        self.async_reviewer = AsyncReviewer(scorer, **options)
        self.request = {"model": "agent", "stream": stream}
        sync, other = (
            kind(transport=dsh_policy.transport(kind(verify=False), judge=self.judge))
            for kind in (httpx2.Client, httpx2.AsyncClient)
        )
        self.model = openai.OpenAI(http_client=sync)
        self.async_model = openai.AsyncOpenAI(http_client=other)

    def _screen(self, messages):
        self.judge.ask(messages[0]["content"], {"civil": noul("Is it a civil message?")})

    def answer(self, prompt, attribution=None):
        def agent(messages):
            self._screen(messages)
            return self.model.chat.completions.create(messages=messages, **self.request)

        return self.reviewer.run(agent, prompt, attribution=attribution)

    async def aanswer(self, prompt, attribution=None):
        async def agent(messages):
            self._screen(messages)
            return await self.async_model.chat.completions.create(messages=messages, **self.request)

        return await self.async_reviewer.run(agent, prompt, attribution=attribution)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in (self.reviewer, self.model, self.judge):
            each.close()
