"""The loop with a judge that runs in this process: python examples/reviewer_local_judge.py

It needs the `local` extra, and downloads the model on first use. The judge is small: it tells a
reply that ignores the question from one that answers it, and little more. To measure it:

    dsh-reviewer eval pairs.jsonl --scorer examples.reviewer_local_judge:scorer
"""

from dsh_judgment import Client
from dsh_reviewer import JudgeScorer, Reviewer

scorer = JudgeScorer(Client.preset("local"))


def agent(messages: list[dict[str, str]]) -> str:
    """Stands in for a real agent, and does better once it is sent back."""
    return "I like bananas." if len(messages) == 1 else "The capital of France is Paris."


if __name__ == "__main__":
    # This judge's probabilities stay near the middle, so even good replies seldom reach 80.
    with Reviewer(scorer, threshold=50, timeout_ms=600_000) as reviewer:
        outcome = reviewer.run(agent, "What is the capital of France?")
    for review in outcome.reviews:
        print(f"{review.attempt}. {review.decision}, {review.score}: {review.reason}")
    print(outcome.answer)
