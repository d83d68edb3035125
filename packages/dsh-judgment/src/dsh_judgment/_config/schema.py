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
    """A local guard over a sliding hour. 0 is unlimited."""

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
    prefix: str = ""
    """What comes before the key, such as `"Bearer "`."""


class Connection(_Section, frozen=True, kw_only=True):
    """One model at one endpoint. A field left as None comes from the preset, if there is one."""

    preset: PresetName | None = None
    protocol: ProtocolName | None = None
    base_url: str | None = None
    """The whole endpoint."""
    model: str | None = None
    credential_ref: str | None = None
    """The name of a key, never the key. An empty name drops the preset's."""
    timeout_ms: Annotated[int, Meta(gt=0, le=MAX_TIMEOUT_MS)] | None = None
    max_questions: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_options: Annotated[int, Meta(ge=MIN_CHOICE_OPTIONS, le=MAX_CHOICE_OPTIONS)] | None = None
    argmax_tolerance: Annotated[float, Meta(ge=0, le=MAX_ARGMAX_TOLERANCE)] | None = None
    expect_model: str | None = None
    """A glob for the model's name in replies."""
    allow_insecure_http: bool = False
    price: Price | None = None
    quota: Quota = Quota()
    transport: Transport = "default"
    probabilities: Probabilities | None = None
    """For `host-model`: whether the model writes its distributions, or its logprobs are read."""
    images: ImageSpelling | None = None
    """For `system-one`: whose way of sending images the server follows. `none` refuses them."""
    headers: dict[str, str | SecretHeader] = {}
    extra_body: dict[str, object] = {}
    """Fields to add to each request. They never replace the model, the state or the questions."""

    @property
    def header_references(self) -> list[str]:
        """The names of the keys that its headers carry."""
        return [v.credential_ref for v in self.headers.values() if isinstance(v, SecretHeader)]

    @property
    def references(self) -> list[str]:
        """The names of all the keys that it needs."""
        return [*filter(None, [self.credential_ref]), *self.header_references]


class Purpose(_Section, frozen=True, kw_only=True):
    """A name under which callers ask, so that they need not know the connection."""

    connection: str
    quota: Quota = Quota()


class Ledger(_Section, frozen=True, kw_only=True):
    enabled: bool = True


class Config(_Section, frozen=True, kw_only=True):
    default_connection: str | None = None
    """May be left out when there is one connection."""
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
