"""`python -m tests.llama_server chat|decision` prints a URL and serves until its input closes.

Two more arguments choose a larger SmolLM2, such as 1.7B, and a number of parallel slots.
"""

import json
import os
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
import xllamacpp
from filelock import FileLock
from huggingface_hub import cached_assets_path, snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-{size}-Instruct"

# llama.cpp reads the logits of the options' labels at the point where this template ends.
DECISION_TEMPLATE = """\
<|im_start|>user
{{ state if state is string else state | tojson }}

{{ instructions if instructions is string else instructions | tojson }}
{% for option in options %}{{ option.label }}: {{ option.key }} \
{{ option.description if option.description is string else option.description | tojson }}
{% endfor %}<|im_end|>
<|im_start|>assistant
"""


def cached_gguf(role, size="135M"):
    path = cached_assets_path("dsh-sdk-tests") / f"smollm2-{size.lower()}-{role}.v1.gguf"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            files = ["config.json", "tokenizer*.json", "model.safetensors"]
            draft = path.with_suffix(".draft")
            checkpoint = snapshot_download(MODEL.format(size=size), allow_patterns=files)
            write_gguf(Path(checkpoint), draft, role)
            draft.rename(path)
    return path


def write_gguf(checkpoint, path, role):
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, checkpoint)
    add_weights(writer, checkpoint, config)
    if role == "decision":
        writer.add_string("llama.decision.type", "lfm2-d1")
        writer.add_string("tokenizer.chat_template.systemone", DECISION_TEMPLATE)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer, checkpoint):
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    controls = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in controls else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)


def add_weights(writer, checkpoint, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in safetensors.deserialize((checkpoint / "model.safetensors").read_bytes()):
        assert tensor["dtype"] == "BF16"
        raw = np.frombuffer(tensor["data"], np.uint8)
        weight = gguf.dequantize(raw, gguf.GGMLQuantizationType.BF16).reshape(tensor["shape"])
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        # Four bits make the largest model fast enough on one core, and would spoil a small one.
        matrices = "Q4_0" if config["hidden_size"] > 1000 and "embed" not in name else "Q8_0"
        kind = gguf.GGMLQuantizationType[matrices if weight.ndim == 2 else "F32"]
        target = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(target, gguf.quantize(weight, kind), raw_dtype=kind)


def serve(role, size="135M", slots=None):
    params = xllamacpp.CommonParams()
    params.model.path = str(cached_gguf(role, size))
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.n_ctx = 8192
    if slots is not None:
        params.n_parallel = int(slots)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    sys.stdin.read()  # ends with the test run, even one that is killed
    os._exit(0)


if __name__ == "__main__":
    serve(*sys.argv[1:])
