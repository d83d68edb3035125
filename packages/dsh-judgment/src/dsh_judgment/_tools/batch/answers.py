"""Reading answers back from a batch's output, in either of its layouts."""

from collections.abc import Mapping
from typing import Any, assert_never

from dsh_judgment._answers.restore import restore_result
from dsh_judgment._answers.results import Result
from dsh_judgment._errors import failure
from dsh_judgment._questions.checks import option_text
from dsh_judgment_contract import JudgmentError, Question, Questions

from .output import DIGEST_CHARS, NO_USAGE, cell_of

_NOT_IN_A_TABLE = {"source": "live", "fingerprint": "", "provider": "", "connection": ""}
_OURS = {"row", "input", "answers", "error", "model", "usage", *_NOT_IN_A_TABLE}


def is_output(row: object) -> bool:
    if not isinstance(row, Mapping) or "row" not in row:
        return False
    return "error.code" in row or ("input" in row and ("answers" in row or "error" in row))


def columns_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """The input's columns as they came, and any that were added to the output since."""
    if "error.code" in row:
        return {unescaped(name): unescaped(cell) for name, cell in row.items()}
    given = row["input"] if isinstance(row["input"], dict) else {}
    return {name: cell for name, cell in row.items() if name not in _OURS} | given


def unescaped(cell: Any) -> Any:
    """A cell without the apostrophe that kept it from being a formula."""
    return cell[1:] if isinstance(cell, str) and cell and cell_of(cell[1:]) == cell else cell


def outcome_of(row: Mapping[str, Any], questions: Questions, digest: str) -> Result | JudgmentError:
    """Raises `ValueError` unless the row's answers are valid ones to the questions of `digest`."""
    try:
        if row.get("error.code"):
            return failure(row["error.code"], "dispatch", row["error.message"])
        if "error.code" not in row and "answers" not in row:
            return failure(row["error"]["code"], "dispatch", row["error"]["message"])
        if not (written := row.get("questionsDigest")):
            raise ValueError(
                "does not say which questions it answers; run its batch again, which writes that "
                "without asking twice"
            )
        if written != digest[:DIGEST_CHARS]:
            raise ValueError("answers other questions; give the --questions that its batch had")
        return restore_result(_document(row, questions) if "error.code" in row else row, questions)
    except (JudgmentError, LookupError, TypeError) as error:
        remedy = "delete the file, and run its batch again"
        raise ValueError(f"was edited, and its answers are not valid ({error}); {remedy}") from None


def _document(row: Mapping[str, str], questions: Questions) -> dict[str, Any]:
    answers = {name: _answer(row, name, question) for name, question in questions.items()}
    known = {"answers": answers, "model": row["model"], "requestId": None}
    return known | _NOT_IN_A_TABLE | {"usage": NO_USAGE}


def _answer(row: Mapping[str, str], name: str, question: Question) -> dict[str, Any]:
    def cell(field: str) -> str:
        return row[cell_of(f"answers.{name}.{field}").strip()]

    def number(field: str) -> object:
        try:
            return float(cell(field).replace(",", "."))  # A spreadsheet may have saved it so.
        except ValueError:
            return None

    if reason := cell("reason"):
        return {"kind": "abstain", "reason": reason}
    if question["kind"] == "noul":
        return {"kind": "noul", "probability": number("probability")}
    if question["kind"] == "score":
        levels = [number(f"probabilities.{level}") for level in range(len(question["levels"]))]
        return {"kind": "score", "value": number("value"), "probabilities": levels}
    if question["kind"] == "choice":
        options = {cell_of(text): text for text in map(option_text, question["options"])}
        by_option = {text: number(f"probabilities.{text}") for text in options.values()}
        return {"kind": "choice", "optionId": options[cell("optionId")], "probabilities": by_option}
    assert_never(question)
