"""What the agent was asked, by each of the routes on which the harness delivers it."""

import json
from typing import Any, TypeAlias

from dsh_reviewer._turns.messages import as_text

Message: TypeAlias = dict[str, Any]

# Before 0.2.1, a scheduled task has the kind `plugin`, and its own name beside that.
_ASKING_SOURCES = ("user", "goal", "schedule")


class SessionPrompts:
    """Collects a session's prompts, oldest first, as plain user messages."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._goal_round: Message | None = None

    def read_message(self, message: Message) -> bool:
        """Read a message in the user's role, and say whether it sets the agent a new task."""
        source, content = message["source"], message["content"]
        kind = source.get("plugin", source["kind"])
        if kind == "user-question-reply":
            self._read_card(as_text(content), as_text(content))
        elif kind == "skill-invocation" and self.messages:
            # The prompt before it holds only the skill's name.
            self.messages[-1]["content"] += [{"type": "text", "text": "\n"}, *content]
        elif kind in _ASKING_SOURCES:
            self.messages.append({"role": "user", "content": list(content)})
            if kind == "goal":
                # Every round repeats the goal, so only the latest is kept.
                self.messages = [each for each in self.messages if each is not self._goal_round]
                self._goal_round = self.messages[-1]
            return bool(source.get("round", 1) == 1)
        return False

    def read_result(self, call: Message, result: Message) -> None:
        """Read a tool's result, which for two of the harness's tools is the user's answer."""
        text, failed = as_text(result.get("content")), result.get("isError")
        if call.get("name") == "ask_user_question" and not failed:
            self._read_card(call["arguments"], text)
        # The harness reports a plan that the user turned down as the tool's error.
        elif call.get("name") == "exit_plan_mode" and (not failed or "The user chose" in text):
            self._add(text)

    def _read_card(self, asked: str, answered: str) -> None:
        """Read the questions that the agent put to the user, and the user's answers, as JSON."""
        try:
            questions = {each["id"]: each["question"] for each in json.loads(asked)["questions"]}
            answers = json.loads(answered).get("answers", [])
        except ValueError:  # The harness cuts a very long result short.
            return self._add(answered)
        lines = []
        for answer in answers:
            # The question is the agent's own words, so it is quoted.
            question = json.dumps(questions.get(answer["id"]), ensure_ascii=False)
            if chosen := "; ".join(filter(None, [*answer["selected"], answer.get("custom")])):
                lines.append(f"In answer to {question}: {chosen}")
        return self._add("\n".join(lines))

    def _add(self, text: str) -> None:
        if text:
            self.messages.append({"role": "user", "content": [{"type": "text", "text": text}]})
