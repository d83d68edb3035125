"""Which rows to label next: doubtful ones, unlike each other and those that are labelled."""

import warnings
from collections.abc import Callable, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans  # type: ignore[import-untyped]
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from dsh_judgment._answers.kinds import Label, labels_of
from dsh_judgment._backends.fitted.arrays import Floats, Integers, softmax, steps
from dsh_judgment._backends.fitted.encoder import Encoder
from dsh_judgment._backends.fitted.windows import state_text
from dsh_judgment._questions.checks import Checked, check_questions
from dsh_judgment._tools.learning.fitting import ProgressCallback
from dsh_judgment._tools.learning.fitting.learners import logistic_regression, solve
from dsh_judgment._tools.learning.fitting.pool import MOST_UNLABELLED, Pool
from dsh_judgment._tools.learning.fitting.rows import (
    Dataset,
    Item,
    group_duplicates,
    in_random_order,
)
from dsh_judgment._tools.learning.fitting.training import label_texts
from dsh_judgment._tools.learning.fitting.vectors import read_texts
from dsh_support.rows import RowError

_CANDIDATES_EACH = 20
"""Each pick stands for a cluster of about this many of the most doubtful rows."""
_RARE_SHARE = 0.25
"""The most of a round that is spent on looking for rare answers."""
_DOMINANT = 2 / 3
_MOST_LABELLED = 10_000


class _Guess(NamedTuple):
    """What the labels so far say about one question."""

    labels: Sequence[Label]
    counts: Integers
    """The labelled rows with each label."""
    shares: Floats
    """Each row's probabilities. Where a noul lacks a side, they only rank the rows."""
    is_informed: bool
    """Whether there is an example or a name for every label."""
    novelty: Floats
    """For each row, how unlike every labelled row it is."""


def select(
    data: Dataset,
    count: int,
    open_encoder: Callable[[], Encoder],
    progress: ProgressCallback,
    *,
    random: bool,
) -> list[tuple[Item, dict[str, Label]]]:
    """The picked rows, each with a suggested label for the questions that can be guessed."""
    questions = check_questions(data.questions).checked
    left = _left_to_pick(data)
    if count > len(left):
        raise RowError(
            f"only {len(left):,} different rows are unlabelled and not yet picked, so {count:,} "
            "cannot be; lower the count, or add rows"
        )
    drawn = in_random_order(left, "fair")[:count] if random else []
    # The rows to pick from come first, and with `random` the drawn ones are first among them.
    candidates = list(dict.fromkeys(drawn + in_random_order(left, "pool")[:MOST_UNLABELLED]))
    labelled = in_random_order((item for item in data.items if item.labels), "pool")
    rows = list(dict.fromkeys(candidates + labelled[:_MOST_LABELLED]))
    names = {name: _seed_texts(question) for name, question in questions.items()}
    texts = [row.text for row in rows] + [text for each in names.values() for text in each.values()]
    readings = read_texts(open_encoder(), texts, progress, keep=True)

    progress("picking", 0, len(questions) + 1)
    # Sums are rounded by how they are shared out, so more threads would give other rows.
    with threadpool_limits(1):
        meaning = np.array([reading.meaning() for reading in readings])
        pool = Pool.of(meaning, np.array([reading.wording() for reading in readings]))
        guesses, start = {}, len(rows)
        for name, question in questions.items():
            seeds = {start + place: target for place, target in enumerate(names[name])}
            guesses[name] = _guess(name, question, rows, seeds, pool)
            start += len(seeds)
            progress("picking", len(guesses), len(questions) + 1)
        found = list(guesses.values())
        chosen = range(count) if random else _informative(found, pool, len(candidates), count)
    progress("picking", len(questions) + 1, len(questions) + 1)
    informed = {name: each for name, each in guesses.items() if each.is_informed}
    return [
        (
            rows[row],
            {name: each.labels[each.shares[row].argmax()] for name, each in informed.items()},
        )
        for row in chosen
    ]


def _left_to_pick(data: Dataset) -> list[Item]:
    """One row for each text that lacks a label and was in no earlier round."""
    groups = group_duplicates(item.text for item in data.items).tolist()
    pairs = list(zip(groups, data.items, strict=True))
    done = {group for group, item in pairs if item.mark or len(item.labels) == len(data.questions)}
    return list({group: item for group, item in reversed(pairs) if group not in done}.values())


def _seed_texts(question: Checked) -> dict[int, str]:
    """A noul's answers have no names, so its own words stand in for a yes."""
    yes = labels_of(question).get(True)
    return label_texts(question) or {1: state_text(yes or question.instructions)}


def _guess(
    name: str, question: Checked, rows: Sequence[Item], seeds: dict[int, int], pool: Pool
) -> _Guess:
    labels = list(labels_of(question))
    known = {n: labels.index(row.labels[name]) for n, row in enumerate(rows) if name in row.labels}
    counts = np.bincount(np.array(list(known.values()), dtype=np.int64), minlength=len(labels))
    has_names = len(seeds) == len(labels)
    if has_names or not counts[1]:
        known |= seeds
    places, targets = np.array(list(known)), np.array(list(known.values()))
    examples, directions = pool.directions[places], pool.directions
    nearest = [(directions[step] @ examples.T).max(axis=1) for step in steps(len(directions))]
    if is_informed := has_names or bool(counts.all()):
        regression = logistic_regression(10, class_weight="balanced")
        weights, bias = solve(regression, examples, targets, len(labels))
        shares = softmax(directions @ weights + bias)
        # Spreading expects answers of similar sizes, and would see a rare one everywhere.
        if has_names and counts.max() <= _DOMINANT * counts.sum():
            shares *= pool.spread(places, targets, len(labels))
            shares /= shares.sum(axis=1, keepdims=True)
    else:
        yes = (1 + directions @ examples[targets == 1].mean(axis=0)) / 2
        shares = np.column_stack([1 - yes, yes])
    return _Guess(labels, counts, shares, is_informed, -np.concatenate(nearest))


def _informative(guesses: Sequence[_Guess], pool: Pool, candidates: int, count: int) -> list[int]:
    """Positions below `candidates`, in their random order, so that no answer comes in a run."""
    rare = _likely_rare(guesses, candidates, int(_RARE_SHARE * count))
    wanted = count - len(rare)
    # Each question offers its most doubtful rows in turn.
    offers = zip(*(_by_doubt(guess, candidates) for guess in guesses), strict=True)
    doubtful = [row for row in dict.fromkeys(chain.from_iterable(offers)) if row not in rare]
    is_first_round = not any(guess.counts.any() for guess in guesses)
    most = 2 * _CANDIDATES_EACH * wanted if is_first_round else _CANDIDATES_EACH * wanted
    share = 1 if is_first_round else 0.5
    shortlist = np.array(doubtful[: max(wanted, min(most, int(share * len(doubtful))))])
    return sorted(
        [*rare, *shortlist[_representatives(pool.directions[shortlist], wanted)].tolist()]
    )


def _by_doubt(guess: _Guess, candidates: int) -> list[int]:
    if not guess.counts.any():
        return list(range(candidates))  # Nothing is known yet, so all subjects are covered evenly.
    ranks = _ranks(-guess.novelty[:candidates])
    if guess.is_informed:
        second, first = np.sort(guess.shares[:candidates], axis=1)[:, -2:].T
        ranks += _ranks(first - second)
    order: list[int] = np.argsort(ranks, kind="stable").tolist()
    return order


def _ranks(values: Floats) -> Integers:
    return np.argsort(np.argsort(values, kind="stable"))


def _likely_rare(guesses: Sequence[_Guess], candidates: int, most: int) -> set[int]:
    """The likeliest rows of each answer that has under half of an even share of the labels."""
    searches = []
    for guess in guesses:
        for label, rows in enumerate(guess.counts):
            lacking = guess.counts.mean() / 2 - rows
            if not guess.counts.any() and guess.labels[label] is not False:
                lacking = most // len(guess.labels)  # Any answer but a no may turn out to be rare.
            if lacking > 0:
                likeliest = np.argsort(-guess.shares[:candidates, label], kind="stable")
                searches.append((rows, likeliest[: int(np.ceil(lacking))].tolist()))
    turns = zip_longest(*(found for _, found in sorted(searches)))
    return set(
        islice(dict.fromkeys(row for turn in turns for row in turn if row is not None), most)
    )


def _representatives(points: Floats, count: int) -> list[int]:
    """The point nearest the centre of each of `count` clusters."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        centres = KMeans(count, n_init=1, max_iter=10, random_state=0).fit(points).cluster_centers_
    chosen: list[int] = []
    for centre in centres:
        likeness = points @ centre
        likeness[chosen] = -np.inf
        chosen.append(int(likeness.argmax()))
    return chosen
