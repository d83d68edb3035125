"""Turning a FLAN-T5 checkpoint into an int8 CTranslate2 model, without torch."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from ctranslate2.specs import Activation, TransformerSpec  # type: ignore[import-untyped]
from numpy.typing import NDArray
from safetensors import SafetensorError, deserialize
from safetensors.numpy import load_file

from .labels import END, LABELS, START, UNKNOWN


class UnsupportedModelError(Exception):
    """The checkpoint is incomplete, damaged or of another architecture."""


class Architecture(msgspec.Struct):
    model_type: Literal["t5"]
    feed_forward_proj: Literal["gated-gelu"]
    d_model: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int
    relative_attention_max_distance: int = 128
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    """Written by transformers 5. Before that, tied embeddings implied it."""


def read_architecture(checkpoint: Path) -> Architecture:
    try:
        return msgspec.json.decode((checkpoint / "config.json").read_bytes(), type=Architecture)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise UnsupportedModelError(f"config.json: {error}") from error


def convert(checkpoint: Path, target: Path) -> None:
    architecture = read_architecture(checkpoint)
    tokenizer, pieces = _read_tokenizer(checkpoint)
    weights = Tensors(checkpoint)
    spec = TransformerSpec.from_config(
        (architecture.num_layers, architecture.num_decoder_layers),
        architecture.num_heads,
        pre_norm=True,
        activation=Activation.GELUTanh,
        ffn_glu=True,
        relative_attention_bias=True,
        rms_norm=True,
    )
    _fill_stack(spec.encoder, "encoder", weights, architecture)
    _fill_stack(spec.decoder, "decoder", weights, architecture)

    embeddings = weights.take("shared")
    if len(embeddings) < len(pieces):
        raise UnsupportedModelError("tokenizer.json has more tokens than the model")
    spec.encoder.embeddings[0].weight = embeddings[: len(pieces)]
    spec.register_source_vocabulary(pieces)

    # The decoder only ever says a label, so the rest of its vocabulary is not worth computing.
    spoken = [START, END, UNKNOWN, *LABELS]
    if missing := set(spoken).difference(pieces):
        raise UnsupportedModelError(f"tokenizer.json lacks the tokens {sorted(missing)}")
    rows = [pieces.index(piece) for piece in spoken]
    spec.decoder.embeddings.weight = embeddings[rows]
    spec.decoder.projection.weight = weights.take("lm_head")[rows]
    scaled = architecture.scale_decoder_outputs
    if architecture.tie_word_embeddings if scaled is None else scaled:
        spec.decoder.scale_outputs = architecture.d_model**-0.5
    spec.register_target_vocabulary(spoken)
    spec.config.bos_token = spec.config.decoder_start_token = START

    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    (target / "tokenizer.json").write_bytes(tokenizer)


def _read_tokenizer(checkpoint: Path) -> tuple[bytes, list[str]]:
    """A tokenizer with which no text spells a control token, and the original's pieces by id."""
    try:
        tokenizer = msgspec.json.decode((checkpoint / "tokenizer.json").read_bytes())
        vocabulary = tokenizer["model"]["vocab"]
        pieces = [piece for piece, _ in vocabulary]
        controls = {token["content"] for token in tokenizer["added_tokens"]}
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise UnsupportedModelError(f"tokenizer.json: {error}") from error
    for entry in vocabulary:
        if entry[0] in controls:
            entry[0] += " "  # spaces are replaced before pieces are matched
    tokenizer.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
    return msgspec.json.encode(tokenizer), pieces


class Tensors:
    def __init__(self, checkpoint: Path) -> None:
        self._tensors: dict[str, NDArray[Any]] = {}
        for file in sorted(checkpoint.glob("model*.safetensors")):
            try:
                self._tensors.update(_read_tensors(file))
            except (SafetensorError, KeyError) as error:
                raise UnsupportedModelError(
                    f"{file.name} is damaged, or does not hold floats ({error})"
                ) from error

    def take(self, *names: str, part: str = "weight") -> NDArray[np.float32]:
        """The named matrices, stacked. Each is handed out once, so memory holds one copy."""
        try:
            parts = [self._tensors.pop(f"{name}.{part}") for name in names]
        except KeyError as error:
            raise UnsupportedModelError(f"the weights {error} are missing") from error
        return np.concatenate(parts, dtype=np.float32)


def _read_tensors(file: Path) -> dict[str, NDArray[Any]]:
    try:
        return load_file(file)
    except TypeError:  # numpy lacks bfloat16, in which T5 is usually fine-tuned
        tensors = {}
        for name, tensor in deserialize(file.read_bytes()):  # type: ignore[no-untyped-call]
            values = np.frombuffer(tensor["data"], {"BF16": "<u2", "F32": "<f4"}[tensor["dtype"]])
            if tensor["dtype"] == "BF16":  # the upper half of a float32
                values = (values.astype(np.uint32) << 16).view(np.float32)
            tensors[name] = values.reshape(tensor["shape"])
        return tensors


def _fill_stack(stack: Any, side: str, weights: Tensors, architecture: Architecture) -> None:
    stack.scale_embeddings = False
    stack.layer_norm.gamma = weights.take(f"{side}.final_layer_norm")
    position_bias = weights.take(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias")
    for number, layer in enumerate(stack.layer):
        # Each sublayer, its name in the checkpoint, and the matrices fused into each linear map.
        sublayers = [(layer.self_attention, "SelfAttention", ["qkv", "o"])]
        if side == "decoder":
            sublayers.append((layer.attention, "EncDecAttention", ["q", "kv", "o"]))
        block = f"{side}.block.{number}.layer"
        for index, (attention, name, fused) in enumerate(sublayers):
            attention.queries_scale = 1.0
            attention.layer_norm.gamma = weights.take(f"{block}.{index}.layer_norm")
            for linear, parts in zip(attention.linear, fused, strict=True):
                linear.weight = weights.take(*(f"{block}.{index}.{name}.{p}" for p in parts))
        layer.self_attention.relative_attention_bias = position_bias
        layer.self_attention.relative_attention_max_distance = np.int32(
            architecture.relative_attention_max_distance
        )
        feed_forward = f"{block}.{len(sublayers)}"
        layer.ffn.layer_norm.gamma = weights.take(f"{feed_forward}.layer_norm")
        layer.ffn.linear_0.weight = weights.take(f"{feed_forward}.DenseReluDense.wi_0")
        layer.ffn.linear_0_noact.weight = weights.take(f"{feed_forward}.DenseReluDense.wi_1")
        layer.ffn.linear_1.weight = weights.take(f"{feed_forward}.DenseReluDense.wo")
