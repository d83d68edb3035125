"""What a caller sends: a state and questions, all plain data."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

Content: TypeAlias = str | Mapping[str, object] | Sequence[object]
"""Text or structured JSON."""

State: TypeAlias = Content
"""The thing that is judged."""

K = TypeVar("K", bound=str | Enum)


class NoulCriteria(TypedDict, total=False):
    """What a yes and a no mean."""

    true: Content | None
    false: Content | None


class Noul(TypedDict):
    """A yes-or-no question, or a claim that is true or false."""

    kind: Literal["noul"]
    prompt: Content
    criteria: NotRequired[NoulCriteria]


class Choice(TypedDict, Generic[K]):
    """One of 2 to 255 options, each an id with a description or None.

    The model sees the ids. An Enum member is shown as its value if that is text, else as its name.
    """

    kind: Literal["choice"]
    prompt: Content
    options: Mapping[K, Content | None]


class Score(TypedDict):
    """A rating on a scale of 2 to 10 levels, lowest first."""

    kind: Literal["score"]
    prompt: Content
    levels: Sequence[Content]


Question: TypeAlias = Noul | Choice[Any] | Score
Questions: TypeAlias = Mapping[str, Question]
"""A batch of questions by name."""
