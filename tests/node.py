"""A plugin's real JavaScript and its real Python side, in Node, without the harness."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.relay import install

HOST = Path(__file__).with_name("host.mjs").as_uri()
# A signal takes effect some time after it is sent, and until then a thread may still answer.
FREEZE = """
import sys, time, psutil
process = psutil.Process(int(sys.argv[1]))
process.suspend()
while process.status() != psutil.STATUS_STOPPED:
    time.sleep(0.01)
"""
PROGRAM = """
import {{ execFileSync }} from 'node:child_process'
import {{ readFileSync }} from 'node:fs'
import {{ load, sleep, until }} from {host}
const given = {given}
const pythonPid = () => readFileSync({pid}, 'utf8')
const signalPython = (name) => process.kill(Number(pythonPid()), name)
const freezePython = () => execFileSync({python}, ['-c', {freeze}, pythonPid()])
const ctx = await load({entry}, given.row)
console.log(JSON.stringify((await (async () => {{ {body} }})()) ?? null))
ctx.dispose()
"""


@cache
def _has_node():
    probe = ["node", "--eval", "AbortSignal.any([])"]
    return shutil.which("node") and subprocess.run(probe, capture_output=True).returncode == 0


class Installed:
    """`run` loads the plugin as `ctx`, and gives what its script returns."""

    def __init__(self, main, home):
        if not _has_node():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("no Node 20.3 or later on PATH")
        self._pid = home / "python.pid"
        command = install(main, home)
        (self.package,) = (home / "profiles/web/node_modules").iterdir()
        self.entry = self.package / "index.mjs"
        self.start_with("sh", "-c", 'echo $$ > "$0"; exec "$@"', str(self._pid), *command)

    def start_with(self, *command):
        file = self.package / "python.json"
        file.write_text(json.dumps(json.loads(file.read_bytes()) | {"command": command}))

    def run(self, body, **given):
        """Node must end by itself, with no rejection left unhandled and nothing else on stdout."""
        names = {"host": HOST, "entry": str(self.entry), "pid": str(self._pid)}
        names |= {"given": given, "python": sys.executable, "freeze": FREEZE}
        names = {name: json.dumps(value) for name, value in names.items()}
        program = PROGRAM.format(body=body, **names)
        node = ["node", "--input-type=module"]
        done = subprocess.run(node, input=program, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        self.warnings = done.stderr
        return json.loads(done.stdout)
