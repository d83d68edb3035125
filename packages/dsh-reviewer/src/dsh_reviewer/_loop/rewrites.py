"""What the agent consumed to write a draft again, as its responses report it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dsh_reviewer._reviews.results import Usage
from dsh_reviewer._scorers.base import Completion, spent_on
from dsh_reviewer._turns.messages import get
from dsh_support.vendors.charges import reply_shows_other_charges
from dsh_support.vendors.prices import Price, cost_at, price_of
from dsh_support.vendors.usage import read_spent, with_header_cost


def usage_of(
    responses: Iterable[object], prices: Mapping[str, Price], seconds: float = 0.0
) -> Usage:
    """One call for each response. That of anything unreadable, such as None, is unknown."""
    timed = Usage(latency_ms=round(seconds * 1000, 3))
    return sum((_usage(response, prices) for response in responses), timed)


def _usage(response: object, prices: Mapping[str, Price]) -> Usage:
    response = as_completion(response) or response
    if isinstance(response, Completion):
        spent, model = spent_on(response), response.model
    else:
        dump = getattr(response, "model_dump", None)
        document = dump(by_alias=True, warnings=False) if callable(dump) else response
        spent, model = read_spent(document), get(document, "model", "modelVersion")
    return Usage(
        calls=1,
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cost_usd=cost_at(price_of(model if isinstance(model, str) else None, prices), spent),
        complete=spent.input_tokens is not None and spent.output_tokens is not None,
    )


def as_completion(response: Any, model: str | None = None) -> Completion | None:
    """The bill in a LangChain message or an OpenAI Agents response, which write 0 for unknown."""
    if isinstance(usage := getattr(response, "usage_metadata", None), dict):
        details, about = usage.get("input_token_details") or {}, response.response_metadata
        reported = about.get("token_usage") or about.get("usage")
        return Completion(
            "",
            usage["input_tokens"] or None,
            usage["output_tokens"] if usage["input_tokens"] else None,
            with_header_cost(read_spent({"usage": reported}), about.get("headers") or {}).cost_usd,
            model=about.get("model_name"),
            cached_tokens=details.get("cache_read"),
            cache_write_tokens=details.get("cache_creation")
            or details.get("ephemeral_5m_input_tokens"),
            has_other_charges=reply_shows_other_charges(about, [usage, reported]),
        )
    if hasattr(usage := getattr(response, "usage", None), "request_usage_entries"):
        counts: Any = usage
        details = counts.input_tokens_details.model_dump(warnings=False)
        items = [{"type": get(item, "type")} for item in getattr(response, "output", ())]
        return Completion(
            "",
            counts.input_tokens or None,
            counts.output_tokens if counts.input_tokens else None,
            model=model,
            cached_tokens=details.get("cached_tokens"),
            cache_write_tokens=details.get("cache_write_tokens"),
            has_other_charges=reply_shows_other_charges(
                {"output": items}, [details, getattr(response, "raw_usage", None)]
            ),
        )
    return None


def responses_in(returned: object, added: Sequence[object], has_acted: bool) -> list[object]:
    """Those of one call to the agent given to `run`, which added these messages."""
    if isinstance(raw := getattr(returned, "raw_responses", None), list):
        model = getattr(getattr(returned, "last_agent", None), "model", None)
        name = model if isinstance(model, str) else getattr(model, "model", None)
        return [as_completion(response, name) for response in raw]
    if billed := [message for message in added if hasattr(message, "usage_metadata")]:
        return billed
    # The calls that led to a tool's use are not in the last response's usage.
    return [None, returned] if has_acted else [returned]
