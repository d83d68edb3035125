"""The tokens and the cost that a reply reports, in any vendor's spelling: right, or None."""

from collections.abc import Mapping
from math import inf
from typing import Any, Literal

import msgspec

from .charges import reply_shows_other_charges

_MAX_COUNT = 2**53
_XAI_TICKS_PER_USD = 10**10
_CHAT_NAMES = ("prompt_tokens", "completion_tokens")
_OTHER_NAMES = ("input_tokens", "output_tokens")
_DECISIONS_KEYS = {*_OTHER_NAMES, "input_tokens_details", "output_tokens_details", "total_tokens"}
_CACHE_KEYS = {"cached_tokens", "cache_write_tokens"}
_BILLING_KEYS = ("usage", "usageMetadata", "service_tier", "tool_usage", "output", "candidates")
_UNUSUAL_KEYS = {"provider_metadata", "providerMetadata", "service_tier", "tool_usage", "output"}


class Spent(msgspec.Struct, frozen=True, gc=False):
    """What one reply says that it used. What it does not say is None."""

    input_tokens: int | None = None
    """All of them, including those read from a cache or written to one."""
    output_tokens: int | None = None
    """All of them, including reasoning that is not shown."""
    cost_usd: float | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    has_other_charges: Literal[True] | None = None
    """The reply shows a charge that no price covers. Never False, as a later event may show one."""


_NOTHING = Spent()


def read_spent(reply: object) -> Spent:
    """`reply` is a decoded body, or the event of a stream that holds the usage. Never raises."""
    if type(reply) is not dict:
        return _NOTHING
    usage = reply.get("usage")
    if type(usage) is not dict:
        if type(usage := reply.get("usageMetadata")) is dict:
            return _gemini(reply, usage)
        # The events of Responses, Messages and Interactions wrap the reply.
        for wrapper in ("response", "message", "interaction"):
            if type(inner := reply.get(wrapper)) is dict:
                return read_spent({key: inner.get(key) for key in _BILLING_KEYS})
        usage = {}
    # A judge's usual replies skip the other vendors' rules, which would add 3% to a small ask.
    tokens_in, tokens_out = _count(usage.get("input_tokens")), _count(usage.get("output_tokens"))
    if tokens_in and tokens_out is not None and _UNUSUAL_KEYS.isdisjoint(reply):
        if len(usage) == 2:
            return Spent(tokens_in, tokens_out)
        if usage.keys() == _DECISIONS_KEYS and usage["total_tokens"] == tokens_in + tokens_out:
            details = _table(usage["input_tokens_details"])
            cached, written = details.get("cached_tokens"), details.get("cache_write_tokens")
            if details.keys() <= _CACHE_KEYS and len(_table(usage["output_tokens_details"])) <= 1:
                return Spent(tokens_in, tokens_out, None, _count(cached), _count(written))
    tokens_in, tokens_out, cached, written = _tokens(usage)
    # Anthropic leaves the call that compacted the context out of the reply's own counts.
    for step in steps if type(steps := usage.get("iterations")) is list else ():
        if _table(step).get("type") == "compaction":
            more_in, more_out, *_ = _tokens(step)
            tokens_in, tokens_out = _sum(tokens_in, more_in), _sum(tokens_out, more_out)
    cost, is_hidden = _cost(reply, usage)
    has_others = is_hidden or reply_shows_other_charges(reply, usage)
    return Spent(tokens_in, tokens_out, cost, cached, written, has_others or None)


def with_header_cost(spent: Spent, headers: Mapping[str, str]) -> Spent:
    """With the cost that a LiteLLM proxy states in a header, unless the body states one.

    A cost of 0 is not taken, since it is also what that proxy gives a model that it cannot price.
    """
    if spent.cost_usd is not None or (stated := headers.get("x-litellm-response-cost")) is None:
        return spent
    return msgspec.structs.replace(spent, cost_usd=_amount(stated) or None)


def _tokens(usage: dict[str, Any]) -> tuple[int | None, int | None, int | None, int | None]:
    if "total_input_tokens" in usage:  # Gemini's Interactions
        return (
            _sum(usage["total_input_tokens"], usage.get("total_tool_use_tokens")),
            _sum(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
            _count(usage.get("total_cached_tokens")),
            None,
        )
    is_chat = usage.get("prompt_tokens") is not None or usage.get("completion_tokens") is not None
    name_in, name_out = _CHAT_NAMES if is_chat else _OTHER_NAMES
    tokens_in, tokens_out = _count(usage.get(name_in)), _count(usage.get(name_out))
    details = _table(usage.get(name_in + "_details"))
    cached, written = details.get("cached_tokens"), details.get("cache_write_tokens")
    is_apart = False
    if "cache_read_input_tokens" in usage or "cache_creation_input_tokens" in usage:
        cached = usage.get("cache_read_input_tokens", cached)
        written = usage.get("cache_creation_input_tokens", written)
        is_apart = not is_chat and not details
    elif cached is None:
        cached = usage.get("prompt_cache_hit_tokens", usage.get("cached_tokens"))
    # Anthropic counts the cache apart from the input. Only the total shows a gateway that does.
    total = _count(usage.get("total_tokens"))
    if is_apart or (total and total == _sum(tokens_in, cached, written, tokens_out)):
        tokens_in = _sum(tokens_in, cached, written)
    if tokens_out is not None:
        tokens_out = _with_reasoning(usage, name_out, tokens_in, tokens_out)
    return tokens_in, tokens_out, _count(cached), _count(written)


def _with_reasoning(usage: dict[str, Any], name: str, tokens_in: int | None, shown: int) -> int:
    """OpenAI counts reasoning within the output. xAI and Gemini count it beside, or not at all."""
    details = _table(usage.get(name + "_details"))
    reasoning = _count(details.get("reasoning_tokens") or usage.get("reasoning_tokens")) or 0
    total = _count(usage.get("total_tokens"))
    if total is not None and tokens_in is not None and (rest := total - tokens_in - shown) > 0:
        return shown + (min(rest, reasoning) or rest)
    return shown + reasoning if reasoning > shown else shown


def _gemini(reply: dict[str, Any], usage: dict[str, Any]) -> Spent:
    # Gemini leaves out a count that is zero, which only the total tells from one not yet known.
    tokens_in = _sum(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount"))
    shown = usage.get("candidatesTokenCount", 0 if "totalTokenCount" in usage else None)
    tokens_out = _sum(shown, usage.get("thoughtsTokenCount"))
    cached = _count(usage.get("cachedContentTokenCount"))
    has_others = reply_shows_other_charges(reply, usage)
    return Spent(tokens_in, tokens_out, None, cached, None, has_others or None)


def _cost(reply: dict[str, Any], usage: dict[str, Any]) -> tuple[float | None, bool]:
    """With the user's own key, a gateway reports only its fee, and the vendor bills the rest."""
    charge = usage.get("cost")
    if usage.get("is_byok") is True:
        upstream = _amount(_table(usage.get("cost_details")).get("upstream_inference_cost"))
        fee = _amount(charge)
        return (None, True) if fee is None or upstream is None else (fee + upstream, False)
    if gateway := _vercel(reply):
        fee = _amount(gateway.get("cost"))
        market = _amount(gateway.get("marketCost"))
        if _used_own_key(gateway) or (fee == 0 and market):
            return (None, True) if market is None else ((fee or 0) + market, False)
        if fee is not None:
            return fee, False
    if type(charge) is dict:  # Perplexity
        charge = charge.get("total_cost")
    elif charge is None and (ticks := _count(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / _XAI_TICKS_PER_USD, False
    return None if charge is None else _amount(charge), False


def _vercel(reply: dict[str, Any]) -> dict[str, Any]:
    metadata = reply.get("provider_metadata") or reply.get("providerMetadata")
    if metadata is None and "choices" in reply:
        match reply["choices"]:
            case [{"message": dict(message)} | {"delta": dict(message)}, *_]:
                metadata = message.get("provider_metadata")
    return _table(_table(metadata).get("gateway"))


def _used_own_key(gateway: dict[str, Any]) -> bool:
    match gateway.get("routing"):
        case {"modelAttempts": [*_, {"providerAttempts": [*_, last]}]} | {"attempts": [*_, last]}:
            return _table(last).get("credentialType") == "byok"
    return False


def _table(value: object) -> dict[str, Any]:
    return value if type(value) is dict else {}


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < _MAX_COUNT else None


def _sum(first: object, *optional: object) -> int | None:
    counts = [_count(first), *[_count(part) for part in optional if part is not None]]
    return None if None in counts else sum(filter(None, counts))


def _amount(value: Any) -> float | None:
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < inf and type(value) is not bool else None
