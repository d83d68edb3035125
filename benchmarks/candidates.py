"""How well `ask_each` ranks on the local model, beside asking about each item alone.

    python -m benchmarks.candidates

DSH_TEST_DATA names the folder that holds fitting/banking77-test.csv and clinc150-test.csv. A query
is an intent's name, and its items are three texts with that intent and seven with others.
"""

import csv
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsh_judgment import Client, Judge, ask_each, noul, score

QUERIES_IN_EACH_SET, RELEVANT, IRRELEVANT = 20, 3, 7
LEVELS = ["not relevant", "somewhat relevant", "highly relevant"]
QUESTIONS = [
    noul("Is the item about the query?"),
    score("How relevant is the item to the query?", LEVELS),
]


def searches(data: Path) -> Iterator[tuple[str, list[str]]]:
    """Each query with its items, the relevant ones first."""
    rng = random.Random(0)
    for name in ("banking77", "clinc150"):
        texts = defaultdict(list)
        with (data / f"fitting/{name}-test.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                texts[row["label"]].append(row["text"])
        for intent in rng.sample(sorted(texts), QUERIES_IN_EACH_SET):
            others = rng.sample(sorted(texts.keys() - {intent}), IRRELEVANT)
            items = rng.sample(texts[intent], RELEVANT) + [rng.choice(texts[o]) for o in others]
            yield intent.replace("_", " "), items


def packed(judge: Judge, query: str, items: list[str], question: Any) -> list[Any]:
    return list(ask_each(judge, {"query": query}, items, question).answers.values())


def alone(judge: Judge, query: str, items: list[str], question: Any) -> list[Any]:
    states = ({"query": query, "item": item} for item in items)
    return [judge.ask(state, {"it": question}).answers["it"] for state in states]


def area_under_curve(answers: list[Any]) -> float:
    """The share of pairs in which the relevant item ranks above the irrelevant one."""
    values = [each.probability if each.kind == "noul" else each.value for each in answers]
    pairs = [(good, bad) for good in values[:RELEVANT] for bad in values[RELEVANT:]]
    return statistics.mean((good > bad) + (good == bad) / 2 for good, bad in pairs)


def main() -> None:
    if not (data := os.environ.get("DSH_TEST_DATA")):
        sys.exit("Set DSH_TEST_DATA to the folder of third-party data.")
    tasks = list(searches(Path(data)))
    local = {"preset": "local", "timeoutMs": 600_000}
    with Client({"connections": {"local": local}, "ledger": {"enabled": False}}) as judge:
        for question in QUESTIONS:
            areas = []
            for way in (packed, alone):
                started = time.process_time()
                areas.append([area_under_curve(way(judge, *task, question)) for task in tasks])
                mean, cpu_s = statistics.mean(areas[-1]), time.process_time() - started
                print(f"{question['kind']:6}{way.__name__:7} AUC {mean:.3f}  CPU {cpu_s:.0f} s")
            gains = [ours - theirs for ours, theirs in zip(*areas, strict=True)]
            error = statistics.stdev(gains) / len(gains) ** 0.5
            print(f"      gain    {statistics.mean(gains):+.3f}, standard error {error:.3f}")


if __name__ == "__main__":
    main()
