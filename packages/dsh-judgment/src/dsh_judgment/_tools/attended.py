"""A bulk run at a terminal, with a progress bar and a Ctrl-C that loses no paid answer."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import click

from dsh_judgment._bulk.run import Run

_REDRAW_S = 0.1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def progress_bar(total: int, caption: Callable[[], str] = str) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number that are done."""
    bar = click.progressbar(
        range(total),
        show_pos=True,
        item_show_func=lambda _: caption(),
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
    )
    drawn_at, latest = 0.0, 0

    def show(done: int) -> None:
        nonlocal drawn_at, latest
        latest = done
        if time.monotonic() - drawn_at > _REDRAW_S:
            with suppress(OSError):  # A closed terminal must not cost the answers.
                bar.update(done - bar.pos)
            drawn_at = time.monotonic()

    with bar:
        yield show
        bar.update(latest - bar.pos)


@contextmanager
def stopping_gently(run: Run[Any], then: Callable[[], None] | None = None) -> Iterator[None]:
    """The first signal waits for the answers that are being paid for. The next calls `then`, if
    there is one, and the one after that kills.
    """
    numbers = list(_STOP_SIGNALS)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)

    def wait_for_answers() -> None:
        run.stop(KeyboardInterrupt())
        with suppress(OSError):  # The terminal may have gone.
            os.write(2, b"\nStopping when the requests in flight have ended.\n")

    steps = [wait_for_answers, *filter(None, [then])]

    def stop(*_: object) -> None:
        step = steps.pop(0)
        if not steps:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)
        step()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
