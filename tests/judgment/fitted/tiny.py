"""A tiny BERT with random weights, and tickets in its vocabulary. It tests all but quality."""

import csv
import json
import random
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from dsh_judgment import choice, noul, score

WIDTH = 32
TOPICS = {"billing": "refund invoice charge", "shipping": "parcel courier delivery"}
MOODS = ["thanks", "hmm", "outrageous"]
FILLER = ["hello", "about", "my", "order", "team", "today", "please", "again"]
WORDS = [*" ".join(TOPICS.values()).split(), *MOODS, *FILLER]
PIECES = ["<s>", "<pad>", "</s>", "<unk>", *"▁.:</>", *string.ascii_lowercase + string.digits]
PIECES += [f"▁{word}" for word in WORDS]

TEAM = choice("Who handles this?", ["billing", "shipping", "legal"])
QUESTIONS = {
    "team": TEAM,
    "angry": noul("They are angry"),
    "mood": score("Mood?", ["CALM", "ANNOYED", "FURIOUS"]),
}
FURIOUS_ABOUT_BILLING = "refund invoice outrageous hello my order"
STRANGE = "0123456789"


def write_encoder(folder, seed=0, files=()):
    chance = np.random.RandomState(seed)  # its stream never changes, and version_1 relies on it
    tables = {"word": (len(PIECES), 1), "position": (48, 0.05), "token_type": (2, 0.05)}
    weights = {
        f"embeddings.{name}_embeddings.weight": chance.normal(0, size, (rows, WIDTH))
        for name, (rows, size) in tables.items()
    }
    layer = "encoder.layer.0"
    attention = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name in (*attention, "attention.output.dense", "intermediate.dense", "output.dense"):
        weights[f"{layer}.{name}.weight"] = chance.normal(0, 0.1, (WIDTH, WIDTH))
        weights[f"{layer}.{name}.bias"] = np.zeros(WIDTH)
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        weights[f"{name}.LayerNorm.weight"] = np.ones(WIDTH)
        weights[f"{name}.LayerNorm.bias"] = np.zeros(WIDTH)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    documents = {
        "config.json": {
            "model_type": "bert",
            "hidden_act": "gelu",
            "hidden_size": WIDTH,
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
        },
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [
                {"id": number, "content": text, "special": True, **flags}
                for number, text in enumerate(PIECES[:4])
            ],
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
            "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
            "model": {"type": "Unigram", "unk_id": 3, "vocab": [[p, -1.0] for p in PIECES]},
        },
        "modules.json": [{"type": "models.Transformer"}, {"type": "models.Pooling"}],
        "sentence_bert_config.json": {"max_seq_length": 24},
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    }
    (folder / "1_Pooling").mkdir(parents=True)
    for name, document in (documents | dict(files)).items():
        (folder / name).write_text(json.dumps(document))
    save_file({k: v.astype("float32") for k, v in weights.items()}, folder / "model.safetensors")
    return str(folder)


def tickets(count, seed=0):
    chance = random.Random(seed)
    rows = []
    for _ in range(count):
        team, mood = chance.choice(list(TOPICS)), chance.randrange(3)
        words = [*chance.sample(TOPICS[team].split(), 2), MOODS[mood], *chance.sample(FILLER, 3)]
        rows.append({"body": " ".join(words), "team": team, "angry": mood == 2, "mood": mood})
    return rows


def write_csv(rows, name="rows.csv", encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return name


def read_csv(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
