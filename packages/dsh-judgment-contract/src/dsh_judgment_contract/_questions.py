"""What a caller sends: a state, and questions that are plain data."""

from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    NotRequired,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
)
from uuid import UUID

Content: TypeAlias = str | Mapping[str, object] | Sequence[object]
"""Text or structured JSON."""

MediaType: TypeAlias = Literal["image/png", "image/jpeg", "image/webp", "image/gif"]
"""The formats that an image may have."""


class Image(TypedDict):
    """An image, which may stand anywhere in a state. A judge that cannot see refuses it."""

    kind: Literal["image"]
    media_type: MediaType
    data: bytes


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _Attrs(Protocol):
    __attrs_attrs__: ClassVar[Any]


class _Struct(Protocol):
    __struct_fields__: ClassVar[tuple[str, ...]]


class _PydanticModel(Protocol):
    def model_dump_json(self) -> str: ...


State: TypeAlias = Content | _Dataclass | _Attrs | _Struct | _PydanticModel | date | UUID | Decimal
"""The thing that is judged. A judge reads an object as its usual JSON, or refuses it."""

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
"""Any question."""
Questions: TypeAlias = Mapping[str, Question]
"""A batch of questions by name."""
