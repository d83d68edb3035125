"""`fit`: from rows to a folder that the `fitted` preset judges with.

Importing this needs no extra. All its modules but `report` need the extra `fit`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._backends.local import LOCAL_PACKAGES
from dsh_judgment._forms.form import Form
from dsh_judgment._tools.learning.calibration.thresholds import assured_thresholds
from dsh_judgment_contract import Questions
from dsh_support.extras import needs
from dsh_support.files import StrPath
from dsh_support.rows import RowError
from dsh_support.tables import Source, no_column

from .report import FitReport

__all__ = ["DEFAULT_PRECISION", "PACKAGES", "FitReport", "ProgressCallback", "Rows", "fit"]

DEFAULT_PRECISION = 0.95
PACKAGES = (*LOCAL_PACKAGES, "scikit-learn>=1.7", "scipy>=1.14", "threadpoolctl>=3.1")

ProgressCallback: TypeAlias = Callable[[Literal["reading", "fitting", "picking"], int, int], None]
_Mappings: TypeAlias = Iterable[Mapping[str, object]]
Rows: TypeAlias = StrPath | _Mappings | Iterable[StrPath | Sequence[Mapping[str, object]]]


def fit(
    rows: Rows,
    questions: Questions | Form[Any] | None = None,
    *,
    output: StrPath,
    labels: Mapping[str, str] | None = None,
    columns: str | Sequence[str] = (),
    precision: float = DEFAULT_PRECISION,
    encoder: StrPath = DEFAULT_ENCODER,
    prefix: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    progress: ProgressCallback | None = None,
) -> FitReport:
    """Learn a judge from labelled and unlabelled rows, and save it with its thresholds.

    It needs the extra `fit`. The rows are checked before anything is downloaded, and after any
    error an earlier judge in `output` is left whole.

    Args:
        rows: A file, or mappings such as `frame.to_dict("records")`, or a list of several of
            those. Rows with the same state are one row, and a later file's label wins.
        questions: Nouls, choices and scores by name, or a form. With None, each row of JSON
            carries its own, and they are named `question_1` and so on.
        output: The folder. An earlier judge there is replaced, and other files are left alone.
        labels: The column of right answers for each question, or for a form's list or set. By
            default it has the same name. If any is given, only those questions are learned.
        columns: The columns to judge. By default, all but the labels and any identifiers.
        precision: The share of decided answers that the saved thresholds assure to be right.
        encoder: A folder, or a Hugging Face id that may end in `@` and a revision.
        prefix: Text that the encoder expects before each state, such as `"query: "`. By default,
            what the encoder's own files ask for.
        sheet: The sheet to read, if the first file is a workbook.
        encoding: The encoding of the text files that have no UTF-8 byte order mark. JSON Lines
            after the first file is always UTF-8.
        delimiter: The separator of the first file.
        progress: Called with `"reading"` or `"fitting"`, the steps done and the steps in all.

    Returns:
        How well the judge does on rows that were held out.

    Raises:
        ValueError: A label is no answer to its question, or a labelled row is empty, too long or
            holds an image. Or a question has under ten different labelled states, or lacks two
            answers with two states each. Or the files differ in the columns to judge.
        JudgmentError: A question is malformed, or the encoder cannot be loaded.
        OSError: The folder cannot be written, or holds a `judge.json` or `thresholds.json` that
            `fit` did not write.
    """
    if not 0 < precision < 1:
        raise ValueError(f"precision is a share between 0 and 1, such as 0.95, not {precision!r}")
    with needs("Fitting a judge", *PACKAGES):
        from dsh_judgment._backends.fitted.encoder import Encoder
        from dsh_judgment._backends.fitted.folder import check_destination, save

        from .rows import read_dataset
        from .training import train

    folder = Path(output).expanduser()
    check_destination(folder)
    data = read_dataset(rows, questions, columns, labels, Source("", sheet, encoding, delimiter))
    for column in data.labels.values():
        if not (having := [file for file in data.files if file.has(column)]):
            raise no_column(data.files[-1].table.name, column, data.files[-1].names)
        if not any(file.is_filled(column) for file in having):
            name = having[-1].table.name
            raise RowError(f"{name}: the column {column!r} is empty; fill in some labels")
    open_encoder = partial(Encoder, os.fspath(encoder), prefix)
    model, findings = train(data, open_encoder, precision, progress or (lambda *_: None))
    advice = {name: each.thresholds for name, each in findings.items()}
    saved_as = save(folder, model, precision, assured_thresholds(data.questions, advice))
    labelled = sum(bool(item.labels) for item in data.items)
    unlabelled = len(data.items) - labelled
    judged, identifiers = list(data.judged), list(data.identifiers)
    return FitReport(saved_as, labelled, unlabelled, judged, identifiers, findings)
