"""One run of a batch: each outcome is saved on arrival, and the output follows from the record."""

import gc
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager
from functools import partial
from math import inf
from pathlib import Path

import click
import msgspec

from dsh_judgment._answers.documents import result_document, stored_error_document
from dsh_judgment._bulk.drivers import afinish_rows
from dsh_judgment._bulk.run import Finished, Run
from dsh_judgment._tools.attended import progress_bar, stopping_gently
from dsh_judgment._tools.inputs.states import what_is_sent
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment_contract import JudgmentError, State
from dsh_support.tables import SEPARATORS, Row, Source, Table

from .backlog import Backlog
from .output import Csv, JsonLines
from .progress import ProgressFile
from .request import Asking
from .spool import Spool
from .writer import Writer

_WRITE_EVERY_S = 0.1


class Summary(msgspec.Struct, rename="camel"):
    rows: int
    resumed: int
    """Rows that earlier runs finished."""
    answered: int = 0
    failed: int = 0
    """With `answered`, the rows in the output."""
    remaining: int = 0
    """Rows that this run should have asked about, and did not finish."""
    asked: int = 0
    """States that this run finished."""
    cost_usd: float | None = None
    """Of this run, as far as it is known."""
    unpriced: int = 0
    """Requests of this run that may have been billed, and whose cost is not known."""


def cost_text(bill: Bill) -> str:
    if bill.requests == bill.unpriced:
        return "cost unknown" if bill.unpriced else "$0"
    return f"{'at least ' * bool(bill.unpriced)}${bill.known_cost_usd:.6f}"


class Rehearsal(msgspec.Struct, rename="camel"):
    rows: int
    requests: int
    first_state: State | None
    estimated_cost_usd: float | None


class OpenJob(msgspec.Struct):
    asking: Asking
    table: Table
    rows: Spool
    progress: ProgressFile
    backlog: Backlog

    def notice(self) -> str:
        return what_is_sent(self.table, self.asking.columns, self.asking.withheld)

    def rehearse(self) -> Rehearsal:
        due, total_usd = self.backlog.due, 0.0
        first = next((self.asking.arguments(e.row).state for e in self.rows if e.key), None)
        for entry in due:
            if (cost_usd := self.asking.estimate_usd(entry.row)) is None:
                return Rehearsal(self.rows.count, due.count, first, None)
            total_usd += cost_usd
        return Rehearsal(self.rows.count, due.count, first, total_usd)

    async def finish(self, run: Run[Row], output: Path) -> Summary:
        """Ask about the rows that earlier runs left, and write the whole output."""
        summary = Summary(self.rows.count, self.backlog.resumed)
        questions, digest = self.asking.questions, self.asking.job.questions
        layout: Csv | JsonLines = JsonLines(digest)
        if delimiter := SEPARATORS.get(output.suffix.lower()):
            layout = Csv(delimiter, self.table.columns, questions, digest)
        self._take_over(output)
        writer = Writer(self.asking, self.rows, self.progress, layout, output)
        with stopping_gently(run, then=run.abandon), closing(writer):
            while not self.backlog.gaps and writer.write():
                pass
            try:
                await self._ask(run, writer, summary)
            finally:
                writer.finish()
        summary.unpriced = run.bill.unpriced
        if run.bill.requests > run.bill.unpriced:
            summary.cost_usd = run.bill.known_cost_usd
        summary.answered, summary.failed = writer.answered, writer.failed
        summary.remaining = summary.rows - writer.answered - writer.failed + writer.due_again
        return summary

    def _take_over(self, output: Path) -> None:
        digest = self.backlog.output_digest
        if digest is None and output.exists():
            # Only a killed run of version 1 leaves an output that may or may not have been edited.
            kept = shutil.copy2(output, f"{output}.old")
            click.echo(f"The unfinished output is kept as {kept}, in case you edited it.", err=True)
        self.progress.set_job(msgspec.structs.replace(self.asking.job, outputs=[digest or ""]))

    async def _ask(self, run: Run[Row], writer: Writer, summary: Summary) -> None:
        keys: dict[int, bytes] = {}

        def due() -> Iterator[Row]:
            for index, entry in enumerate(self.backlog.due):
                assert entry.key is not None
                keys[index] = entry.key
                yield entry.row

        write_at, caption = 0.0, partial(cost_text, run.bill)
        with progress_bar(self.backlog.due.count, caption) as show, _collecting_seldom():
            async with aclosing(afinish_rows(due(), run)) as batches:
                async for finished in batches:
                    if finished:
                        summary.asked += self._save(finished, run, keys)
                        show(summary.asked)
                    # Written any sooner, the output would lose rows to a `kill -9`.
                    has_caught_up = next(iter(keys), summary.asked) >= self.backlog.gaps
                    if has_caught_up and (now := time.monotonic()) > write_at:
                        try:  # A long stretch goes in parts, so that replies do not wait behind it.
                            write_at = now if writer.write() else now + _WRITE_EVERY_S
                        except click.ClickException as error:
                            run.stop(error)  # The answers in flight are still saved.
                            write_at = inf

    def _save(self, finished: Finished, run: Run[Row], keys: dict[int, bytes]) -> int:
        """Returns how many outcomes were saved."""
        saved, models = [], self.backlog.models
        for index, outcome in finished:
            if isinstance(outcome, JudgmentError):
                document = {"error": stored_error_document(outcome)}
            elif outcome.model in models or not models:
                models.add(outcome.model)
                document = result_document(outcome)
            else:
                run.stop(_other_model(outcome.model, min(models)))
                continue
            saved.append((keys.pop(index), msgspec.json.encode(document)))
        self.progress.save(saved)
        return len(saved)


def _other_model(now: str, before: str) -> click.ClickException:
    return click.ClickException(
        f"the model changed: the server answers with {now!r}, and the output holds the answers of "
        f"{before!r}. Change back to resume, or choose another --output"
    )


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """By default the collector visits every request in flight, over and over, and frees nothing."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def open_job(
    asking: Asking, source: Source, output: Path | None, *, retry_failed: bool, rehearsal: bool
) -> Iterator[OpenJob]:
    """Read the whole input first, so that a fault in it costs nothing and leaves no file."""
    table = Table(source, [*asking.columns, *asking.attributes])
    with ExitStack() as stack:
        rows = stack.enter_context(closing(Spool()))
        try:
            rows.fill(table, asking.key)
        except sqlite3.Error as error:
            raise click.ClickException(f"a temporary file cannot be written: {error}") from None
        try:
            progress = stack.enter_context(closing(ProgressFile(output, rehearsal=rehearsal)))
            backlog = Backlog(asking, rows, progress, output, retry_failed)
            yield OpenJob(asking, table, rows, progress, stack.enter_context(closing(backlog)))
        except sqlite3.Error as error:
            raise click.ClickException(f"{output}.progress cannot be used: {error}") from None
