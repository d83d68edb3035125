"""One batch of each primitive, and valid replies to it in both protocols."""

from enum import Enum

from dsh_judgment import choice, noul, score

URL = "https://judge.test/v1/systemone"
KEY = "sk-test-4f9aQ7x"
TICKET = "The printer on floor two eats every third page."


class Team(Enum):
    FACILITIES = "facilities"
    IT = "it"


QUESTIONS = {
    "urgent": noul("Must somebody act today?"),
    "team": choice("Who mends it?", Team),
    "mood": score("How cross is the writer?", ["calm", "vexed", "livid"]),
}


def settings(url=URL, **fields):
    connection = {"protocol": "system-one", "baseUrl": url, "model": "jev-1.13.0", **fields}
    return {"connections": {"main": connection}}


def reply(**changes):
    """A `system-one` reply. A keyword named after a question updates that answer's fields."""
    answers = {
        "urgent": {"type": "noul", "noul": 0.25},
        "team": {
            "type": "choice",
            "choice": "it",
            "confidence": 0.6,
            "probabilities": {"it": 0.8, "facilities": 0.2},
        },
        "mood": {"type": "score", "score": 1.1, "probabilities": {"0": 0.2, "1": 0.5, "2": 0.3}},
    }
    for name in QUESTIONS:
        answers[name].update(changes.pop(name, {}))
    usage = {"input_tokens": 400, "output_tokens": 50}
    return {"model": "jev-1.13.0", "answers": answers, "usage": usage, **changes}


def decisions_reply():
    def entries(*pairs):
        return [{"value": value, "probability": probability} for value, probability in pairs]

    teams, moods = entries(("facilities", 0.2), ("it", 0.8)), entries((0, 0.2), (1, 0.5), (2, 0.3))
    answers = [
        {"type": "predicate", "name": "urgent", "probability": 0.25},
        {"type": "choice", "name": "team", "choice": "it", "probabilities": teams},
        {"type": "score", "name": "mood", "score": 1.1, "probabilities": moods},
    ]
    return reply(answers=answers)


def answer_well(exchange):
    exchange.reply(reply(), headers={"x-typesafe-request-id": "req_1"})
