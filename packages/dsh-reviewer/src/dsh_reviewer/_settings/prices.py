"""Prices as users write them."""

from collections.abc import Mapping
from typing import TypeAlias

import msgspec

from dsh_support.live import SettingsError
from dsh_support.spelling import unknown_keys
from dsh_support.vendors.prices import Price

GivenPrice: TypeAlias = Price | Mapping[str, float | Mapping[str, float]]


def checked_price(given: object, name: str = "price") -> Price:
    """Keys are in camelCase or snake_case. Raises `SettingsError`."""
    document = _camel(msgspec.to_builtins(given) if isinstance(given, Price) else given)
    try:
        if isinstance(document, dict) and (complaints := unknown_keys(document, Price)):
            raise SettingsError(f"{name}: {complaints[0]}")
        return msgspec.convert(document, Price, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{name}: {error}") from None


def checked_prices(table: object) -> dict[str, Price]:
    if not isinstance(table, Mapping):
        raise SettingsError("prices must map each model's name to its price")
    return {str(model): checked_price(each, f"prices.{model}") for model, each in table.items()}


def _camel(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    words = {key: str(key).split("_") for key in value}
    return {
        first + "".join(map(str.title, rest)): _camel(value[key])
        for key, (first, *rest) in words.items()
    }
