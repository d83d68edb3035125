"""One run of a batch: each outcome is saved on arrival, and the output follows from the record."""

import gc
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing, closing, contextmanager
from functools import partial
from pathlib import Path

import click
import msgspec

from dsh_judgment._answers.documents import result_document, stored_error_document
from dsh_judgment._bulk.connection import RowOutcome
from dsh_judgment._bulk.drivers import afinish_rows
from dsh_judgment._bulk.run import Run
from dsh_judgment._tools.attended import progress_bar, stopping_gently
from dsh_judgment._wrappers.bill import Bill
from dsh_judgment_contract import JudgmentError, State
from dsh_support.tables import Row, Source, Table

from .progress import FAILED, FINISHED, UNFINISHED, Progress
from .request import Asking
from .resume import resume
from .writer import Writer

_WRITE_EVERY_S = 0.1


class Summary(msgspec.Struct, rename="camel"):
    rows: int
    resumed: int
    """Rows that earlier runs finished."""
    answered: int
    failed: int
    """With `answered`, the rows in the output."""
    remaining: int
    """Rows that this run should have asked about, and did not finish."""
    asked: int
    """States that this run finished."""
    cost_usd: float | None
    """Of this run, as far as it is known."""
    unpriced: int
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
    progress: Progress
    output_digest: str | None

    def rehearse(self) -> Rehearsal:
        asking, progress, total_usd = self.asking, self.progress, 0.0
        first = next((asking.arguments(e.row).state for e in progress.entries() if e.key), None)
        counts = progress.count("TRUE")[0], progress.due_count
        for row in progress.due_rows():
            if (cost_usd := asking.estimate_usd(row)) is None:
                return Rehearsal(*counts, first, None)
            total_usd += cost_usd
        return Rehearsal(*counts, first, total_usd)

    async def finish(self, run: Run[Row], output: Path) -> Summary:
        """Ask about the rows that earlier runs left, and write the whole output."""
        rows, resumed = self.progress.count("TRUE", FINISHED)
        writer = Writer(self.asking, self.progress, self.table, output, self.output_digest)
        with stopping_gently(run, then=run.abandon), closing(writer):
            while writer.write():
                pass
            try:
                asked = await self._ask(run, writer)
            finally:
                while writer.write(ending=True):
                    pass
        endings = f"NOT {FAILED}", f"key IS NULL OR {FAILED}", UNFINISHED
        answered, failed, remaining = self.progress.count(*endings)
        bill = run.sender.bill
        cost_usd = bill.known_cost_usd if bill.requests > bill.unpriced else None
        return Summary(rows, resumed, answered, failed, remaining, asked, cost_usd, bill.unpriced)

    async def _ask(self, run: Run[Row], writer: Writer) -> int:
        """Returns how many outcomes were saved."""
        asked, write_at, models = 0, 0.0, self.progress.models()
        async with self.asking.judge, AsyncExitStack() as stack:
            # By default the collector visits every request in flight over and over, to no purpose.
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(20_000)
            caption = partial(cost_text, run.sender.bill)
            show = stack.enter_context(progress_bar(self.progress.due_count, caption))
            batches = afinish_rows(run, self.progress.due_rows(), run.as_finished)
            async for finished in await stack.enter_async_context(aclosing(batches)):
                self.progress.save(documents := dict(_documents(finished, models, run)))
                show(asked := asked + len(documents))
                if (now := time.monotonic()) > write_at:
                    try:  # A long stretch goes in parts, so that replies do not wait behind it.
                        write_at = now if writer.write() else now + _WRITE_EVERY_S
                    except click.ClickException as error:
                        run.stop(error)  # The answers in flight are still saved.
        return asked


def _documents(
    finished: list[tuple[int, RowOutcome]], models: set[str], run: Run[Row]
) -> Iterator[tuple[int, bytes]]:
    """The first answer settles the model. One from any other is left out, and stops the run."""
    for index, outcome in finished:
        if isinstance(outcome, JudgmentError):
            yield index, msgspec.json.encode({"error": stored_error_document(outcome)})
        elif outcome.model in models or not models:
            models.add(outcome.model)
            yield index, msgspec.json.encode(result_document(outcome))
        else:
            message = (
                f"the model changed: the server answers with {outcome.model!r}, and the output has "
                f"the answers of {min(models)!r}. Change back to resume, or choose another --output"
            )
            run.stop(click.ClickException(message))


@contextmanager
def open_job(
    asking: Asking, source: Source, output: Path | None, *, retry_failed: bool, rehearsal: bool
) -> Iterator[OpenJob]:
    """Read the whole input first, so that a fault in it costs nothing and leaves no file."""
    table = Table(source, [*asking.columns, *asking.attributes])
    progress, path = Progress(), Path(f"{output}.progress")
    with closing(progress.database):
        try:
            progress.fill((asking.key(row), row) for row in table)
        except sqlite3.Error as error:
            raise click.ClickException(f"a temporary file cannot be written: {error}") from None
        if not rehearsal:
            path.touch(0o600)
        try:
            progress.attach(str(path.absolute()) if output and path.exists() else "")
            yield OpenJob(asking, table, progress, resume(asking, progress, output, retry_failed))
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise click.ClickException(f"another run is writing {output}") from None
            raise click.ClickException(f"{path} cannot be used: {error}") from None
