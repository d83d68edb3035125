"""Put a question to DeepSeek Harness, and watch its answer being reviewed.

It calls the real model, so set DEEPSEEK_API_KEY and DSH_HOME:

    python examples/host_harness.py "How fast is light?"
"""

import sys

from deepseek_harness import DeepSeekHarness  # type: ignore[import-untyped]

from dsh_reviewer import Review
from dsh_reviewer.dsh import HarnessReviewer


def report(review: Review) -> None:
    print(f"[{review.decision}: {review.score}] {review.reason}")


with HarnessReviewer(on_review=report) as reviewer, reviewer.start(DeepSeekHarness()) as harness:
    result = harness.run(" ".join(sys.argv[1:]) or "How fast is light?")
    print(reviewer.answer(result))
