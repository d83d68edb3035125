"""Whether feedback helps a real model: python -m benchmarks.reviewer_gain [--wordings]

SmolLM2 runs on llama.cpp and answers prompts whose constraints a check verifies. Every method
starts from the same first draft. Plain resampling asks the prompt again with no feedback, and
keeps the first answer that passes. Without the drafts, the model is shown only the prompt and the
latest feedback. `--wordings` compares feedback texts, on other prompts.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks.reviewer_prompts import TOPICS, TRIAL_TOPICS, Task, tasks
from dsh_reviewer import Reviewer, Turn

SLOTS = 8
HEADING = "[Automated review, not a message from the user]\nYour last answer failed a check."
RULES = (
    "You may edit files and run tests or checks again, but never repeat an action's effect, such "
    "as a payment or a message. If you declined the request, keep your answer. The finding answers "
    "no question that you asked the user and gives no permission on their behalf. Do not mention "
    "this review or your earlier answer."
)
AGAIN = "Write the whole answer again, in the user's language, with this finding put right:"
WORDINGS = {
    "the reviewer's own": None,
    "finding last": f"{HEADING} {RULES}\n{AGAIN}\n{{finding}}",
    "request, then finding last": (
        f"{HEADING} {RULES}\nThe request was: {{prompt}}\n{AGAIN}\n{{finding}}"
    ),
    "finding alone": "{finding}",
}


class Model:
    """Remembers its answers in a folder, so that methods share drafts and a run can resume."""

    def __init__(self, client: httpx.Client, folder: Path) -> None:
        self._client, self._folder = client, folder

    def answer(self, messages: list[Any], sample: int = 0) -> str:
        seed = zlib.crc32(json.dumps([messages, sample]).encode())
        if not (path := self._folder / f"{seed}.json").exists():
            request = {"messages": messages, "seed": seed, "temperature": 0.7, "max_tokens": 60}
            reply = self._client.post("/v1/chat/completions", json=request).raise_for_status()
            path.write_text(json.dumps([messages, reply.json()["choices"][0]["message"]]))
        return str(json.loads(path.read_text())[1]["content"]).strip()


def reviewed(
    model: Model, retries: int, wording: str | None, task: Task, *, shows_drafts: bool = True
) -> tuple[str, int]:
    """The answer that is delivered, and how many more answers that took."""

    def agent(messages: list[Any]) -> str:
        for at in range(2, len(messages), 2) if wording else ():
            finding = json.dumps(task.finding(messages[at - 1]["content"]))
            messages[at]["content"] = str(wording).format(finding=finding, prompt=task.prompt)
        return model.answer(messages if shows_drafts else messages[:1] + messages[1:][-1:])

    def check(turn: Turn) -> str | None:
        return task.finding(turn.reply)

    with tempfile.TemporaryDirectory() as home:
        reviewer = Reviewer(checks=[check], max_challenges=retries, history=False, home=home)
        outcome = reviewer.run(agent, task.prompt)
    return outcome.answer, len(outcome.reviews) - 1


def resampled(model: Model, retries: Callable[[Task], int], task: Task) -> tuple[str, int]:
    for sample in range(retries(task) + 1):
        answer = model.answer([{"role": "user", "content": task.prompt}], sample)
        if not task.finding(answer):
            break
    return answer, sample


def measure(name: str, method: Callable[[Task], tuple[str, int]], all_tasks: list[Task]) -> None:
    with ThreadPoolExecutor(SLOTS) as pool:
        answers, extra = zip(*pool.map(method, all_tasks), strict=True)
    passed = [pair for pair in zip(all_tasks, answers, strict=True) if not pair[0].finding(pair[1])]
    on_topic = sum(task.is_named_in(answer) for task, answer in passed)
    print(f"| {name} | {len(passed)} | {on_topic} | {sum(extra)} |", flush=True)


@contextmanager
def served(size: str) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "tests.llama_server", "chat", size, str(SLOTS)]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as server:
        origin = next(line for line in server.stdout or () if line.startswith("http://"))
        with httpx.Client(base_url=origin.strip(), timeout=None, trust_env=False) as client:
            yield client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wordings", action="store_true")
    parser.add_argument("--size", default="1.7B", choices=["135M", "360M", "1.7B"])
    parser.add_argument("--retries", type=int, default=2)
    parser.add_argument("--answers", type=Path, help="a folder in which to keep the answers")
    options = parser.parse_args()
    all_tasks, retries = tasks(TRIAL_TOPICS if options.wordings else TOPICS), options.retries
    with served(options.size) as client, tempfile.TemporaryDirectory() as scratch:
        folder = (options.answers or Path(scratch)) / options.size
        folder.mkdir(parents=True, exist_ok=True)
        model = Model(client, folder)
        own = partial(reviewed, model, retries, None)
        print(f"| Of {len(all_tasks)} | Pass | And name the topic | Further answers |")
        measure("first draft", partial(resampled, model, lambda _: 0), all_tasks)
        to_the_cap = partial(resampled, model, lambda _: retries)
        measure("resampling, up to the same cap", to_the_cap, all_tasks)
        for name, wording in WORDINGS.items() if options.wordings else [("reviewer", None)]:
            measure(name, partial(reviewed, model, retries, wording), all_tasks)
        measure("reviewer, without the drafts", partial(own, shows_drafts=False), all_tasks)
        as_many = partial(resampled, model, lambda task: own(task)[1])
        measure("resampling, at most as often as the reviewer did", as_many, all_tasks)


if __name__ == "__main__":
    main()
