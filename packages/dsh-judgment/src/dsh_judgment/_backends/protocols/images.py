"""Which images a connection can see, and the forms in which servers take them."""

import re
from collections.abc import Collection

import msgspec

from dsh_judgment._config.presets import PRESETS
from dsh_judgment._config.schema import Settings
from dsh_judgment._errors import bad_state
from dsh_judgment._questions.content import MAX_REQUEST_BYTES, CheckedState, as_text, too_large
from dsh_judgment._questions.images import pixels
from dsh_judgment_contract import Image

_PLACEHOLDER = re.compile(r'(?<!\\)"(<image:[0-9a-f]{64}>)"')
_ENCODER = msgspec.json.Encoder()


class _Limits(msgspec.Struct, frozen=True):
    """What a server is known to refuse."""

    formats: tuple[str, ...] = ("PNG", "JPEG", "WEBP", "GIF")
    side_pixels: range | None = None
    mebibytes: int | None = None
    count: int | None = None


_LIMITS: dict[str | None, _Limits] = {
    "typesafe": _Limits(("PNG", "JPEG"), side_pixels=range(280, 1569), mebibytes=16),
    "ollama": _Limits(("PNG", "JPEG", "WEBP")),
    "openai-decisions": _Limits(count=128),
}


def format_of(image: Image) -> str:
    return image["media_type"].removeprefix("image/")


def check_images(settings: Settings, images: Collection[Image]) -> None:
    """Refuse what the server would refuse, or worse, would ignore or read as text."""
    if remedy := _why_no_images(settings):
        raise bad_state(f"{settings} cannot see images; {remedy}")
    is_chosen = settings.protocol == "system-one"
    limits = _LIMITS.get(settings.images if is_chosen else settings.protocol, _Limits())
    if limits.count and len(images) > limits.count:
        raise too_large(f"{settings} takes {limits.count} images, not {len(images)}; send fewer")
    for number, image in enumerate(images, 1):
        takes, which = f"{settings} takes images", f"and image {number} of the state is"
        if (found := format_of(image).upper()) not in limits.formats:
            raise bad_state(
                f"{takes} in {' or '.join(limits.formats)}, {which} {found}; convert it"
            )
        if limits.mebibytes and len(image["data"]) > limits.mebibytes * 2**20:
            raise too_large(f"{takes} of up to {limits.mebibytes} MiB, {which} larger; shrink it")
        if sides := limits.side_pixels:
            width, height = pixels(image)
            if width not in sides or height not in sides:
                raise (too_large if max(width, height) > sides[-1] else bad_state)(
                    f"{takes} of {sides[0]} to {sides[-1]} pixels a side, {which} {width} by "
                    f"{height}; resize it"
                )


def _why_no_images(settings: Settings) -> str | None:
    if settings.images is None and settings.protocol == "system-one":
        return 'if its server can, say how it takes them, as in images = "typesafe"'
    if settings.images == "openrouter" and settings.base_url == PRESETS["openrouter"].base_url:
        return "set its baseUrl to https://openrouter.ai/api/alpha/decisions, which takes them"
    return "ask a connection that can" if settings.images == "none" else None


def parts_of(state: CheckedState) -> list[str | Image]:
    """A list of texts and images as it stands. Any other state is its JSON, cut at each image."""
    items = state.content if isinstance(state.content, list) else [state.content]
    if all(isinstance(item, str) for item in items):
        return _bounded([state.images.get(text, text) for text in map(as_text, items) if text])
    return cut_at_images(as_text(state.content), state.images)


def cut_at_images(json_text: str, images: dict[str, Image]) -> list[str | Image]:
    parts: list[str | Image] = []
    start = 0
    for found in _PLACEHOLDER.finditer(json_text):
        if found[1] in images:
            parts += json_text[start : found.start()], images[found[1]]
            start = found.end()
    return _bounded([*parts, json_text[start:]])


def _bounded(parts: list[str | Image]) -> list[str | Image]:
    """An image is sent wherever it stands, so one that is repeated could fill the memory."""
    if sum(len(part["data"]) for part in parts if not isinstance(part, str)) > MAX_REQUEST_BYTES:
        raise too_large()
    return parts


def data_url(image: Image) -> msgspec.Raw:
    """As JSON already, which spares the encoder a search of megabytes for what to escape."""
    written = bytearray(b'"data:%s;base64' % image["media_type"].encode())
    comma = len(written)
    _ENCODER.encode_into(image["data"], written, comma)
    written[comma] = ord(",")  # in place of the quote that opens the base64
    return msgspec.Raw(written)


def chat_part(image: Image) -> dict[str, object]:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}
