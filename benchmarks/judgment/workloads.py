"""Seeded requests of several sizes, and a valid reply to each in both protocols."""

import json
import random
from dataclasses import dataclass, replace
from itertools import count

from dsh_judgment import choice, noul, score

WORDS = [
    "order",
    "refund",
    "login",
    "slow",
    "page",
    "error",
    "invoice",
    "card",
    "urgent",
    "please",
    "team",
    "account",
    "café",
]


@dataclass(frozen=True)
class Size:
    questions: int
    state_bytes: int
    """As text. As JSON, the state has a record for every 200 of them."""
    wide_choices: int = 0
    """The first questions are these. The rest are nouls, short choices and scores in turn."""
    width: int = 255
    always_structured: bool = False
    record_words: int = 25
    description_words: int = 4


_RECORDS = Size(150, 100_000, wide_choices=150, width=10, always_structured=True)
SIZES = {
    "small": Size(3, 1_000),
    "medium": Size(32, 12_000),
    "large": Size(200, 100_000, wide_choices=10),
    "records": replace(_RECORDS, record_words=5, description_words=0),
    "wordy-records": _RECORDS,
}


@dataclass
class Workload:
    questions: dict
    text: str
    records: list
    structured: bool

    def __post_init__(self):
        self._serial = count()

    def state(self):
        """A state that has not been sent before."""
        if self.structured:
            return {"serial": next(self._serial), "events": self.records}
        return f"{next(self._serial)} {self.text}"


def workload(size, seed=0, structured=False):
    rng = random.Random(seed)
    shape = SIZES[size]
    state_bytes, wide = shape.state_bytes, shape.wide_choices

    def words(length):
        return " ".join(rng.choices(WORDS, k=length))

    questions = {}
    for index in range(shape.questions):
        if index < wide or index % 3 == 1:
            ids = range(shape.width if index < wide else rng.randint(3, 6))
            question = choice(
                words(8), {f"option_{i}": words(shape.description_words) or None for i in ids}
            )
        elif index % 3 == 0:
            question = noul(words(8))
        else:
            question = score(words(8), [words(3) for _ in range(5)])
        questions[f"q{index}"] = question
    records = [
        {"id": i, "role": rng.choice(WORDS), "text": words(shape.record_words), "ok": True}
        for i in range(state_bytes // 200)
    ]
    text = words(state_bytes)[:state_bytes]
    return Workload(questions, text, records, structured or shape.always_structured)


def _distribution(rng, size):
    cents = [0] * size
    for slot in rng.choices(rng.sample(range(size), min(size, 6)), k=100):
        cents[slot] += 1
    return [share / 100 for share in cents]


def replies(size, seed=0):
    """The bodies for `system-one` and for `openai-decisions`."""
    rng = random.Random(seed)
    by_name, in_order = {}, []
    for name, question in workload(size, seed).questions.items():
        kind = question["kind"]
        if kind == "noul":
            yes = round(rng.random(), 2)
            by_name[name] = {"type": "noul", "noul": yes}
            in_order.append({"type": "predicate", "name": name, "probability": yes})
            continue
        labels = list(question["options" if kind == "choice" else "levels"])
        shares = _distribution(rng, len(labels))
        if kind == "choice":
            head = {"type": kind, "choice": labels[shares.index(max(shares))], "confidence": 0.5}
            entries, legend = [{"value": label} for label in labels], {}
        else:
            mean = round(sum(level * share for level, share in enumerate(shares)), 2)
            head = {"type": kind, "score": mean, "confidence": 0.5}
            entries = [{"value": level, "label": label} for level, label in enumerate(labels)]
            legend = {"legend": dict(enumerate(labels))}
        pairs = list(zip(entries, shares, strict=True))
        by_name[name] = head | legend | {"probabilities": {e["value"]: p for e, p in pairs}}
        listed = [entry | {"probability": share} for entry, share in pairs]
        in_order.append(head | {"name": name, "probabilities": listed})
    usage = {"input_tokens": 400, "output_tokens": 50}
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 450,
    }
    documents = (
        {"model": "jev-1.13.0", "answers": by_name, "usage": usage},
        {"model": "gpt-6-luna", "answers": in_order, "usage": usage | details},
    )
    return [json.dumps(d, separators=(",", ":"), ensure_ascii=False).encode() for d in documents]
