"""How a model's reply ended, whichever vendor's word says so."""

import re
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

Ending: TypeAlias = Literal["safety", "transient", "unusable", "cut-off", "tool-call", "ordinary"]
"""`transient` may go better if sent again. `unusable` is output that the vendor itself disowns."""

# Gravest first: of several words for one reply, the gravest is believed.
_WORDS: dict[Ending, str] = {
    "safety": """
        bio_policy blocklist content_blocked content_filter content_filtered cyber_policy
        data_inspection_failed escalation guardrail_intervened image_content_policy_violation
        image_prohibited_content image_recitation image_safety invalid_prompt jailbreak
        misalignment_policy_violation model_armor prohibited_content pup_limited_disabled recitation
        refusal safety sensitive spii
    """,
    "transient": """
        abort error failed insufficient_system_resource network_error server_error server_timeout
    """,
    "unusable": """
        cancelled finish_reason_unspecified image_other language malformed_function_call
        malformed_model_output malformed_response malformed_tool_use missing_thought_signature
        no_image other schema_enforcement_failed too_many_tool_calls unexpected_tool_call
    """,
    "cut-off": """
        budget_exceeded continuation incomplete length max_completion_tokens max_messages
        max_output_tokens max_prompt_tokens max_tokens model_context_window_exceeded model_length
        reasoning_deadline_exceeded requires_continuation steered
    """,
    "tool-call": """
        compaction function_call pause_turn requires_action tool_call tool_calls tool_use
    """,
    "ordinary": "complete completed end_turn eos eos_token stop stop_sequence",
}
_ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words.split()}
_GRAVITY = list(_WORDS)
# Gateways join a provider's word to their own, and vendors keep adding to these families.
_SAFETY_FAMILY = re.compile(
    r"content_?(?:filter|policy|moderation)|guardrail|safety|prohibited|recitation|blocklist"
    r"|risk_?control|data_?inspection|policy_?violation"
)
_REASON_WORD = re.compile(r"\w+")

# Where SDKs, frameworks and gateways put the word, in both spellings.
_REASON_KEYS = (
    *("finish_reason", "finishReason", "stop_reason", "stopReason"),
    *("native_finish_reason", "done_reason", "status"),
)


def ending_of(*reasons: object) -> Ending | None:
    """The gravest ending that any of the reasons names. None if none of them is known."""
    words = (
        word for reason in reasons if reason for word in _REASON_WORD.findall(str(reason).lower())
    )
    known = (_ENDINGS.get(word) or _family_of(word) for word in words)
    return min(filter(None, known), key=_GRAVITY.index, default=None)


def _family_of(word: str) -> Ending | None:
    return "safety" if _SAFETY_FAMILY.search(word) else None


def reply_ending(reply: object) -> Ending | None:
    """The ending of a whole reply in any dialect, given as JSON or as a framework's metadata."""
    if is_flagged(reply):
        return "safety"
    candidates = _items(reply, "choices") or _items(reply, "candidates")
    return ending_of(*(reason for part in (reply, *candidates[:1]) for reason in _reasons(part)))


def _reasons(part: object) -> Iterator[object]:
    yield from (_field(part, key) for key in _REASON_KEYS)
    yield _field(part, "provider_specific_fields", "native_finish_reason")
    yield _field(part, "incomplete_details", "reason")
    yield _field(part, "error", "code")


def is_flagged(reply: object) -> bool:
    """Whether a reply or event carries a filter's verdict, which may stand beside a plain stop."""
    # Streams ask this of each chunk, so one with no verdict costs a few look-ups.
    if not isinstance(reply, dict) or _TELLING_KEYS.isdisjoint(reply):
        return False
    for key in _PART_KEYS:
        if key in reply and isinstance(parts := reply[key], list) and any(map(is_flagged, parts)):
            return True
    if _VERDICT_KEYS.isdisjoint(reply):
        return False
    feedback = reply.get("promptFeedback") or reply.get("prompt_feedback")
    moderated = (_field(reply, "moderation", side) for side in ("input", "output"))
    ratings = _items(reply, "safetyRatings") + _items(reply, "safety_ratings")
    filters = reply.get("content_filter_results") or reply.get("content_filter_result")
    ratings += _items(reply, "content_filters")  # Azure's Responses
    return bool(
        "INTERVENED" in str(reply.get("amazon-bedrock-guardrailAction"))
        or reply.get("input_sensitive")
        or reply.get("output_sensitive")
        or _field(feedback, "blockReason")
        or _field(feedback, "block_reason")
        or any(_field(r, "flagged") for side in moderated for r in (side, *_items(side, "results")))
        or any(_field(rating, "blocked") for rating in ratings)
        or (isinstance(filters, dict) and any(_field(f, "filtered") for f in filters.values()))
    )


_PART_KEYS = ("choices", "candidates", "prompt_filter_results")
_VERDICT_KEYS = frozenset(
    {"amazon-bedrock-guardrailAction", "input_sensitive", "output_sensitive"}
    | {"promptFeedback", "prompt_feedback", "safetyRatings", "safety_ratings"}
    | {"moderation", "content_filter_results", "content_filter_result", "content_filters"}
)
_TELLING_KEYS = _VERDICT_KEYS.union(_PART_KEYS)


def _field(value: Any, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _items(value: object, key: str) -> list[object]:
    items = _field(value, key)
    return items if isinstance(items, list) else []
