"""Turning a FLAN-T5 checkpoint into a CTranslate2 model that can say only labels."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from ctranslate2.specs import Activation, TransformerSpec  # type: ignore[import-untyped]

from .checkpoint import Family, Tensors, UnsupportedModelError, read_json, read_tokenizer, save

# The few tokens that the model may say. Changing them changes the family's suffix.
START, END, UNKNOWN = "<pad>", "</s>", "<unk>"
LETTERS = "ABCDEFGHIJKLMNOPQRST"
NO_YES = ("▁no", "▁yes")
LETTER_LABELS = tuple(f"▁{letter}" for letter in LETTERS)
SPOKEN = (START, END, UNKNOWN, *NO_YES, *LETTER_LABELS)


class _Architecture(msgspec.Struct):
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


def _convert(checkpoint: Path, target: Path) -> None:
    architecture = read_json(checkpoint, "config.json", _Architecture)
    tokenizer = read_tokenizer(checkpoint)
    tokenizer.update(added_tokens=[], post_processor=None)
    pieces = [entry[0].rstrip(" ") for entry in tokenizer["model"]["vocab"]]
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
    if missing := set(SPOKEN).difference(pieces):
        raise UnsupportedModelError(f"tokenizer.json lacks the tokens {sorted(missing)}")
    rows = [pieces.index(piece) for piece in SPOKEN]
    spec.decoder.embeddings.weight = embeddings[rows]
    spec.decoder.projection.weight = weights.take("lm_head")[rows]
    scaled = architecture.scale_decoder_outputs
    if architecture.tie_word_embeddings if scaled is None else scaled:
        spec.decoder.scale_outputs = architecture.d_model**-0.5
    spec.register_target_vocabulary(list(SPOKEN))
    spec.config.bos_token = spec.config.decoder_start_token = START
    save(spec, tokenizer, target)


def _fill_stack(stack: Any, side: str, weights: Tensors, architecture: _Architecture) -> None:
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


FLAN_T5 = Family(
    "the local model",
    "FLAN-T5 checkpoint",
    "google/flan-t5-base",
    (),
    _Architecture,
    _convert,
    "v1",
)
