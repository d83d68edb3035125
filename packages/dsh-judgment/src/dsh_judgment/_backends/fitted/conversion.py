"""Turning a sentence-transformers checkpoint into a CTranslate2 model."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from ctranslate2 import specs  # type: ignore[import-untyped]

from dsh_judgment._backends.local.checkpoint import (
    Family,
    Tensors,
    UnsupportedModelError,
    read_json,
    read_tokenizer,
    save,
)

from . import DEFAULT_ENCODER
from .arrays import Floats

USAGE_FILE, WORDS_FILE = "usage.json", "words.npy"


class Directions(msgspec.Struct, frozen=True, rename="camel"):
    """How the encoder's authors say that it is to be run."""

    pooling: Literal["mean", "cls"]
    prefix: str
    lower_case: bool
    max_tokens: int
    width: int
    digest: str
    """Of the original architecture, weights and tokenizer, so it is the same on every machine."""


class _Architecture(msgspec.Struct):
    model_type: Literal["bert", "xlm-roberta"]
    hidden_act: Literal["gelu"]
    hidden_size: int
    num_attention_heads: int
    num_hidden_layers: int
    layer_norm_eps: float = 1e-12
    pad_token_id: int = 0
    position_embedding_type: Literal["absolute"] = "absolute"


class _Module(msgspec.Struct):
    type: str


class _Input(msgspec.Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False


class _TokenizerLimit(msgspec.Struct):
    model_max_length: float = float("inf")


class _Prompts(msgspec.Struct):
    prompts: dict[str, str] = {}
    default_prompt_name: str | None = None


def _convert(checkpoint: Path, target: Path) -> None:
    architecture = read_json(checkpoint, "config.json", _Architecture)
    weights = Tensors(checkpoint)
    encoder = specs.TransformerEncoderSpec(
        architecture.num_hidden_layers,
        architecture.num_attention_heads,
        pre_norm=False,
        activation=specs.Activation.GELU,
        layernorm_embedding=True,
    )
    encoder.scale_embeddings = False
    words = encoder.embeddings[0].weight = weights.take("embeddings.word_embeddings")
    # RoBERTa counts positions from its padding token. A lone text is all of the first type.
    first = 0 if architecture.model_type == "bert" else architecture.pad_token_id + 1
    positions = weights.take("embeddings.position_embeddings")[first:]
    first_type = weights.take("embeddings.token_type_embeddings")[0]
    encoder.position_encodings.encodings = positions + first_type
    _fill_norm(encoder.layernorm_embedding, weights, "embeddings.LayerNorm")
    for number, layer in enumerate(encoder.layer):
        _fill_layer(layer, weights, f"encoder.layer.{number}")

    _save_words(words, target / WORDS_FILE)
    usage = _read_directions(checkpoint, architecture, len(positions))
    (target / USAGE_FILE).write_bytes(msgspec.json.encode(usage))
    spec = specs.TransformerEncoderModelSpec(encoder)
    spec.config.layer_norm_epsilon = architecture.layer_norm_eps
    spec.register_vocabulary([str(id_) for id_ in range(len(words))])  # it is only ever given ids
    save(spec, read_tokenizer(checkpoint), target)


def _save_words(words: Floats, path: Path) -> None:
    """CTranslate2 does not give its table of tokens back, so a copy is kept, also in int8."""
    scaled = words * (127 / max(words.max(), -words.min()))
    np.save(path, np.rint(scaled, out=scaled).astype(np.int8))


def _fill_layer(layer: Any, weights: Tensors, name: str) -> None:
    for linear, parts in (
        (
            layer.self_attention.linear[0],
            [f"attention.self.{p}" for p in ("query", "key", "value")],
        ),
        (layer.self_attention.linear[1], ["attention.output.dense"]),
        (layer.ffn.linear_0, ["intermediate.dense"]),
        (layer.ffn.linear_1, ["output.dense"]),
    ):
        names = [f"{name}.{part}" for part in parts]
        linear.weight, linear.bias = weights.take(*names), weights.take(*names, part="bias")
    _fill_norm(layer.self_attention.layer_norm, weights, f"{name}.attention.output.LayerNorm")
    _fill_norm(layer.ffn.layer_norm, weights, f"{name}.output.LayerNorm")


def _fill_norm(norm: Any, weights: Tensors, name: str) -> None:
    norm.gamma, norm.beta = weights.take(name), weights.take(name, part="bias")


def _read_directions(checkpoint: Path, architecture: _Architecture, positions: int) -> Directions:
    for module in read_json(checkpoint, "modules.json", list[_Module]):
        if module.type.rpartition(".")[2] not in ("Transformer", "Pooling", "Normalize"):
            raise UnsupportedModelError(f"modules.json: {module.type} is not supported")
    given = read_json(checkpoint, "sentence_bert_config.json", _Input, _Input())
    limit = read_json(checkpoint, "tokenizer_config.json", _TokenizerLimit, _TokenizerLimit())
    prompts = read_json(checkpoint, "config_sentence_transformers.json", _Prompts, _Prompts())
    # Encoders made for search ask that a text to classify be marked as a query.
    prefix = prompts.prompts.get(prompts.default_prompt_name or "query", "")
    return Directions(
        pooling=_read_pooling(checkpoint, prefix),
        prefix=prefix,
        lower_case=given.do_lower_case,
        max_tokens=int(min(given.max_seq_length or limit.model_max_length, positions)),
        width=architecture.hidden_size,
        digest=_digest(checkpoint, architecture),
    )


def _read_pooling(checkpoint: Path, prefix: str) -> Literal["mean", "cls"]:
    config = read_json(checkpoint, "1_Pooling/config.json", dict[str, Any])
    if prefix and not config.get("include_prompt", True):
        raise UnsupportedModelError("pooling that leaves out the prompt is not supported")
    flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    match config.get("pooling_mode", flags):
        case "mean" | ["pooling_mode_mean_tokens"]:
            return "mean"
        case "cls" | ["pooling_mode_cls_token"]:
            return "cls"
        case other:
            raise UnsupportedModelError(f"it pools by {other}, not by the mean or the first token")


def _digest(checkpoint: Path, architecture: _Architecture) -> str:
    digest = hashlib.sha256(msgspec.json.encode(architecture))
    for pattern in ("tokenizer.json", "model*.safetensors"):
        for path in sorted(checkpoint.glob(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


SENTENCE_ENCODER = Family(
    "the encoder",
    "sentence-transformers BERT or XLM-RoBERTa checkpoint",
    DEFAULT_ENCODER,
    (
        *("modules.json", "1_Pooling/config.json", "sentence_bert_config.json"),
        *("tokenizer_config.json", "config_sentence_transformers.json"),
    ),
    _Architecture,
    _convert,
    "encoder-v1",
)
