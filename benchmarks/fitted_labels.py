"""How few labels `pick` needs, how fast it is, and how soon a judge notices a shift.

    python -m benchmarks.fitted_labels [banking] [clinc] [small] [rare] [shift] [speed]

DSH_TEST_DATA names the folder that holds fitting/. The learning rows are the unlabelled pool, and
their own labels stand in for a person. `pick` is deterministic, so each of three seeds leaves out
another twentieth of the pool. An abstention counts as wrong. Times are CPU time.
"""

import argparse
import contextlib
import logging
import os
import random
import resource
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from dsh_judgment import Client, Question, Thresholds, fit, noul, pick
from dsh_judgment._answers.thresholds import is_undecided
from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._backends.fitted.encoder import Encoder
from dsh_judgment._backends.fitted.folder import load
from dsh_judgment._backends.fitted.shift import ShiftDetector

from .fitted import MODEL, Example, Task, answers_to, as_noul, cpu_s, is_right, read_task

SEEDS = range(3)
FRAUD = ("compromised_card", "lost_or_stolen_card")


class Project:
    """A pool, and the rounds that have been labelled so far."""

    def __init__(self, task: Task, seed: int, question: Question | None = None) -> None:
        self.task = task
        self.questions = {"label": question or task.question()}
        self.rows = random.Random(seed).sample(task.learning, len(task.learning) * 19 // 20)
        self.pool = [{"text": text} for text, _ in self.rows]
        self.labelled: list[dict[str, object]] = []

    def label(self, count: int, *, at_random: bool = False) -> None:
        truth = dict(self.rows)
        files = self.pool + self.labelled
        rows = pick(files, self.questions, count=count, columns="text", random=at_random)
        self.labelled += [row | {"label": truth[row["text"]]} for row in rows]

    def accuracy(self, judge: Client, rows: Sequence[dict[str, object]]) -> float:
        fit(rows, self.questions, columns="text", output=MODEL)
        answers = answers_to(judge, self.task.test, self.questions["label"])
        return statistics.fmean(map(is_right, answers, (label for _, label in self.task.test)))

    def compare(self, judge: Client, *, with_pool: bool) -> dict[str, float]:
        """The accuracy with the picked rows, and with as many random ones."""
        drawn = [example._asdict() for example in self.rows[: len(self.labelled)]]
        ways = {"picked": self.pool + self.labelled, "random": drawn}
        if with_pool:
            ways["random with the pool"] = self.pool + drawn
        found = {}
        for way, rows in ways.items():
            try:
                found[f"{len(self.labelled)} {way}"] = self.accuracy(judge, rows)
            except ValueError:  # Too few rows say yes to fit on, so the answer is always no.
                always_no = statistics.fmean(not label for _, label in self.task.test)
                found[f"{len(self.labelled)} {way}"] = always_no
        return found


def learning_curve(
    judge: Client,
    start: Callable[[int], Project],
    rounds: Sequence[Sequence[int]],
    *,
    with_pool: bool = False,
) -> None:
    """Measures after each group of rounds."""
    figures = defaultdict(list)
    for project in map(start, SEEDS):
        for counts in rounds:
            for count in counts:
                project.label(count)
            for name, accuracy in project.compare(judge, with_pool=with_pool).items():
                figures[name].append(accuracy)
        if project.task.name == "banking77":
            check_threshold(judge, project)
    for name, each in figures.items():
        listed = ", ".join(f"{accuracy:.3f}" for accuracy in each)
        print(f"{project.task.name}, {name}: {statistics.fmean(each):.4f} ({listed})", flush=True)


def check_threshold(judge: Client, project: Project) -> None:
    project.label(300, at_random=True)
    report = fit(project.pool + project.labelled, project.questions, columns="text", output=MODEL)
    saved = Thresholds.load(MODEL).questions["label"]
    test = project.task.test
    answers = zip(answers_to(judge, test, project.questions["label"]), test, strict=True)
    kept = [is_right(a, label) for a, (_, label) in answers if not is_undecided(a, None, saved)]
    if kept:
        share, precision = len(kept) / len(test), statistics.fmean(kept)
        print(f"  with 300 random rows, the threshold keeps {share:.1%} at {precision:.1%}")
    else:
        print(f"  no threshold; it asks for {report.questions['label'].random_rows_needed} more")


def curve_of(judge: Client, name: str, rounds: Sequence[Sequence[int]]) -> None:
    learning_curve(judge, lambda seed: Project(read_task(name), seed), rounds)


def small(judge: Client) -> None:
    def reviews(seed: int) -> Project:
        """EPRSTMT has only 160 rows to learn from, so half of its test rows join the pool."""
        task = read_task("eprstmt")
        test = random.Random(seed).sample(task.test, len(task.test))
        return Project(Task(task.name, task.learning + test[::2], test[1::2]), seed)

    for start in (lambda seed: Project(read_task("tnews"), seed), reviews):
        learning_curve(judge, start, [[50, 50], [100, 100]], with_pool=True)


def rare(judge: Client) -> None:
    task = as_noul(read_task("banking77"), "a noul with 2% yes", FRAUD.__contains__)
    question = noul("Is their card lost, stolen or compromised?")
    rounds = [[50, 50], [100, 100]]
    learning_curve(judge, lambda seed: Project(task, seed, question), rounds, with_pool=True)


def shift(name: str, seed: int) -> None:
    """Five intents are kept from the fit, and then make up a quarter of the traffic."""
    task, chance = read_task(name), random.Random(seed)
    new = chance.sample(sorted({label for _, label in task.learning}), 5)
    known = Task(name, [each for each in task.learning if each.label not in new], [])
    project = Project(known, seed)
    labelled = [example._asdict() for example in project.rows[:300]]
    fit(project.pool + labelled, project.questions, columns="text", output=MODEL)
    model = load(MODEL)[1]
    readings = Encoder(DEFAULT_ENCODER).read(text for text, _ in task.test)
    states = defaultdict(list)
    predictions = model.predict([(reading, {}) for reading in readings])
    for reading, prediction, (_, label) in zip(readings, predictions, task.test, strict=True):
        states[label in new].append((reading.vectors, prediction.nearest))

    def asks_to_warning(new_share: float, asks: int) -> int | None:
        detector = ShiftDetector(name, model.familiarity)
        traffic = (chance.choice(states[chance.random() < new_share]) for _ in range(asks))
        return next((n for n, each in enumerate(traffic, 1) if detector.observe(*each)), None)

    delays = [asks_to_warning(0.25, 10_000) or 10_000 for _ in range(21)]
    print(
        f"{name}, seed {seed}: a warning after {statistics.median(delays)} asks, at worst "
        f"{max(delays)}; in 100,000 unshifted asks, {asks_to_warning(0, 100_000)}",
        flush=True,
    )


def speed() -> None:
    """100,000 rows are ten times Banking77, made distinct by a word from another row."""
    task, chance = read_task("banking77"), random.Random(0)
    words = sorted({word for text, _ in task.learning for word in text.split()})
    more = [Example(f"{text} {chance.choice(words)}", label) for text, label in task.learning * 10]
    encoding = cpu_s(Encoder(DEFAULT_ENCODER).read, [text for text, _ in task.learning])
    print(f"only encoding {len(task.learning):,} rows: {encoding:.1f} s")
    for examples in (task.learning, more):
        project = Project(task, 0)
        project.rows, project.pool = examples, [{"text": text} for text, _ in examples]
        first, second = cpu_s(project.label, 100), cpu_s(project.label, 100)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # as Linux counts it
        print(f"{len(examples):,} rows: {first:.1f} s, then {second:.1f} s; peak {peak:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    logging.getLogger("dsh_judgment").setLevel(logging.ERROR)
    os.environ["DSH_TEST_DATA"] = str(Path(os.environ["DSH_TEST_DATA"]).resolve())
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        os.environ["DSH_HOME"] = home
        with Client.preset("fitted", model=MODEL) as judge:
            parts = {
                "speed": speed,
                "banking": lambda: curve_of(judge, "banking77", [[100] * 3, [100, 100, 100, 170]]),
                "clinc": lambda: curve_of(judge, "clinc150", [[100] * 3]),
                "small": lambda: small(judge),
                "rare": lambda: rare(judge),
                "shift": lambda: [shift(n, s) for n in ("banking77", "clinc150") for s in SEEDS],
            }
            for part in options.parts or parts:
                parts[part]()


if __name__ == "__main__":
    main()
