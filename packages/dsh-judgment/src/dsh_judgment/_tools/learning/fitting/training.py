"""Fitting a model to labelled rows, and predicting each row as if it had been left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from dsh_judgment._answers.kinds import Label, claim_of, is_ordered, labels_of
from dsh_judgment._answers.validator import check_answers
from dsh_judgment._backends.fitted.arrays import Flags, Floats, Integers
from dsh_judgment._backends.fitted.encoder import Encoder, Reading
from dsh_judgment._backends.fitted.model import NO_ANSWER, Model, as_stored
from dsh_judgment._backends.fitted.ngrams import Ngrams
from dsh_judgment._backends.fitted.windows import WHOLE_TOKENS, state_text
from dsh_judgment._questions.checks import Batch, Checked, CheckedChoice, check_questions
from dsh_judgment_contract import Answer
from dsh_support.rows import RowError

from . import ProgressCallback
from .heads import FOLDS, Plan, fit_head
from .learners import Features
from .pool import MOST_UNLABELLED, Pool
from .report import QuestionReport, report_on
from .rows import Dataset, Item, group_duplicates, in_random_order
from .survey import are_long, survey
from .vectors import read_texts

MIN_ROWS = 10
"""Different states for each question."""


def train(
    data: Dataset, open_encoder: Callable[[], Encoder], precision: float, progress: ProgressCallback
) -> tuple[Model, dict[str, QuestionReport]]:
    """A model, and how each question fares on the fair rows when they are left out.

    The same rows and questions give the same model on the same machine and libraries.
    Raises `RowError` before the encoder is loaded, and `JudgmentError` if it cannot be.
    """
    checked = check_questions(data.questions).checked
    questions = {name: as_stored(question) for name, question in checked.items()}
    labelled = [item for item in data.items if item.labels]
    unlabelled = in_random_order((item for item in data.items if not item.labels), "pool")
    rows = labelled + unlabelled[:MOST_UNLABELLED]
    groups = group_duplicates(_main_texts(rows))
    plans = {name: _plan(name, question, rows, groups) for name, question in questions.items()}
    encoder = open_encoder()
    names = {name: label_texts(question) for name, question in questions.items()}
    texts = [row.text for row in rows] + [text for each in names.values() for text in each.values()]
    everything = read_texts(encoder, texts, progress, keep=False)
    readings, named = everything[: len(rows)], everything[len(rows) :]

    steps, positions = count(), count(len(rows))
    heads, findings = {}, {}

    def advance() -> None:
        progress("fitting", next(steps), len(questions) * (FOLDS + 1))

    advance()
    # Sums are rounded by how they are shared out, so more threads would give another model.
    with threadpool_limits(1):
        known = survey(readings, len(labelled), groups, named)
        ngrams = Ngrams.learn(reading.text() for reading in everything)
        features = Features.of(everything, ngrams)
        pooled = [name for name, plan in plans.items() if _needs_pool(len(plan.rows), len(rows))]
        pool = Pool.of(features.meaning, features.wording) if pooled else None
        for name, question in questions.items():
            plan, own_pool = plans[name], pool if name in pooled else None
            name_rows = {target: next(positions) for target in names[name]}
            heads[name], shares = fit_head(
                question, features, known, own_pool, plan, name_rows, advance
            )
            fair = plan.distinct & [name not in rows[row].unfair for row in plan.rows]
            answered = list(_answers(question, plan, fair, shares, known.familiar))
            learned = Counter(plan.labels[target] for target in plan.targets[plan.distinct])
            counts = {label: learned[label] for label in plan.labels}
            findings[name] = report_on(name, data.questions[name], counts, answered, precision)
    model = Model(
        encoder.source,
        encoder.revision,
        encoder.usage,
        data.columns,
        ngrams,
        known.familiarity,
        heads,
        _most_tokens(readings, len(labelled)),
    )
    return model, findings


def _needs_pool(labelled: int, total: int) -> bool:
    """Unlabelled rows add little where most rows have a label, or where very many do."""
    return total - labelled >= max(labelled / 2, 2 * MIN_ROWS) and total <= 1.5 * MOST_UNLABELLED


def _main_texts(rows: Sequence[Item]) -> list[str]:
    """The column that holds most of the text, so that a name beside it hides no duplicate."""
    objects = [row.state for row in rows if isinstance(row.state, dict)]
    lengths = Counter[str]()
    for state in objects:
        lengths.update({key: len(state_text(cell)) for key, cell in state.items()})
    for main, length in lengths.most_common(1):
        cells = [state_text(state.get(main)) for state in objects]
        if len(cells) == len(rows) and 2 * length > lengths.total() and len(set(cells)) >= MIN_ROWS:
            return [cell or row.text for cell, row in zip(cells, rows, strict=True)]
    return [row.text for row in rows]


def _most_tokens(readings: Sequence[Reading], labelled: int) -> int | None:
    if are_long([len(each.windows) for each in readings[:labelled]]):
        return None
    tokens = [each.tokens for each in readings]
    longest = partial(np.quantile, q=0.999, method="higher")
    # Unlabelled rows refine the estimate, but teach nothing about much longer texts.
    most = int(min(longest(tokens), 2 * longest(tokens[:labelled])))
    # Where one row in 50 was read by sentences, the figures cover such states too.
    return 2 * most if np.quantile(tokens[:labelled], 0.98) > WHOLE_TOKENS else most


def _answers(
    question: Checked, plan: Plan, fair: Flags, shares: Floats, familiar: Flags
) -> Iterator[tuple[Label, Answer]]:
    """Each fair row's label, and its answer as a client would return it."""
    batch = Batch({"": question}, {}, {}, set())
    for row, target, each in zip(plan.rows[fair], plan.targets[fair], shares[fair], strict=True):
        claim = claim_of(question, each.tolist()) if familiar[row] else NO_ANSWER
        yield plan.labels[target], check_answers({"": claim}, batch, 0)[""]


def _plan(name: str, question: Checked, rows: Sequence[Item], groups: Integers) -> Plan:
    labels = list(labels_of(question))
    columns = {label: column for column, label in enumerate(labels)}
    labelled = np.flatnonzero([name in row.labels for row in rows])
    targets = np.array(
        [columns[row.labels[name]] for row in rows if name in row.labels], dtype=np.int64
    )
    _, firsts, members = np.unique(groups[labelled], return_index=True, return_inverse=True)
    if len(firsts) < MIN_ROWS:
        raise RowError(
            f"question {name!r} has too few rows: {len(firsts)} different labelled states, "
            f"and fitting needs at least {MIN_ROWS}; label more rows"
        )
    distinct = np.zeros(len(labelled), dtype=np.bool_)
    distinct[np.unique(members * len(labels) + targets, return_index=True)[1]] = True
    counts = np.bincount(targets[distinct])
    if len(set(targets.tolist())) == 1:
        only = labels[int(targets[0])]
        raise RowError(
            f"question {name!r} has only one class: every row is labelled {only!r}; "
            "add rows with another answer"
        )
    if np.count_nonzero(counts >= 2) < 2:
        raise RowError(
            f"question {name!r} needs two answers with at least two different states each, "
            f"and its commonest, {labels[int(counts.argmax())]!r}, has {counts.max()} of "
            f"{len(firsts)}; label more rows with each answer"
        )
    # Dealing each label's groups in turn leaves some of them outside every fold.
    order = np.lexsort((np.random.RandomState(0).permutation(len(firsts)), targets[firsts]))
    folds = (np.argsort(order) % FOLDS)[members]
    return Plan(labels, labelled, targets, folds, distinct)


def label_texts(question: Checked) -> dict[int, str]:
    """What the question itself says of each label: all that is known of one without rows."""
    if isinstance(question, CheckedChoice):
        return {
            column: key.replace("_", " ") + (f": {state_text(meaning)}" if meaning else "")
            for column, (key, meaning) in enumerate(question.criteria.items())
        }
    levels = labels_of(question).values() if is_ordered(question) else ()
    return dict(enumerate(map(state_text, levels)))
