"""`pick`: choosing the rows that are most worth labelling.

Importing this needs no extra. Its modules need the extra `fit`.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._forms.form import Form
from dsh_judgment._tools.learning.fitting import PACKAGES, ProgressCallback, Rows
from dsh_judgment_contract import Questions
from dsh_support.extras import needs
from dsh_support.files import StrPath
from dsh_support.tables import Source

MAX_COUNT = 10_000


def pick(
    rows: Rows,
    questions: Questions | Form[Any],
    *,
    count: int,
    output: StrPath | None = None,
    random: bool = False,
    labels: Mapping[str, str] | None = None,
    columns: str | Sequence[str] = (),
    encoder: StrPath = DEFAULT_ENCODER,
    prefix: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    progress: ProgressCallback | None = None,
) -> list[dict[str, Any]]:
    """Choose the unlabelled rows whose labels would teach `fit` the most.

    It needs the extra `fit`, and works from no labels at all. The same rows always give the same
    choice, and a row that is in an earlier round is not picked again. The arguments that are not
    described here are those of `fit`.

    Args:
        rows: As for `fit`: the unlabelled rows, and then each earlier round.
        questions: Nouls, choices and scores by name, or a form.
        count: How many rows to pick, up to 10,000.
        output: A new `.csv`, `.tsv` or `.jsonl` file to write the rows to.
        random: Pick a fair sample instead, from which `fit` takes its figures and thresholds.
        progress: Called with `"reading"` or `"picking"`, the steps done and the steps in all.

    Returns:
        The rows with their own columns, an empty column for each question, `suggested.NAME`
        beside it, and `picked`, which is `"informative"` or `"random"`.

    Raises:
        ValueError: The rows cannot be read as `fit` reads them, or fewer than `count` are left.
        JudgmentError: A question is malformed, or the encoder cannot be loaded.
        OSError: `output` cannot be written, or is a file that is not empty.
    """
    if type(count) is not int or not 0 < count <= MAX_COUNT:
        raise ValueError(f"count is a whole number from 1 to {MAX_COUNT:,}, not {count!r}")
    if not questions:
        raise ValueError("give the questions that the rows are to be labelled for")
    with needs("Picking rows", *PACKAGES):
        from dsh_judgment._backends.fitted.encoder import Encoder
        from dsh_judgment._tools.learning.fitting.rows import read_dataset

        from .selection import select
        from .sheet import Sheet

    data = read_dataset(rows, questions, columns, labels, Source("", sheet, encoding, delimiter))
    written = Sheet(data, None if output is None else Path(output).expanduser())
    open_encoder = partial(Encoder, os.fspath(encoder), prefix)
    chosen = select(data, count, open_encoder, progress or (lambda *_: None), random=random)
    picked = [written.row(item, guesses, random=random) for item, guesses in chosen]
    written.save(picked)
    return picked
