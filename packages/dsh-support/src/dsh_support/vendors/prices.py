"""What tokens cost at a known price."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from .usage import Spent

_Dollars: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]


class Rates(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    input_per_million_usd: _Dollars
    output_per_million_usd: _Dollars | None = None
    cached_input_per_million_usd: _Dollars | None = None
    cache_write_per_million_usd: _Dollars | None = None


class LongContextPrice(Rates, frozen=True, kw_only=True):
    """The rates for the whole of a call with much input. It takes the four rates of `Price`.

    Attributes:
        above_input_tokens: These rates apply to a call with more input tokens than this.
    """

    above_input_tokens: Annotated[int, Meta(ge=0, le=2**53)]


class Price(Rates, frozen=True, kw_only=True):
    """A model's standard rates in dollars, used for a call's cost when the server states none.

    A call that is billed for anything else, such as audio or a web search, has an unknown cost.

    Attributes:
        input_per_million_usd: For input tokens.
        output_per_million_usd: For output tokens. Without it, a chat model's call has an unknown
            cost. A decision model's output is taken to be free, as its vendors do not bill it.
        cached_input_per_million_usd: For input tokens that are read from the vendor's cache.
            Without it, a call that has some has an unknown cost.
        cache_write_per_million_usd: The same for input tokens that are written to the cache, to be
            kept for the vendor's shortest time.
        long_context: Other rates, for a call with much input.
    """

    long_context: LongContextPrice | None = None


def cost_at(price: Price | None, spent: Spent, *, free_output: bool = False) -> float | None:
    """The server's figure, else the tokens at the price if it covers them all, else None."""
    tokens_in, tokens_out = spent.input_tokens, spent.output_tokens
    if spent.cost_usd is not None or spent.has_other_charges or tokens_in is None or price is None:
        return spent.cost_usd
    cached, written = spent.cached_tokens or 0, spent.cache_write_tokens or 0
    long = price.long_context
    rates: Rates = long if long and tokens_in > long.above_input_tokens else price
    output_rate = rates.output_per_million_usd
    if output_rate is None and (free_output or not rates.input_per_million_usd):
        output_rate = 0.0
    if cached + written > tokens_in or (tokens_out is None and output_rate != 0):
        return None
    micro_usd = 0.0
    for tokens, rate in (
        (tokens_out or 0, output_rate),
        (cached, rates.cached_input_per_million_usd),
        (written, rates.cache_write_per_million_usd),
    ):
        # Where input is free, as on a server of your own, so is its cache.
        if tokens and rate is None and rates.input_per_million_usd:
            return None
        micro_usd += tokens * (rate or 0)
    return (micro_usd + (tokens_in - cached - written) * rates.input_per_million_usd) / 1e6


def price_of(model: str | None, prices: Mapping[str, Price]) -> Price | None:
    """By the whole name, else by the first glob that matches it."""
    if model is not None and model in prices:
        return prices[model]
    return next((each for glob, each in prices.items() if fnmatchcase(model or "", glob)), None)
