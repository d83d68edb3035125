"""The local model's accuracy, calibration and speed.

    python -m benchmarks.local [quality] [options] [length] [speed]

DSH_TEST_DATA names the folder that holds judgments/judgments.jsonl. `speed` also needs torch and
transformers.
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsh_judgment import Client, JudgmentError

Row = dict[str, Any]

LEAST_ACCURACY = {"noul": 0.70, "choice": 0.84, "score": 0.44}
MOST_CALIBRATION_ERROR = 0.08
LEAST_SPEED_UP = 4


class Outcome(NamedTuple):
    """The probability given to the likeliest answer, and whether that answer was right."""

    probability: float
    right: bool


def read_rows(data: Path) -> list[Row]:
    lines = (data / "judgments/judgments.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def judge_row(judge: Client, row: Row) -> Outcome:
    try:
        answer = judge.ask(row["state"], {"q": row["question"]}).answers["q"]
    except JudgmentError as error:
        print(f"counted as wrong: {error}")
        return Outcome(0, False)
    distribution: dict[Any, float]
    if answer.kind == "noul":
        distribution = {False: 1 - answer.probability, True: answer.probability}
    elif answer.kind == "choice":
        distribution = dict(answer.probabilities)
    else:
        assert answer.kind == "score"
        distribution = dict(enumerate(answer.probabilities))
    likeliest = max(distribution, key=distribution.__getitem__)
    return Outcome(distribution[likeliest], likeliest == row["label"])


def accuracy(outcomes: Sequence[Outcome]) -> float:
    return statistics.fmean(outcome.right for outcome in outcomes)


def calibration_error(outcomes: Sequence[Outcome]) -> float:
    """Expected calibration error of the likeliest answer, over ten bins of equal width."""
    gaps: dict[int, float] = defaultdict(float)
    for probability, right in outcomes:
        gaps[min(int(probability * 10), 9)] += probability - right
    return sum(map(abs, gaps.values())) / len(outcomes)


def report(name: str, outcomes: Sequence[Outcome], note: str = "") -> None:
    print(
        f"{name:24}{len(outcomes):4} rows  accuracy {accuracy(outcomes):.3f}  "
        f"calibration error {calibration_error(outcomes):.3f}  {note}",
        flush=True,
    )


def quality(judge: Client, rows: list[Row]) -> None:
    groups: dict[str, list[Outcome]] = defaultdict(list)
    for row in rows:
        outcome = judge_row(judge, row)
        groups[row["question"]["kind"]].append(outcome)
        groups[f"  {row['source']}"].append(outcome)
    for name, outcomes in groups.items():
        note = ""
        if least := LEAST_ACCURACY.get(name):
            calibrated = calibration_error(outcomes) <= MOST_CALIBRATION_ERROR
            note = "meets its targets" if accuracy(outcomes) >= least and calibrated else "MISSED"
        report(name, outcomes, note)


def options(judge: Client, rows: list[Row]) -> None:
    """Intent questions, with ever more of the other rows' intents as wrong options."""
    intents = [row for row in rows if row["source"] == "clinc150-8way"]
    pool = {key: text for row in intents for key, text in row["question"]["options"].items()}
    chance = random.Random(0)
    for count in (8, 32, len(pool)):
        outcomes = []
        for row in intents[::2]:
            offered = dict(row["question"]["options"])
            others = chance.sample(sorted(pool.keys() - offered.keys()), count - len(offered))
            offered |= {key: pool[key] for key in others}
            question = {**row["question"], "options": offered}
            outcomes.append(judge_row(judge, {**row, "question": question}))
        report(f"{count} options", outcomes)


def length(judge: Client, rows: list[Row]) -> None:
    """Questions about a passage that stands among ever more unrelated ones."""
    passages = [row for row in rows if row["source"] == "boolq-contrast"][::4]
    filler = " ".join(row["state"] for row in rows if row["source"] == "ag-news").split()
    for words in (0, 200, 500):
        before, after = " ".join(filler[: words // 2]), " ".join(filler[words // 2 : words])
        padded = [{**row, "state": f"{before} {row['state']} {after}"} for row in passages]
        report(f"{words} more words", [judge_row(judge, row) for row in padded])


def speed(judge: Client, rows: list[Row]) -> None:
    from benchmarks.local_rival import TransformersJudge

    rival = TransformersJudge()
    words = " ".join(row["state"] for row in rows if row["source"] == "boolq-contrast").split()
    short = next(row for row in rows if row["source"] == "clinc150-8way")
    nouls = [row["question"] for row in rows if row["source"] == "nlupp-banking"]
    many = {f"intent {word}": None for word in sorted(set(filter(str.isalpha, words)))[:255]}
    workloads = {
        "every 15th row": [(row["state"], [row["question"]]) for row in rows[::15]],
        "a sentence, 1 question": [(short["state"], nouls[:1])] * 5,
        "a sentence, 32 questions": [(short["state"], nouls[:32])],
        "a sentence, 255 options": [(short["state"], [{**short["question"], "options": many}])],
        "350 words, 1 question": [(" ".join(words[:350]), nouls[:1])] * 2,
    }
    for name, asks in workloads.items():
        ours = theirs = 0.0
        for state, questions in asks:
            named = {str(number): question for number, question in enumerate(questions)}
            ours += cpu_seconds(judge.ask, state, named)
            theirs += cpu_seconds(rival.ask, state, named)
        print(
            f"{name:26}{ours / len(asks) * 1000:6.0f} ms, transformers "
            f"{theirs / len(asks) * 1000:6.0f} ms  {theirs / ours:.1f}x  "
            f"{'' if theirs / ours >= LEAST_SPEED_UP else 'MISSED'}",
            flush=True,
        )


def cpu_seconds(ask: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    ask(*arguments)
    return time.process_time() - start


def main() -> None:
    parts = {part.__name__: part for part in (quality, options, length, speed)}
    chosen = sys.argv[1:] or list(parts)
    if not (data := os.environ.get("DSH_TEST_DATA")) or not set(chosen) <= parts.keys():
        sys.exit(__doc__)
    os.environ["OMP_NUM_THREADS"] = "1"  # for torch; ours uses one thread a batch
    rows = read_rows(Path(data))
    with tempfile.TemporaryDirectory() as home, Client.preset("local", home=home) as judge:
        judge.health()
        for name in chosen:
            parts[name](judge, rows)


if __name__ == "__main__":
    main()
