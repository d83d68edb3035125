"""Judge a file with a ticket on each line on Dask workers, under one quota that they all share.

    python examples/dask_batch.py judgment.toml tickets.txt [SCHEDULER] > judged.jsonl

Without a scheduler's address it starts two local workers. The settings need a `quotaStore`, and
each worker needs the variables that they name: no key or password travels with a task.
"""

import json
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

from distributed import Client as Dask
from distributed import LocalCluster

from dsh_judgment import Client, JudgmentError, ask_many, noul
from dsh_judgment_contract import Judge, Result

URGENT = noul("Must somebody act today?")
TICKETS_PER_TASK = 50


def judge_tickets(tickets: list[str], judge: Judge) -> list[Result | JudgmentError]:
    outcomes: list[Result | JudgmentError] = []
    try:
        for outcome in ask_many(judge, tickets, {"urgent": URGENT}, concurrency=16):
            outcomes.append(outcome)
    except JudgmentError as error:
        # A task that raised when the quota ran out would lose the answers that it had paid for.
        outcomes += [error] * (len(tickets) - len(outcomes))
    return outcomes


def describe(outcome: Result | JudgmentError) -> dict[str, object]:
    if isinstance(outcome, JudgmentError):
        return {"error": outcome.code}
    answer = outcome.answer(URGENT)
    return {"urgent": answer.probability if answer.kind == "noul" else None}


def main(settings: str, source: str, scheduler: str | None = None) -> None:
    # Settings given as a mapping travel in the pickle, so the workers need no file.
    judge = Client(tomllib.loads(Path(settings).read_text(encoding="utf-8-sig")))
    # Not `splitlines`, which also cuts a ticket at a form feed or a Unicode separator.
    lines = Path(source).read_text(encoding="utf-8-sig").split("\n")
    tickets = [line for line in lines if line.strip()]
    starts = range(0, len(tickets), TICKETS_PER_TASK)
    parts = [tickets[start : start + TICKETS_PER_TASK] for start in starts]
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        )
        dask = stack.enter_context(Dask(cluster))
        tasks = dask.map(judge_tickets, parts, judge=judge, pure=False)
        for part, task in zip(parts, tasks, strict=True):
            for ticket, outcome in zip(part, task.result(), strict=True):
                print(json.dumps({"ticket": ticket, **describe(outcome)}))


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
