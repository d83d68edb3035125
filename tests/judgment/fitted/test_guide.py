"""The guide, with the real encoder."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment import Thresholds
from dsh_judgment._cli import main
from tests.manual import ROOT, blocks, run_examples

GUIDE = "docs/guides/fit.md"
CHINESE = "docs/guides/fit.zh.md"
EXAMPLE = ROOT / "examples/tickets"


def test_both_guides_show_the_examples_own_files():
    for language in ("sh", "csv"):
        assert blocks(CHINESE, language) == blocks(GUIDE, language)
    assert (EXAMPLE / "triage.py").read_text("utf-8").endswith(blocks(GUIDE)[0])
    assert (EXAMPLE / "labelled.csv").read_text("utf-8").startswith(blocks(GUIDE, "csv")[0])


@pytest.mark.model
def test_the_guide_runs():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    sys.modules.pop("triage", None)  # other guides have a module of that name
    for script in blocks(GUIDE, "sh")[1:]:
        words = shlex.split(script.replace("\\\n", ""))[1:]
        result = CliRunner().invoke(main, words)
        del sys.modules["triage"]
        assert result.exit_code == 0, result.output
    assert '"我忘记密码了","account"' in Path("judged.csv").read_text("utf-8")
    fitted = Thresholds.load("tickets-model").model
    assert run_examples(GUIDE)["report"].model == fitted
