"""Checks the Python examples of the manual with `mypy --strict` and pyright.

    python -m tests.typed_examples [PAGE ...]

A page is one module, as it is when it is run. Its prose is blanked, so that a fault is reported at
its line in the page.
"""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.manual import EXAMPLE, ROOT

PAGES = ("README.md", "docs/**/*.md", "packages/*/README.md")
CHECKERS = (("mypy", "--strict"), ("pyright", "--pythonpath", sys.executable))


def as_module(text):
    source = ""
    for example in re.finditer(EXAMPLE.format("python"), text):
        source += "\n" * (text.count("\n", 0, example.start(1)) - source.count("\n")) + example[1]
    return source


def passes(pages):
    with TemporaryDirectory() as folder:
        names = {}
        for page in pages:
            if source := as_module(page.read_text(encoding="utf-8")):
                name = page.resolve().relative_to(ROOT.resolve()).as_posix()
                module = Path(folder, re.sub(r"\W", "_", name) + ".py")
                module.write_text(source, encoding="utf-8")
                names[str(module)] = name
        failures = 0
        for checker in CHECKERS:
            command = [sys.executable, "-m", *checker, *names]
            done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
            report = done.stdout
            for module, name in names.items():
                report = report.replace(module, name)
            print(report, end="")
            failures += done.returncode != 0
    return not failures


if __name__ == "__main__":
    everything = [page for pattern in PAGES for page in sorted(ROOT.glob(pattern))]
    sys.exit(not passes([Path(page) for page in sys.argv[1:]] or everything))
