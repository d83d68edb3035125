"""Running a program so that neither it nor anything that it starts outlives its time limit."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

import msgspec

from dsh_support.drivers import Flow, Pause, start_in_thread

_KEPT_BYTES = 65_536
_DRAIN_S = 1.0
# It kills the group when we send a line, or when our process ends in any way, even by SIGKILL.
_WATCHDOG = 'read line; kill -s KILL -- "-$0"'


class Ended(msgspec.Struct, frozen=True):
    status: int | None
    """The exit status, or None if the program was killed at its time limit."""
    output: str
    """The end of its standard output and standard error."""


def run_process(
    program: str | list[str],
    timeout_s: float,
    cwd: str | None = None,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
) -> Flow[Ended]:
    """A text is run by the system's shell. Raises `OSError` if the program cannot start."""
    process = subprocess.Popen(
        program,
        shell=isinstance(program, str),
        cwd=cwd,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
    )
    output = bytearray()
    with _killing_tree(process):
        reader = start_in_thread(partial(_keep_end, process, output))
        yield from _wait_until(lambda: process.poll() is not None, timeout_s)
        status = process.returncode
    # A daemon that it has started may hold the pipe open for ever.
    yield from _wait_until(reader.done, _DRAIN_S)
    return Ended(status, bytes(output).decode(errors="replace"))


def _wait_until(is_done: Callable[[], bool], timeout_s: float) -> Flow[None]:
    """The pauses grow, so that a quick end is noticed at once and a long wait costs little."""
    started = time.monotonic()
    while not is_done() and (waited_s := time.monotonic() - started) < timeout_s:
        yield from Pause(min(0.002 + waited_s / 20, 0.1))


def _keep_end(process: "subprocess.Popen[bytes]", output: bytearray) -> None:
    assert process.stdout is not None
    with process.stdout as pipe:
        while chunk := pipe.read(_KEPT_BYTES):
            output[:] = (output + chunk)[-_KEPT_BYTES:]


@contextmanager
def _killing_tree(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """On POSIX a watchdog also kills the process's group, in which its orphans remain."""
    watchdog = None
    try:
        if sys.platform != "win32":
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        yield
    finally:
        if process.poll() is None:
            _kill_with_descendants(process)
        if watchdog is not None:
            watchdog.communicate(b"\n")


def _kill_with_descendants(process: "subprocess.Popen[bytes]") -> None:
    import psutil  # Slow to import, and most programs end by themselves.

    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    process.wait()
