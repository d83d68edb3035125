"""`dsh-reviewer review`: a gate for CI."""

from collections import Counter
from typing import Any

import click
import msgspec

from dsh_reviewer._reviews.results import Review, total_usage
from dsh_reviewer._turns.turn import Turn
from dsh_support.tables import Source, source_options
from dsh_support.terminal import print_json, print_table
from dsh_support.vendors.reasoning import without_reasoning

from .options import check_option, scoring_options
from .rows import Asked, column_option, read_all
from .scoring import EXIT_UNSCORED, describe_cost, review_all


class _Row(Asked):
    reply: str | None = None
    messages: list[dict[str, Any]] | None = None
    id: str | int | float | None = None


@click.command()
@source_options("[FILE]", required=False)
@column_option
@click.option("--prompt", multiple=True, help="What the user asked. May be repeated.")
@click.option("--reply", help="The answer to score.")
@check_option
@scoring_options
def review(
    source: Source | None,
    columns: dict[str, str],
    prompt: tuple[str, ...],
    reply: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Check or score one reply, or each row of FILE, which is CSV, JSON or a workbook.

    A row has "prompt" and "reply", or "messages", with an optional "id" and "rubric".

    Exits with 0 if every reply passes, 1 if any fails a check, is below the threshold or is
    empty, and 3 if none failed but one got no verdict.
    """
    if source and not prompt and reply is None:
        rows = read_all(source, columns, _Row, _turn)
    elif not source and any(map(str.strip, prompt)) and reply is not None:
        row = _Row(prompts=list(prompt), reply=reply)
        rows = [(1, row, _turn(1, row))]
    else:
        raise click.UsageError("give either a FILE, or both --prompt and --reply")
    reviews = review_all([turn for *_, turn in rows], **options)
    results = [_result(*row, each) for row, each in zip(rows, reviews, strict=True)]
    counts = Counter(result["result"] for result in results)
    passed, failed, unscored = counts["pass"], counts["fail"], counts["unscored"]
    usage = total_usage(reviews)
    if as_json:
        totals = {"passed": passed, "failed": failed, "unscored": unscored, "usage": usage}
        print_json({"reviews": results, **totals})
    else:
        print_table(["row", "result", "score", "reason"], [_cells(each) for each in results])
        summary = f"{passed} passed, {failed} failed and {unscored} unscored"
        if options["check"] and not usage.calls:
            click.echo(f"\n{summary}.")
        else:
            click.echo(f"\n{summary} at threshold {reviews[0].threshold}. {describe_cost(reviews)}")
    raise SystemExit(1 if failed else EXIT_UNSCORED if unscored else 0)


def _cells(result: dict[str, Any]) -> list[object]:
    name = result["line"] if result["id"] is None else result["id"]
    return [name, result["result"], result["score"], result["reason"]]


def _turn(line: int, row: _Row) -> Turn:
    if row.messages is None and row.reply is not None:
        return row.turn(line, row.reply)
    if row.messages is None:
        raise ValueError('give "prompt" and "reply", or "messages"')
    turn = Turn.from_messages(row.messages, session_id=f"line {line}", rubric=row.rubric or ())
    if row.prompt or row.prompts or not turn.prompts:
        raise ValueError('"messages" must hold what the user asked, with no "prompt" beside it')
    return turn if row.reply is None else msgspec.structs.replace(turn, reply=row.reply)


def _verdict(turn: Turn, review: Review) -> str:
    if review.decision == "skipped":
        # A reply that is empty or cut off must not get through a gate. Otherwise no check applied.
        has_answer = without_reasoning(turn.reply).strip() and not turn.interrupted
        return "unscored" if has_answer else "fail"
    return "fail" if review.decision == "capped" else review.decision


def _result(line: int, row: _Row, turn: Turn, review: Review) -> dict[str, Any]:
    return {
        "line": line,
        "id": row.id,
        "result": _verdict(turn, review),
        "check": review.check,
        "score": review.score,
        "threshold": review.threshold,
        "reason": review.reason,
        "shortened": review.shortened,
        "usage": review.usage,
    }
