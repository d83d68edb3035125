"""What a call costs when the server does not say: the connection's price, or the vendor's."""

from functools import lru_cache
from urllib.parse import urlsplit

from dsh_support.credentials import is_loopback
from dsh_support.vendors.prices import LongContextPrice, Price, cost_at
from dsh_support.vendors.usage import Spent

from .schema import PresetName, ProtocolName, Settings

_JEV = Price(input_per_million_usd=0.042)
_LUNA = Price(
    input_per_million_usd=0.10,
    cached_input_per_million_usd=0.01,
    cache_write_per_million_usd=0.125,
    long_context=LongContextPrice(
        above_input_tokens=272_000,
        input_per_million_usd=0.20,
        cached_input_per_million_usd=0.02,
        cache_write_per_million_usd=0.25,
    ),
)

# By the protocol too, since a vendor prices the same model differently on another of its APIs.
# By the reply's whole model name, since a longer name may be another model with another price.
_LIST_PRICES: dict[tuple[PresetName | None, ProtocolName], dict[str, Price]] = {
    ("typesafe", "system-one"): {"jev-1.13.0": _JEV, "jev-1.14.0": _JEV, "jev-1.16.0": _JEV},
    ("openai", "openai-decisions"): {"gpt-6-luna": _LUNA},
}
_VENDORS_HOSTS = ("api.typesafe.ai", "api.openai.com")


@lru_cache
def _charges_list_prices(endpoint: str) -> bool:
    """Gateways and OpenAI's regional hosts have their own rates. A relay on loopback has none."""
    host = urlsplit(endpoint).hostname or ""
    return host in _VENDORS_HOSTS or is_loopback(host)


def cost_usd(spent: Spent, settings: Settings, model: object) -> float | None:
    """The server's figure, else the tokens at a known price, else None."""
    price = settings.price
    if price is None and _charges_list_prices(settings.endpoint):
        listed = _LIST_PRICES.get((settings.preset, settings.protocol), {})
        price = listed.get(model if type(model) is str else settings.model)
    return cost_at(price, spent, free_output=settings.protocol != "host-model")
