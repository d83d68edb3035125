"""The reviewer and the policy under Pydantic AI. It runs offline, against a scripted model."""

import httpx2
from host_scripted_model import scripted_provider
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import dsh_policy
from dsh_reviewer.pydantic_ai import ReviewCapability

# For a real provider, wrap httpx2.AsyncClient() instead.
http_client = httpx2.AsyncClient(transport=dsh_policy.transport(scripted_provider()))
provider = OpenAIProvider(api_key="unused", http_client=http_client)

reviewer = ReviewCapability(on_review=lambda review: print(f"[{review.decision}: {review.score}]"))
agent = Agent(OpenAIChatModel("scripted", provider=provider), capabilities=[reviewer])

result = agent.run_sync("How fast is light?")
print(f"{result.output} ({len(result.all_messages())} messages)")
