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
from .scoring import EXIT_UNSCORED, describe_cost, open_reviewer, review_all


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
    jobs: int,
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
    with open_reviewer(**options) as reviewer:
        reviews = review_all(reviewer, [turn for *_, turn in rows], jobs)
    results = [_result(*row, each) for row, each in zip(rows, reviews, strict=True)]
    counts = Counter(result["result"] for result in results)
    if as_json:
        totals = {
            "passed": counts["pass"],
            "failed": counts["fail"],
            "unscored": counts["unscored"],
        }
        print_json({"reviews": results, **totals, "usage": total_usage(reviews)})
    else:
        print_table(
            ["row", "result", "score", "reason"],
            [
                [r["line"] if r["id"] is None else r["id"], r["result"], r["score"], r["reason"]]
                for r in results
            ],
        )
        summary = (
            f"{counts['pass']} passed, {counts['fail']} failed and {counts['unscored']} unscored"
        )
        if options["check"] and not total_usage(reviews).calls:
            click.echo(f"\n{summary}.")
        else:
            click.echo(f"\n{summary} at threshold {reviews[0].threshold}. {describe_cost(reviews)}")
    raise SystemExit(1 if counts["fail"] else EXIT_UNSCORED if counts["unscored"] else 0)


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
