"""From calibration's findings to the thresholds that are saved."""

from collections.abc import Iterable, Mapping
from typing import Any

from dsh_judgment._answers.thresholds import Threshold, Thresholds, question_document
from dsh_judgment._questions.checks import check_questions
from dsh_judgment_contract import Questions

from .figures import Advice


def assured_thresholds(
    model: str, precision: float, questions: Questions, advice: Mapping[str, Iterable[Advice]]
) -> Thresholds:
    """The assured cuts for one precision. A question that was not measured is left out."""
    checked = check_questions(questions).checked
    found, miss_rate = {}, None
    for name, findings in advice.items():
        rule: dict[str, Any] = {}
        for each in findings:
            miss_rate = each.wanted_miss_rate
            if each.wanted_precision == precision and each.assured:
                rule |= {
                    each.side: each.assured.threshold,
                    "ceilings": {
                        str(one.answer): one.ceiling
                        for one in each.answers
                        if one.ceiling is not None
                    },
                    "floors": {
                        str(one.answer): one.floor for one in each.answers if one.floor != 0
                    },
                }
        found[name] = Threshold(question_document(checked[name]), **rule)
    return Thresholds(model, precision, found, miss_rate)
