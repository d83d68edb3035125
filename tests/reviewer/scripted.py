"""Scripted models, and the pieces that the reviewer's tests build their cases from."""

import json

from dsh_reviewer import FunctionScorer, Turn


def verdict(score, reason="It leaves out the units."):
    return json.dumps({"reason": reason, "score": score})


def turn(reply="About 300,000.", **fields):
    defaults = {"session_id": "s", "turn": 1, "prompts": ["How fast is light?"]}
    return Turn(reply=reply, **defaults | fields)


class Script:
    """A callable that gives its answers in order, repeats the last, and raises exceptions."""

    def __init__(self, *answers):
        self.answers = answers
        self.calls = []

    def __call__(self, messages):
        self.calls.append(messages)
        answer = self.answers[min(len(self.calls), len(self.answers)) - 1]
        if isinstance(answer, BaseException):
            raise answer
        return verdict(answer) if isinstance(answer, int) else answer

    @property
    def shown(self):
        """The material of the latest call."""
        return self.calls[-1][-1]["content"]


def scoring(*answers):
    return FunctionScorer(Script(*answers))


def chat_reply(text, finish_reason="stop", **fields):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}, **fields}


def messages_reply(text, stop_reason="end_turn"):
    return {
        "content": [{"type": "thinking", "thinking": verdict(1)}, {"type": "text", "text": text}],
        "stop_reason": stop_reason,
        "usage": {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10},
    }
