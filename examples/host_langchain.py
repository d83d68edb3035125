"""The reviewer and the policy under LangChain. It runs offline, against a scripted model."""

import httpx2
from host_scripted_model import scripted_provider
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

import dsh_policy
from dsh_reviewer.langchain import ReviewMiddleware

# For a real provider, wrap httpx2.Client() instead. For ainvoke, pass http_async_client too.
http_client = httpx2.Client(transport=dsh_policy.transport(scripted_provider()))
model = ChatOpenAI(model="scripted", api_key=SecretStr("unused"), http_client=http_client)

reviewer = ReviewMiddleware(on_review=lambda review: print(f"[{review.decision}: {review.score}]"))
agent = create_agent(model, middleware=[reviewer])

messages = agent.invoke({"messages": [{"role": "user", "content": "How fast is light?"}]})[
    "messages"
]
print(f"{messages[-1].text} ({len(messages)} messages)")
