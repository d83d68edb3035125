"""The shape of an answer as a server claims it, spelled as in `system-one`.

These types are the rules `answer-shape` and `probability-range`. msgspec enforces them, while it
decodes or on plain values afterwards; the rest of this module only words its refusals.
"""

from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias, TypeVar, assert_never, final

import msgspec

from dsh_judgment._errors import bad_reply, excerpt, quoted
from dsh_judgment._strict_json import Repeated
from dsh_judgment_contract import JudgmentError

Probability: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]


@final
class NoulClaim(msgspec.Struct, tag="noul", omit_defaults=True, gc=False):
    noul: Probability
    confidence: Probability | None = None


@final
class ChoiceClaim(msgspec.Struct, tag="choice", omit_defaults=True, gc=False):
    choice: str
    probabilities: dict[str, Probability]
    confidence: Probability | None = None


@final
class ScoreClaim(msgspec.Struct, tag="score", omit_defaults=True, gc=False):
    score: float
    probabilities: dict[str, Probability]
    confidence: Probability | None = None
    legend: msgspec.Raw = msgspec.Raw()
    """The server repeats the question's levels here. Nothing reads them."""


Claim: TypeAlias = NoulClaim | ChoiceClaim | ScoreClaim
C = TypeVar("C", NoulClaim, ChoiceClaim, ScoreClaim)
_TAGS: dict[type, str] = {NoulClaim: "noul", ChoiceClaim: "choice", ScoreClaim: "score"}


def count_keys(claims: Iterable[Claim]) -> int:
    """How many keys the claims had in their JSON, with their names and any colon in a legend."""
    keys = 0
    for claim in claims:
        # Its name, `type` and the key that the type names; then `confidence`.
        keys += 3 if claim.confidence is None else 4
        if type(claim) is ChoiceClaim:
            keys += 1 + len(claim.probabilities)
        elif type(claim) is ScoreClaim:
            keys += 1 + len(claim.probabilities)
            keys += 1 + bytes(claim.legend).count(b":") if claim.legend else 0
        elif type(claim) is not NoulClaim:
            assert_never(claim)
    return keys


def as_claim(name: str, sent: object, shape: type[C], option_count: int | None = None) -> C:
    """Check an answer that is still a plain value, or was decoded as another kind."""
    asked = _TAGS[shape]
    if type(sent) is not dict:
        if type(sent) not in _TAGS:
            raise bad_reply("answer-shape", name, f"the answer is {describe(sent)}", option_count)
        sent = {"type": _TAGS[type(sent)]}
    if sent.get("type") != asked:
        detail = f"a {asked} got an answer whose type is {describe(sent.get('type'))}"
        raise bad_reply("answer-shape", name, detail, option_count)
    if "legend" in sent:
        sent = {field: value for field, value in sent.items() if field != "legend"}
    try:
        return msgspec.convert(sent, shape)
    except (msgspec.ValidationError, UnicodeError):
        raise _refusal(name, sent, shape, option_count) from None


def _refusal(
    name: str, sent: dict[str, Any], shape: type[Claim], count: int | None
) -> JudgmentError:
    numbers = [("the probability", sent.get("noul"))]
    if shape is not NoulClaim:
        distribution = sent.get("probabilities")
        if isinstance(distribution, Repeated):
            detail = f"the distribution has a duplicate entry for {describe(distribution.key)}"
            return bad_reply("distribution-complete", name, detail, count)
        if not isinstance(distribution, dict):
            detail = f"the distribution is {describe(distribution)}"
            return bad_reply("answer-shape", name, detail, count)
        numbers = [("a probability", value) for value in distribution.values()]
    if sent.get("confidence") is not None:
        numbers.append(("the confidence", sent["confidence"]))
    for what, value in numbers:
        if type(value) is not float and type(value) is not int:
            return bad_reply(
                "answer-shape", name, f"{what} is {describe(value)}, not a number", count
            )
        if not 0 <= value <= 1:
            detail = f"{what} is {describe(value)}, which is not between 0 and 1"
            return bad_reply("probability-range", name, detail, count)
    field = _TAGS[shape]
    return bad_reply("answer-shape", name, f"the {field} is {describe(sent.get(field))}", count)


def describe(value: object) -> str:
    match value:
        case None:
            return "null or missing"
        case bool():
            return f"the boolean {str(value).lower()}"
        case str():
            return f"the string {quoted(value)}"
        case float() | int():
            return "NaN" if value != value else excerpt(str(value))
        case Repeated():
            return f"an object with the duplicate key {quoted(value.key)}"
    return "a list" if isinstance(value, list) else "an object"
