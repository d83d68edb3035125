"""A user's scorer and checks run in a child process, so they cannot spoil the hook's reply.

They may write to standard output, exit, crash or never return. To an agent, the status 2 is an
order to try again, which no cap of ours would count.
"""

import json
import pickle
import sys
from collections.abc import Callable
from tempfile import TemporaryFile

from dsh_reviewer._checks.processes import run_process
from dsh_support.drivers import run

from .stop import HookError

START_S = 20.0
"""Allowed beyond the review's own time, to import the user's code and read the transcript."""

# The child's standard input is a file that holds its task, and to which it appends the result.
# It runs the user's exit handlers, which may save records, but waits for no thread of theirs.
_CHILD = """\
import atexit, json, os, pickle, sys, threading
channel = open(os.dup(0), "r+b")
sys.path[:] = pickle.load(channel)
channel.write(json.dumps(pickle.load(channel)()).encode())
channel.close()
threading.Timer(2, os._exit, [0]).start()
atexit._run_exitfuncs()
os._exit(0)
"""


def run_isolated(review: Callable[[], dict[str, str]], timeout_s: float) -> dict[str, str]:
    """Raises `HookError` if the child gives no result."""
    limit_s = timeout_s + START_S
    with TemporaryFile(buffering=0) as channel:
        task_size = channel.write(pickle.dumps(sys.path) + pickle.dumps(review))
        channel.seek(0)
        # With -P, nothing is imported from the working folder, which may be a stranger's.
        child = [sys.executable, "-P", "-u", "-c", _CHILD]
        ended = run(run_process(child, limit_s, stdin=channel))
        channel.seek(task_size)
        result = channel.read()
    sys.stderr.write(ended.output)
    if result:
        output: dict[str, str] = json.loads(result)
        return output
    if ended.status is None:
        raise HookError(f"your scorer or check gave no result in {limit_s:g} seconds")
    raise HookError("the process that runs your scorer or check exited or was killed")
