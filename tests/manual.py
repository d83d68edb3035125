"""Runs the examples of a page of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLE = r"(?ms)^```{}\n(.*?)^```"


def blocks(page, language="python"):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(EXAMPLE.format(language), text)


def run_examples(page, **names):
    """Run a page's Python blocks in order, in one namespace, and return that namespace."""
    namespace = {"__name__": "__main__", **names}
    examples = blocks(page)
    assert examples, f"{page} has no Python example"
    for number, source in enumerate(examples, 1):
        exec(compile(source, f"{page}, example {number}", "exec"), namespace)
    return namespace
