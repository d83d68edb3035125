"""Signs in a reply that it was billed for more than tokens at a model's standard rates.

A price has rates for input, output and the cache. Where a reply shows anything else, a cost
reckoned from the price would be wrong, so it is unknown. The names are those in the SDKs of
Anthropic, OpenAI and Google, in LangChain and Pydantic AI, and in xAI's and Perplexity's replies.
"""

import re
from collections.abc import Mapping
from typing import Any

_QUANTITIES = re.compile(
    # Cache writes that are kept longer, and audio, which have rates of their own.
    r"_1h_|_12h_|audio"
    # The server's tools, which are billed by the use.
    r"|web_search|search_queries|citation_tokens|sources_used|server_side_tools_used|grounding"
    # Calls that the server made on its own, and time on a live connection.
    r"|compaction|advisor|standby"
    # LangChain's counts of the tokens in another service tier.
    r"|^priority|^flex"
)
_MODES = frozenset(
    {"service_tier", "serviceTier", "traffic_type", "trafficType", "speed", "inference_geo"}
)
_STANDARD_MODES = frozenset(
    {"", "auto", "default", "standard", "on_demand", "global", "not_available", "unspecified"}
)
_BILLED_TOOL_CALLS = (
    *("web_search_call", "file_search_call"),
    *("code_interpreter_call", "image_generation_call"),
)
_MOST_LEVELS = 5


def reply_shows_other_charges(reply: Mapping[str, Any], usage: object) -> bool:
    """OpenAI's service tier and tools, and Gemini's searches, are shown beside the usage."""
    if shows_other_charges(usage) or not _is_standard(reply.get("service_tier")):
        return True
    if any(tool.get("num_requests") or tool.get("total_tokens") for tool in _tools_used(reply)):
        return True
    if any(map(_is_billed_call, _records(reply.get("output")))):
        return True
    groundings = _records(
        [each.get("groundingMetadata") for each in _records(reply.get("candidates"))]
    )
    return any(map(_is_billed_grounding, groundings))


def _tools_used(reply: Mapping[str, Any]) -> list[dict[str, Any]]:
    return _records([*used.values()]) if isinstance(used := reply.get("tool_usage"), dict) else []


def _is_billed_call(item: Mapping[str, Any]) -> bool:
    match item:
        case {"type": "shell_call", "environment": {"type": "container_reference"}}:
            return True
    return item.get("type") in _BILLED_TOOL_CALLS


def _is_billed_grounding(grounding: Mapping[str, Any]) -> bool:
    """Reading a URL or a file store gives chunks too, and costs only tokens."""
    has_searched = grounding.get("webSearchQueries") or grounding.get("imageSearchQueries")
    places = (chunk.get("maps") for chunk in _records(grounding.get("groundingChunks")))
    return bool(has_searched) or any(places)


def shows_other_charges(usage: object, name: str = "", levels_left: int = _MOST_LEVELS) -> bool:
    """Whether any part of a usage does. `name` is the key that this part is under."""
    if isinstance(usage, str):
        return name in _MODES and not _is_standard(usage)
    if isinstance(usage, int | float):
        return usage > 0 and _QUANTITIES.search(name) is not None
    if not levels_left:
        return False
    if isinstance(usage, list):
        return any(shows_other_charges(each, name, levels_left - 1) for each in usage)
    if not isinstance(usage, dict):
        return False
    return _is_other_part(usage, name) or any(
        # Gemini lists its groundings as {"type": ..., "count": ...}.
        shows_other_charges(part, name if key == "count" else str(key), levels_left - 1)
        for key, part in usage.items()
    )


def _is_other_part(part: Mapping[str, Any], name: str) -> bool:
    if name == "iterations":  # Anthropic's compaction, or another model's advice or fallback
        return part.get("type") != "message"
    if name == "fallback_credit":
        return True
    is_output = name.startswith(("candidates", "output", "completion"))
    if isinstance(modality := part.get("modality"), str):
        # A picture that is read costs the same as text, and one that is drawn does not.
        is_other = modality.lower() == "audio" or (is_output and modality.lower() != "text")
        return is_other and bool(part.get("tokenCount") or part.get("tokens"))
    return is_output and bool(part.get("image_tokens"))


def _is_standard(mode: object) -> bool:
    return (
        not isinstance(mode, str) or mode.lower().removeprefix("traffic_type_") in _STANDARD_MODES
    )


def _records(items: object) -> list[dict[str, Any]]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
