"""`fit`: from labelled rows to a folder that the `fitted` preset judges with.

Importing this needs no extra. All its modules but `report` need the extra `fit`.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

from dsh_judgment._backends.fitted import DEFAULT_ENCODER
from dsh_judgment._backends.local import LOCAL_PACKAGES
from dsh_judgment._questions.checks import check_questions
from dsh_judgment._tools.learning.calibration.assured import assured_thresholds
from dsh_judgment_contract import Questions
from dsh_support.extras import needs
from dsh_support.files import StrPath
from dsh_support.tables import Source

from .report import FitReport, report_on

__all__ = ["DEFAULT_PRECISION", "FitReport", "ProgressCallback", "fit"]

DEFAULT_PRECISION = 0.95
_PACKAGES = (*LOCAL_PACKAGES, "scikit-learn>=1.7", "scipy>=1.14", "threadpoolctl>=3.1")

ProgressCallback: TypeAlias = Callable[[Literal["reading", "fitting"], int, int], None]


def fit(
    rows: StrPath | Iterable[Mapping[str, object]],
    questions: Questions | None = None,
    *,
    output: StrPath,
    labels: Mapping[str, str] | None = None,
    columns: str | Sequence[str] = (),
    precision: float = DEFAULT_PRECISION,
    encoder: StrPath = DEFAULT_ENCODER,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    progress: ProgressCallback | None = None,
) -> FitReport:
    """Learn the labelled questions, and write a judge and its thresholds into `output`.

    `rows` is a file or mappings. `labels` gives each question's column of right answers, by default
    the one with its name, and `columns` are those to judge, by default all the others. `progress`
    is told a stage, its steps done and its steps in all.

    Raises `ValueError` for rows that cannot be learned from, before any download; `JudgmentError`
    for bad questions or an encoder that cannot be loaded; and `OSError`. An earlier judge in
    `output` is then left whole.
    """
    if not 0 < precision < 1:
        raise ValueError(f"precision is a share between 0 and 1, such as 0.95, not {precision!r}")
    with needs("Fitting a judge", *_PACKAGES):
        from dsh_judgment._backends.fitted.folder import Packed, check_destination

        from .rows import read_examples
        from .training import train

    folder = Path(output).expanduser()
    check_destination(folder)
    given = (
        Source(rows, sheet, encoding, delimiter) if isinstance(rows, str | os.PathLike) else rows
    )
    named = [columns] if isinstance(columns, str) else columns
    examples, questions = read_examples(given, questions, named, labels)
    checked = check_questions(questions).checked
    model, held_out = train(examples, checked, os.fspath(encoder), progress or (lambda *_: None))
    packed = Packed.of(model)
    findings = {
        name: report_on(name, questions[name], held, precision) for name, held in held_out.items()
    }
    advice = {name: each.held_out.thresholds for name, each in findings.items()}
    packed.save(folder, assured_thresholds(packed.name, precision, questions, advice))
    keys = (key for each in examples if isinstance(each.state, dict) for key in each.state)
    return FitReport(packed.name, len(examples), list(dict.fromkeys(named or keys)), findings)
