"""The reviewer and the policy under OpenAI Agents. It runs offline, against a scripted model."""

import httpx2
from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from host_scripted_model import scripted_provider
from openai import AsyncOpenAI

import dsh_policy
from dsh_reviewer.openai_agents import ReviewedModel

set_tracing_disabled(True)

# For a real provider, wrap httpx2.AsyncClient() instead.
http_client = httpx2.AsyncClient(transport=dsh_policy.transport(scripted_provider()))
model = OpenAIChatCompletionsModel(
    "scripted", AsyncOpenAI(api_key="unused", http_client=http_client)
)

reviewed = ReviewedModel(
    model, on_review=lambda review: print(f"[{review.decision}: {review.score}]")
)
agent = Agent(name="Assistant", model=reviewed)

result = Runner.run_sync(agent, "How fast is light?")
print(f"{result.final_output} ({len(result.to_input_list())} messages)")
