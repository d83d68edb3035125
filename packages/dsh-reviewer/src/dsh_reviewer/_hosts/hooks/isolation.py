"""A user's scorer runs in a child process, so that nothing it does can spoil the hook's reply.

It may write to standard output, exit, crash or never return. To an agent, the status 2 is an order
to try again, which no cap of ours would count.
"""

import atexit
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from tempfile import TemporaryFile

from .stop import HookError

START_S = 10.0
"""Allowed beyond `timeoutMs`, to import the scorer and read the transcript."""
EXIT_S = 2.0


def run_isolated(review: Callable[[], dict[str, str]], timeout_s: float) -> dict[str, str]:
    """Raises `HookError` if the child gives no result."""
    # A new interpreter would double the hook's time.
    context, limit_s = multiprocessing.get_context("fork"), timeout_s + START_S
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        # Agents wait for the hook's pipes to close, so nothing that the scorer starts may hold one.
        for descriptor in (1, 2):
            os.dup2(printed.fileno(), descriptor)
        signal.alarm(int(limit_s + EXIT_S) + 1)  # In case the agent has killed the parent.
        # Before Python 3.13 a child runs no exit handler, and the scorer's may save its records.
        atexit._clear()
        sender.send(review())
        atexit._run_exitfuncs()

    with TemporaryFile("w+", errors="replace") as printed, receiver:
        with sender:
            (child := context.Process(target=work)).start()
        try:
            if not receiver.poll(limit_s):
                raise HookError(f"the scorer's process gave no result in {limit_s:g} seconds")
            output: dict[str, str] = receiver.recv()
        except EOFError:
            raise HookError("the scorer's process exited or was killed") from None
        finally:
            child.join(EXIT_S)
            child.kill()
            child.join()
            printed.seek(0)
            sys.stderr.writelines(printed)
    return output
