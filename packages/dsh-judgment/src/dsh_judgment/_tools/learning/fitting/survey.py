"""Choosing the examples that tell a familiar state, and how near to them a state must be."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsh_judgment._backends.fitted.arrays import Flags, Floats, Integers, steps
from dsh_judgment._backends.fitted.encoder import Reading
from dsh_judgment._backends.fitted.familiarity import Familiarity

_GIVEN_UP = 0.005
"""The share of states like the rows on which the judge abstains."""
_LEAST_LABELLED = 0.2
_GIVEN_UP_ALONE = 0.05
"""The same, for a passage like the rows inside a text that is not."""
_ORDINARY = 0.1
"""A state is familiar if its windows, on average, are as alike as this quantile of the rows'."""
_MOST_EXAMPLES = 4096
_LONG_SHARE = 0.1


def are_long(sizes: Sequence[int]) -> bool:
    """Whether enough rows have several windows to learn which window tells."""
    return sum(size > 1 for size in sizes) >= _LONG_SHARE * len(sizes)


def sample(count: int, most: int) -> Integers:
    """At most `most` positions below `count`, in order, and the same ones every time."""
    return np.sort(np.random.RandomState(0).permutation(count)[:most])


class Survey(NamedTuple):
    familiarity: Familiarity
    groups: Integers
    """A number for each reading, which its duplicates share."""
    sources: Integers
    """The group that each example came from."""
    familiar: Flags
    """For each row: whether it would be familiar if it and its duplicates had been left out."""


def survey(
    rows: Sequence[Reading], labelled: int, groups: Integers, names: Sequence[Reading]
) -> Survey:
    """The first `labelled` rows are preferred as examples.

    The labels' `names` are all kept as examples, and are numbered after the rows.
    """
    readings = [*rows, *names]
    sizes = [len(reading.windows) for reading in readings]
    vectors = np.concatenate([reading.vectors for reading in readings])
    all_groups = np.append(groups, np.arange(len(rows), len(readings)))
    owners = np.repeat(all_groups, sizes)
    count = sum(sizes[: len(rows)])
    # Each distinct window once, so that a common one does not crowd out the rest.
    firsts: dict[tuple[int, ...], int] = {}
    windows = (window for row in rows for window in row.windows)
    originals = np.array([firsts.setdefault(w.ids, index) for index, w in enumerate(windows)])
    candidates = np.unique(originals)
    first, second = np.split(candidates, [np.searchsorted(candidates, sum(sizes[:labelled]))])
    first = first[sample(len(first), _MOST_EXAMPLES)]
    second = second[sample(len(second), _MOST_EXAMPLES - len(first))]
    chosen = np.concatenate([first, second, np.arange(count, len(vectors))])
    examples = vectors[chosen].astype(np.float16).astype(np.float32)  # as they are stored

    nearest = np.empty(count, dtype=np.float32)
    for step in steps(count):
        likeness = vectors[step] @ examples.T
        # A sentence that rows share says no more about new text than a duplicate row does.
        likeness[(owners[step, None] == owners[chosen]) | (originals[step, None] == chosen)] = -1
        nearest[step] = likeness.max(axis=1)
    by_row = np.split(nearest, np.cumsum(sizes[: len(rows) - 1]))

    # A row that is repeated would otherwise set the floors all by itself.
    distinct = [by_row[row] for row in np.unique(groups, return_index=True)[1]]
    nearest = np.concatenate(distinct)
    # Rows from a template are all but equal, and must not make every paraphrase a stranger.
    typical = float(np.square(examples.mean(axis=0)).sum())  # the mean likeness of any two
    highest = (1 + typical) / 2
    # Long rows teach the heads which windows to pass over, and the least usual often decides.
    long = are_long(sizes[: len(rows)])
    # Unlabelled rows show more of what is usual, so fewer usual states need to be given up.
    given_up = _GIVEN_UP * max(labelled / len(rows), _LEAST_LABELLED)
    window_floor = -1.0 if long else _floor(np.array([row.min() for row in distinct]), given_up)
    means = np.array([row.mean() for row in distinct])
    state_floor = _floor(means, given_up)
    # Means of many windows lie so close together that a slight drift would pass their floor.
    state_floor = min(state_floor, float(np.quantile(nearest, _ORDINARY)))
    floors = window_floor, state_floor, float(np.quantile(nearest, _GIVEN_UP_ALONE))
    window_floor, state_floor, lone_floor = (min(floor, highest) for floor in floors)
    percentiles = np.percentile(means, range(26)).round(6).tolist()
    familiarity = Familiarity(
        examples, window_floor, state_floor, lone_floor, percentiles, len(means)
    )
    familiar = np.array([familiarity.known(row) is not None for row in by_row])
    familiar &= [bool(row.text()) for row in rows]
    return Survey(familiarity, all_groups, owners[chosen], familiar)


def _floor(likeness: Floats, given_up: float) -> float:
    # Too few rows do not reach so far into the tail, which is then taken to be exponential.
    beyond = max(0, -math.log(given_up * len(likeness))) * likeness.std() / 2
    return float(np.quantile(likeness, given_up, method="weibull") - beyond)
