"""The settings as users write them, and a connection as the client uses it."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from dsh_judgment_contract import MAX_CHOICE_OPTIONS, MIN_CHOICE_OPTIONS
from dsh_support.vendors.prices import Price

ProtocolName: TypeAlias = Literal["system-one", "openai-decisions", "host-model", "local", "fitted"]
PresetName: TypeAlias = Literal[
    "typesafe", "openai", "openrouter", "ollama", "llama-cpp", "served", "local", "fitted"
]
Transport: TypeAlias = Literal["default", "fast"]
ImageSpelling: TypeAlias = Literal["typesafe", "openrouter", "ollama", "llama-cpp", "none"]
Probabilities: TypeAlias = Literal["json", "logprobs"]

MAX_TIMEOUT_MS = 86_400_000
MAX_ARGMAX_TOLERANCE = 0.01

_Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]


class _Section(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pass


class Quota(_Section, frozen=True, kw_only=True):
    """Limits that are enforced before sending, over a sliding hour.

    Attributes:
        calls_per_hour: The most requests. 0 is unlimited.
        input_tokens_per_hour: The most input tokens. 0 is unlimited.
    """

    calls_per_hour: _Count = 0
    input_tokens_per_hour: _Count = 0


class QuotaStore(_Section, frozen=True, kw_only=True):
    """Counts every quota on a Redis server, so that several machines share them."""

    redis_url_ref: str
    """The name of a variable that holds the URL, never the URL."""
    namespace: Annotated[str, Meta(pattern=r"^[\w.-]+$")] = "default"
    """Clients share a quota if they share this and the connection's or purpose's name."""


class SecretHeader(_Section, frozen=True, kw_only=True):
    """A header whose value is looked up, and kept out of sight, like a key."""

    credential_ref: str
    """The name of the variable that holds the key."""
    prefix: str = ""
    """What comes before the key, such as `"Bearer "`."""


class Connection(_Section, frozen=True, kw_only=True):
    """One model at one endpoint. A field left as None comes from the preset, if there is one.

    Attributes:
        preset: A ready-made connection, which fills in what you leave out.
        protocol: How the model is asked. It is never guessed from the URL.
        base_url: The whole endpoint.
        model: As the server names it, or the folder of a fitted judge.
        credential_ref: The name of the variable that holds the key, never the key. An empty name
            drops the preset's.
        timeout_ms: For a whole call. By default 10 s, or 60 s for `host-model`, and 120 s for a
            model that runs on this machine.
        max_questions: The most questions in a request. More is `too-large`, and is not sent.
        max_options: The same, for the options of a choice.
        argmax_tolerance: How far the chosen option's probability may be below the largest, for a
            server that rounds. By default 0.000001, and at most 0.01.
        expect_model: A glob for the model's name in replies, in place of the usual rule.
        allow_insecure_http: Lets a key cross plain HTTP to a host other than loopback.
        price: Gives a call its cost when the server reports none.
        quota: Limits on calls and tokens.
        transport: `fast` sends through libcurl.
        probabilities: For `host-model`: whether the model writes them as JSON, or its logprobs
            are read.
        images: For `system-one`: whose way of sending images the server follows. `none` refuses
            images on any protocol.
        headers: Added to each request.
        extra_body: Fields to add to each request. They never replace the model, the state or the
            questions.
    """

    preset: PresetName | None = None
    protocol: ProtocolName | None = None
    base_url: str | None = None
    model: str | None = None
    credential_ref: str | None = None
    timeout_ms: Annotated[int, Meta(gt=0, le=MAX_TIMEOUT_MS)] | None = None
    max_questions: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_options: Annotated[int, Meta(ge=MIN_CHOICE_OPTIONS, le=MAX_CHOICE_OPTIONS)] | None = None
    argmax_tolerance: Annotated[float, Meta(ge=0, le=MAX_ARGMAX_TOLERANCE)] | None = None
    expect_model: str | None = None
    allow_insecure_http: bool = False
    price: Price | None = None
    quota: Quota = Quota()
    transport: Transport = "default"
    probabilities: Probabilities | None = None
    images: ImageSpelling | None = None
    headers: dict[str, str | SecretHeader] = {}
    extra_body: dict[str, object] = {}

    @property
    def header_references(self) -> list[str]:
        """The names of the keys that its headers carry."""
        return [v.credential_ref for v in self.headers.values() if isinstance(v, SecretHeader)]

    @property
    def references(self) -> list[str]:
        """The names of all the keys that it needs."""
        return [*filter(None, [self.credential_ref]), *self.header_references]


class Purpose(_Section, frozen=True, kw_only=True):
    """A name under which callers ask, so that they need not know the connection.

    Attributes:
        connection: The name of the connection that serves it.
        quota: Limits for this purpose, which apply as well as the connection's.
    """

    connection: str
    quota: Quota = Quota()


class Ledger(_Section, frozen=True, kw_only=True):
    """Whether each call is recorded in the home folder."""

    enabled: bool = True


class Config(_Section, frozen=True, kw_only=True):
    """A client's settings, as `judgment.toml` holds them. They are checked when it is made.

    Attributes:
        default_connection: For calls that name none. It may be left out if there is only one.
        connections: By name.
        purposes: By name.
        ledger: Whether calls are recorded.
        quota_store: Where several machines count their quotas together.
    """

    default_connection: str | None = None
    connections: dict[str, Connection] = {}
    purposes: dict[str, Purpose] = {}
    ledger: Ledger = Ledger()
    quota_store: QuotaStore | None = None


class Settings(Connection, frozen=True, kw_only=True):
    """A checked connection, with its preset and the defaults filled in."""

    name: str
    protocol: ProtocolName
    base_url: str
    endpoint: str
    """The URL without its query, which may be secret."""
    model: str
    timeout_ms: int
    argmax_tolerance: float
    folder: str = ""
    """Where a fitted judge is kept. Its `model` becomes the name that is found there."""
    followed_path: str | None = None
    """If a variable such as `OPENAI_BASE_URL` may move the endpoint, what is added to its URL."""
    model_variable: str | None = None
    """The variable that may name another model."""
    problem: str | None = None
    """What is wrong with those variables. While it is set, nothing is sent."""

    def __str__(self) -> str:
        return f"connection {self.name!r} ({self.endpoint or self.model})"
