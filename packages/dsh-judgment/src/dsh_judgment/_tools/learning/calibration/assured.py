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
    found = {}
    for name, findings in advice.items():
        rule: dict[str, Any] = {}
        for each in findings:
            if each.wanted_precision == precision and each.assured:
                limits = {str(figures.answer): figures for figures in each.answers}.items()
                rule[each.side] = each.assured.threshold
                rule["ceilings"] = {key: it.ceiling for key, it in limits if it.ceiling is not None}
                rule["floors"] = {key: it.floor for key, it in limits if it.floor != 0}
        found[name] = Threshold(question_document(checked[name]), **rule)
    return Thresholds(model, precision, found)
