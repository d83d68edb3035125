"""A host that owns its loop, with scripted models: python examples/reviewer_host_loop.py

To use a real reviewer, replace the scorer with `ChatScorer(base_url=..., model=...)`.
"""

import json

from dsh_reviewer import FunctionScorer, Reviewer, Turn


def agent(messages: list[dict[str, str]]) -> str:
    return "About 300,000." if len(messages) == 1 else "About 300,000 km/s, in a vacuum."


def grader(messages: list[dict[str, str]]) -> str:
    if "km/s" in messages[-1]["content"]:
        return json.dumps({"reason": "It is right, and has its unit.", "score": 92})
    return json.dumps({"reason": "The number has no unit.", "score": 45})


history = [{"role": "user", "content": "How fast is light?"}]

with Reviewer(FunctionScorer(grader)) as reviewer:
    working = list(history)  # Drafts and feedback go here, and never into the history.
    while True:
        working.append({"role": "assistant", "content": agent(working)})
        review = reviewer.review(Turn.from_messages(working, session_id="example"))
        print(f"{review.attempt}. {review.decision}, {review.score}: {review.reason}")
        if review.feedback is None:
            break
        working.append({"role": "user", "content": review.feedback})

history.append({"role": "assistant", "content": review.answer})
print(review.answer)
