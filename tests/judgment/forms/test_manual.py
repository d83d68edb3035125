import shlex
import sys
from pathlib import Path

from click.testing import CliRunner

from dsh_judgment._cli import main
from tests.judgment.test_manual import typesafe  # noqa: F401
from tests.manual import blocks, run_examples

GUIDE = "docs/guides/forms.md"


def test_the_examples():
    names = run_examples(GUIDE)
    assert names["tickets"] == [names["Triage"](None, False, names["Mood"].CALM)] * 2
    assert names["routing"] == names["Routing"](spam=0.5, teams=set())


def test_the_command():
    Path("triage.py").write_text(blocks(GUIDE)[0].partition("triage = ")[0])
    result = CliRunner().invoke(main, shlex.split(blocks(GUIDE, "sh")[0])[1:])
    sys.modules.pop("triage")
    assert "urgent: 50% yes" in result.stdout
