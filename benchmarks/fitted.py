"""The fitted judge's accuracy, calibration, abstentions and speed.

    python -m benchmarks.fitted [banking] [quality] [long] [speed] [scale] [--rival PYTHON]

DSH_TEST_DATA names the folder that holds fitting/. An abstention counts as wrong, and nothing is
chosen on test rows. Times are CPU time. PYTHON is an interpreter that has sentence-transformers.
"""

import argparse
import contextlib
import csv
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsh_judgment import (
    Answer,
    Client,
    FitReport,
    Question,
    Thresholds,
    ask_many,
    choice,
    fit,
    noul,
)
from dsh_judgment._answers.thresholds import certainty, is_undecided
from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._backends.fitted.encoder import Encoder
from dsh_judgment._cli import main as command

MODEL, BANKING = Path("model"), Path("banking")


class Example(NamedTuple):
    text: str
    label: str | bool


class Task(NamedTuple):
    name: str
    learning: list[Example]
    test: list[Example]
    target: float | None = None

    def question(self) -> Question:
        labels = sorted({example.label for example in self.learning})
        if labels == [False, True]:
            return noul("Does it apply?")
        return choice("Which fits best?", labels)


def read_examples(name: str) -> list[Example]:
    path = Path(os.environ["DSH_TEST_DATA"], "fitting", f"{name}.csv")
    with path.open(encoding="utf-8", newline="") as file:
        return [Example(row["text"], row["label"]) for row in csv.DictReader(file)]


def read_task(name: str, target: float | None = None) -> Task:
    return Task(name, read_examples(f"{name}-train"), read_examples(f"{name}-test"), target)


def by_label(examples: Sequence[Example]) -> list[list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.label].append(example)
    return list(groups.values())


def few(examples: Sequence[Example], each: int, seed: int) -> list[Example]:
    chance = random.Random(seed)
    return [example for group in by_label(examples) for example in chance.sample(group, each)]


def as_noul(task: Task, name: str, is_yes: Callable[[str], bool]) -> Task:
    learning, test = (
        [Example(text, is_yes(str(label))) for text, label in examples]
        for examples in (task.learning, task.test)
    )
    return Task(name, learning, test)


def is_top_up(intent: str) -> bool:
    return "top" in intent


def padded(examples: Sequence[Example], filler: Sequence[Example], count: int) -> list[Example]:
    """Each text at a random place among `count` texts on other subjects."""
    chance = random.Random(0)
    long = []
    for text, label in examples:
        parts = [other.text for other in chance.sample(filler, count)]
        parts.insert(chance.randrange(count + 1), text)
        long.append(Example("\n".join(parts), label))
    return long


def joined(examples: Sequence[Example], count: int, gap: str = "") -> list[Example]:
    """Texts of one label, `count` at a time."""
    return [
        Example(gap.join(text for text, _ in group[start : start + count]), group[0].label)
        for group in by_label(examples)
        for start in range(0, len(group) - count + 1, count)
    ]


def quality_tasks() -> list[Task]:
    banking, reviews = read_task("banking77"), read_task("eprstmt", 0.82)
    draws = [few(banking.learning, 10, seed) for seed in range(3)]
    return [
        read_task("clinc150", 0.93),
        read_task("tnews", 0.50),
        reviews,
        *(
            Task(f"banking77, 10 each, draw {n}", d, banking.test, 0.83)
            for n, d in enumerate(draws)
        ),
        as_noul(reviews, "eprstmt as a noul", lambda label: label == "Positive"),
        as_noul(banking._replace(learning=draws[0]), "top-ups, a noul", is_top_up),
    ]


def long_tasks() -> list[Task]:
    banking, clinc, news, reviews = map(read_task, ("banking77", "clinc150", "tnews", "eprstmt"))
    intents = [group[0].label for group in by_label(banking.learning)][::8]
    asked = few([e for e in banking.learning if e.label in intents], 30, 0)
    asked_later = padded([e for e in banking.test if e.label in intents], clinc.test, 14)
    reviews_later = padded(reviews.test[:300], news.test, 10)
    top_ups = as_noul(banking._replace(learning=few(banking.learning, 10, 0)), "", is_top_up)
    others, wanted = ([e for e in top_ups.test if e.label == side] for side in (False, True))
    return [
        Task(
            "top-ups, learned short, in 7 others",
            top_ups.learning,
            padded(wanted[::4] + others[::27], others, 7),
        ),
        Task("tnews, 6 joined", joined(news.learning, 6), joined(news.test, 6)),
        Task("eprstmt, 4 joined", joined(reviews.learning, 4), joined(reviews.test, 4)),
        Task("eprstmt, learned short, 4 joined", reviews.learning, joined(reviews.test, 4)),
        Task("eprstmt in 10 headlines", padded(reviews.learning, news.learning, 10), reviews_later),
        Task("eprstmt, learned short, in 10 headlines", reviews.learning, reviews_later),
        Task("10 intents in 14 others", padded(asked, clinc.learning, 14), asked_later),
        Task("10 intents, learned short, in 14 others", asked, asked_later),
    ]


def learn(examples: Sequence[Example], questions: dict[str, Question]) -> FitReport:
    rows = [example._asdict() for example in examples]
    return fit(
        rows, questions, labels=dict.fromkeys(questions, "label"), columns="text", output=MODEL
    )


def answers_to(judge: Client, examples: Sequence[Example], question: Question) -> list[Answer]:
    outcomes = ask_many(judge, [text for text, _ in examples], {"q": question})
    return [result.answers["q"] for result in outcomes]


def is_right(answer: Answer, label: str | bool) -> bool:
    if answer.kind == "noul":
        return (answer.probability >= 0.5) == label
    return answer.kind == "choice" and answer.option_id == label


def abstained(answers: Sequence[Answer]) -> str:
    return f"{statistics.fmean(answer.kind == 'abstain' for answer in answers):.1%}"


def calibration_error(answers: Sequence[tuple[float, bool]]) -> float:
    gaps: dict[int, float] = defaultdict(float)
    for probability, right in answers:
        gaps[min(9, int(probability * 10))] += probability - right
    return sum(map(abs, gaps.values())) / len(answers)


def print_cost(examples: Sequence[Example], spent_s: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # as Linux counts it
    print(f"\n{len(examples):,} rows fitted in {spent_s:.1f} s; the peak so far is {peak:.2f} GiB")


def measure(task: Task, judge: Client) -> float:
    """Returns the time of the fit."""
    question = task.question()
    start = time.process_time()
    report = learn(task.learning, {"q": question}).questions["q"]
    print_cost(task.learning, spent := time.process_time() - start)
    answers = answers_to(judge, task.test, question)
    marks = [(a, is_right(a, label)) for a, (_, label) in zip(answers, task.test, strict=True)]
    answered = [(certainty(a), right) for a, right in marks if a.kind != "abstain"]
    misled = statistics.fmean(sure > 0.9 and not right for sure, right in answered)
    print(
        f"{task.name}: accuracy {statistics.fmean(right for _, right in marks):.4f} "
        f"(target {task.target}, cross-validated {report.accuracy.value:.3f}), "
        f"calibration error {calibration_error(answered):.3f}, "
        f"sure and wrong on {misled:.1%}, abstains on {abstained(answers)}"
    )
    if task.name.startswith("banking77"):
        saved = Thresholds.load(MODEL / "thresholds.json").questions["q"]
        if kept := [right for answer, right in marks if not is_undecided(answer, None, saved)]:
            share, precision = len(kept) / len(marks), statistics.fmean(kept)
            print(f"  threshold {saved.top} keeps {share:.1%} at precision {precision:.1%}")
    if task.name in ("banking77", "clinc150"):
        outside = read_examples("clinc150-out-of-scope")
        print(f"  abstains on {abstained(answers_to(judge, outside, question))} out of scope")
        long = answers_to(judge, joined(outside, 10, "\n"), question)
        print(f"  and on {abstained(long)} of those, 10 joined")
    return spent


def banking(judge: Client) -> None:
    task = read_task("banking77", 0.925)
    fitting = measure(task, judge)
    shutil.copytree(MODEL, BANKING, dirs_exist_ok=True)
    reading = cpu_s(Encoder(DEFAULT_ENCODER).read, [text for text, _ in task.learning])
    print(f"  only encoding the rows takes {reading:.1f} s; the fit {fitting / reading:.1f} times")


def cpu_s(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def time_fit(examples: Sequence[Example], question: Question) -> float:
    print_cost(examples, spent := cpu_s(learn, examples, {"q": question}))
    return spent


def batch_s(texts: Sequence[str], question: Question) -> float:
    """The command, from a file to a file, with its ledger and its record of progress."""
    with tempfile.TemporaryDirectory() as folder:
        rows, questions, output = (Path(folder, n) for n in ("in.jsonl", "q.json", "out.jsonl"))
        rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        questions.write_text(json.dumps({"q": question}))
        arguments = f"batch {rows} --column text --questions {questions} --output {output}".split()
        arguments += ["--preset", "fitted", "--model", str(MODEL)]
        return cpu_s(lambda: command(arguments, standalone_mode=False))


def race(judge: Client, question: Question, texts: Sequence[str], python: str) -> None:
    """The two take turns, so that both meet the same load."""
    program = [python, "-P", Path(__file__).with_name("fitted_rival.py"), DEFAULT_ENCODER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, **pipes) as rival:

        def rival_s(some: Sequence[str]) -> float:
            print(json.dumps(some), file=rival.stdin, flush=True)
            return float(rival.stdout.readline())

        ours, theirs = [], []
        for start in range(6):
            some = texts[start::60]
            ours += [cpu_s(judge.ask, text, {"q": question}) for text in some]
            theirs += [rival_s([text]) for text in some]
        ask, encode = statistics.median(ours) * 1000, statistics.median(theirs) * 1000
        print(f"a sentence: {ask:.2f} ms against {encode:.2f}: {encode / ask:.1f}x")
        batch_s(texts[:1], question)
        loading_s = batch_s(texts[:1], question)
        rate = len(texts) / (batch_s(texts, question) - loading_s)
        rival_rate = len(texts) / rival_s(texts)
        print(
            f"batch: {rate:.0f} rows a second against {rival_rate:.0f}: {rate / rival_rate:.1f}x, "
            f"after {loading_s:.1f} s to load"
        )
        rate = len(texts) / cpu_s(Encoder(DEFAULT_ENCODER).read, texts)
        print(f"only encoding: {rate:.0f} rows a second: {rate / rival_rate:.1f}x")


def speed(judge: Client, rival: str | None) -> None:
    task = read_task("banking77")
    question, texts = task.question(), [text for text, _ in task.test]
    if not BANKING.exists():
        banking(judge)
    shutil.copytree(BANKING, MODEL, dirs_exist_ok=True)
    if rival:
        race(judge, question, texts, rival)
    headlines = "".join(text for text, _ in read_examples("tnews-test"))
    for size in (400, 4000, 40_000):
        spent = cpu_s(judge.ask, headlines[:size], {"q": question})
        print(f"{size:,} Chinese characters: {spent:.2f} s")
    sixteen = {f"q{number}": question for number in range(16)}
    learn(few(task.learning, 4, 0), sixteen)
    pairs = [
        [cpu_s(judge.ask, text, q) for q in ({"q": question}, sixteen)] for text in texts[::12]
    ]
    alone, together = map(statistics.median, zip(*pairs, strict=True))
    print(f"16 questions of 77 options: {together / alone:.2f} times the cost of one")


def scale() -> None:
    """Ten times Banking77 and a tenth of that, made distinct by a word from another row."""
    task, chance = read_task("banking77"), random.Random(0)
    words = sorted({word for text, _ in task.learning for word in text.split()})
    more = [Example(f"{text} {chance.choice(words)}", label) for text, label in task.learning * 10]
    tenth = time_fit(more[: len(task.learning)], task.question())
    print(f"  {time_fit(more, task.question()) / tenth:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["banking", "quality", "long", "speed"])
    parser.add_argument("--rival", metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--keep", metavar="FOLDER", help="Keep the Banking77 judge for `speed`.")
    options = parser.parse_args()
    os.environ["DSH_TEST_DATA"] = str(Path(os.environ["DSH_TEST_DATA"]).resolve())
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(options.keep or home):
        os.environ["DSH_HOME"] = home
        with Client.preset("fitted", model=MODEL) as judge:
            parts = {
                "banking": lambda: banking(judge),
                "quality": lambda: [measure(task, judge) for task in quality_tasks()],
                "long": lambda: [measure(task, judge) for task in long_tasks()],
                "speed": lambda: speed(judge, options.rival),
                "scale": scale,
            }
            for part in options.parts:
                parts[part]()


if __name__ == "__main__":
    main()
