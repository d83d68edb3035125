"""What tokens cost at a known price."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from .usage import Spent

_Dollars: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]


class Rates(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    input_per_million_usd: _Dollars
    output_per_million_usd: _Dollars = 0.0
    cached_input_per_million_usd: _Dollars | None = None
    """For input that is read from the vendor's cache. None is the rate of other input."""
    cache_write_per_million_usd: _Dollars | None = None
    """For input that is written to the vendor's cache. None is the rate of other input."""


class LongContextPrice(Rates, frozen=True, kw_only=True):
    """The rates for the whole of a call that has more than so many input tokens."""

    above_input_tokens: Annotated[int, Meta(ge=0, le=2**53)]


class Price(Rates, frozen=True, kw_only=True):
    """Used for a call's cost when the server reports none."""

    long_context: LongContextPrice | None = None


def cost_at(price: Price | None, spent: Spent) -> float | None:
    """The server's figure, else the tokens at the price, else None."""
    tokens_in, tokens_out = spent.input_tokens, spent.output_tokens
    if spent.cost_usd is not None or spent.cost_is_hidden or tokens_in is None or price is None:
        return spent.cost_usd
    if (spent.cached_tokens or 0) + (spent.cache_write_tokens or 0) > tokens_in:
        return None
    long = price.long_context
    rates: Rates = long if long and tokens_in > long.above_input_tokens else price
    if tokens_out is None and rates.output_per_million_usd:
        return None
    micro_usd = (tokens_out or 0) * rates.output_per_million_usd
    if spent.cached_tokens and rates.cached_input_per_million_usd is not None:
        micro_usd += spent.cached_tokens * rates.cached_input_per_million_usd
        tokens_in -= spent.cached_tokens
    if spent.cache_write_tokens and rates.cache_write_per_million_usd is not None:
        micro_usd += spent.cache_write_tokens * rates.cache_write_per_million_usd
        tokens_in -= spent.cache_write_tokens
    return (micro_usd + tokens_in * rates.input_per_million_usd) / 1e6


def price_of(model: str | None, prices: Mapping[str, Price]) -> Price | None:
    """By the whole name, else by the first glob that matches it."""
    if model is not None and model in prices:
        return prices[model]
    return next((each for glob, each in prices.items() if fnmatchcase(model or "", glob)), None)
