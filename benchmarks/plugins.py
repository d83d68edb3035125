"""What the judge's and the policy's plugins add inside the harness. It needs Node."""

import os
import tempfile
import time
from pathlib import Path

from dsh_judgment import Client, noul
from dsh_judgment._cli import main as judgment
from dsh_judgment.testing import FakeServer
from dsh_policy._cli import main as policy
from tests.node import Installed

ROUNDS = 200
QUESTIONS = {"urgent": noul("Is it urgent?")}
LEAST = """
async function least(work) {
  const times = []
  for (let round = 0; round < given.rounds; round++) {
    const start = performance.now()
    times.push(((await work()) ?? performance.now()) - start)
  }
  return Math.min(...times)
}
"""
ASKS = """
const { judgment } = ctx, { state, questions } = given
return [
  await least(async () => void (await judgment.ask(state, questions))),
  await least(() => void judgment.fingerprint(state, questions)),
]
"""
STREAMS = """
const request = { sessionId: 's', messages: [] }, turn = () => new Promise(setImmediate)
ctx.llm.adapter = async function* () {
  yield { type: 'text-delta', text: 'Light travels about 300,000 km a second. '.repeat(6) }
  for (let n = 0; n < given.chunks; n++) yield (await turn(), { type: 'text-delta', text: 'more ' })
  yield { type: 'finish', reason: { kind: 'stop' } }
}
const first = (stream) => async () => {
  for await (const _ of stream(request)) return performance.now()
}
const whole = (stream) => async () => { for await (const _ of stream(request)); }
const times = []
for (const read of [first, whole]) {
  times.push(await least(read(ctx.llm.adapter)), await least(read(ctx.llm.stream)))
}
return times
"""


def installed(main, home):
    os.environ["DSH_HOME"] = home
    return Installed(main, Path(home))


def asked_directly(state):
    times = []
    with Client() as judge:
        for _ in range(ROUNDS):
            start = time.perf_counter()
            judge.ask(state, QUESTIONS)
            times.append(time.perf_counter() - start)
    return min(times) * 1000


def main():
    with tempfile.TemporaryDirectory() as home, FakeServer() as server:
        plugin = installed(judgment, home)
        connection = f'protocol = "system-one"\nmodel = "fake"\nbaseUrl = "{server.url()}"'
        Path(home, "judgment.toml").write_text(f"[connections.main]\n{connection}")
        for size in (100, 100_000):
            given = {"state": "word " * (size // 5), "questions": QUESTIONS, "rounds": ROUNDS}
            ask, fingerprint = plugin.run(LEAST + ASKS, **given)
            print(
                f"{size:,} characters: ask {ask:.2f} ms, from Python "
                f"{asked_directly(given['state']):.2f} ms; fingerprint {fingerprint:.2f} ms"
            )
    with tempfile.TemporaryDirectory() as home:
        plugin = installed(policy, home)
        for chunks in (10, 5000):
            times = plugin.run(LEAST + STREAMS, chunks=chunks, rounds=ROUNDS // 4)
            line = "first chunk {:.2f} ms bare, {:.2f} held; whole {:.2f} ms bare, {:.2f} held"
            print(f"{chunks:,} chunks: {line.format(*times)}")


if __name__ == "__main__":
    main()
