"""A bulk run at a terminal, with a progress bar and a Ctrl-C that loses no paid answer."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import click

from dsh_judgment._bulk.drivers import finish_rows
from dsh_judgment._bulk.run import Finished, Item, Run

_REDRAW_S = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def work_through(
    run: Run[Item],
    items: Iterator[tuple[int, Item]],
    total: int,
    record: Callable[[Finished], int],
    caption: Callable[[], str] = str,
) -> None:
    """Give rows to `record` as they finish. It returns how many of `total` are done."""
    bar = click.progressbar(
        range(total),
        show_pos=True,
        item_show_func=lambda _: caption(),
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
    )
    drawn_at = 0.0
    with bar, closing(finish_rows(items, run)) as batches:
        for finished in batches:
            done = record(finished)
            if time.monotonic() - drawn_at > _REDRAW_S:
                bar.update(done - bar.pos)
                drawn_at = time.monotonic()
        bar.update(record([]) - bar.pos)


@contextmanager
def stopping_gently(run: Run[Any]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM waits for the answers that are being paid for; the next kills."""

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        os.write(2, b"\nStopping when the requests in flight have ended.\n")
        run.stop(KeyboardInterrupt())

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
