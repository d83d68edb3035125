"""The guide, with the real encoder."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_judgment import Client, Thresholds, ask_many, fit, noul
from dsh_judgment._cli import main
from tests.manual import ROOT, blocks, run_examples

from .tiny import read_csv, write_csv

GUIDE = "docs/guides/fit.md"
CHINESE = "docs/guides/fit.zh.md"
EXAMPLE = ROOT / "examples/tickets"


def test_both_guides_show_the_examples_own_files():
    for language in ("sh", "csv"):
        assert blocks(CHINESE, language) == blocks(GUIDE, language)
    assert (EXAMPLE / "triage.py").read_text("utf-8").endswith(blocks(GUIDE)[0])
    assert (EXAMPLE / "tickets.csv").read_text("utf-8").startswith(blocks(GUIDE, "csv")[0])


def fill_in(name):
    answers = {row["id"]: row for row in read_csv(EXAMPLE / "labelled.csv")}
    rows = read_csv(name)
    for row in rows:
        row.update(team=answers[row["id"]]["true_team"], urgent=answers[row["id"]]["is_urgent"])
    write_csv(rows, name)


@pytest.mark.model
def test_an_email_footer_makes_no_calm_ticket_urgent():
    question = noul("Must somebody act today?")
    fit(EXAMPLE / "labelled.csv", {"is_urgent": question}, columns="body", output="model")
    calm = [row["body"] for row in read_csv(EXAMPLE / "labelled.csv") if row["is_urgent"] == "no"]
    footers = [
        "This message is confidential and is meant only for its addressee. If you have received "
        "it in error, please notify the sender immediately and delete it. Any other use of it is "
        "strictly prohibited.",
        "If this reached you by mistake, notify the sender immediately and delete it right away.",
        "本邮件含有保密信息。如果您误收此邮件，请立即通知发件人并马上删除。",
    ]
    states = [f"{body}\n\n{footer}" for body in calm[:45] for footer in footers]
    with Client.preset("fitted", model="model") as judge:
        answers = [result.answers["q"] for result in ask_many(judge, states, {"q": question})]
    urgent = [
        s for s, a in zip(states, answers, strict=True) if a.kind == "noul" and a.probability > 0.5
    ]
    assert not urgent


@pytest.mark.model
def test_the_guide_runs():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    sys.modules.pop("triage", None)  # other guides have a module of that name
    for script in blocks(GUIDE, "sh")[1:]:
        words = shlex.split(script.replace("\\\n", ""))[1:]
        result = CliRunner().invoke(main, words)
        del sys.modules["triage"]
        assert result.exit_code == 0, result.output
        if words[0] == "pick":
            fill_in(words[-1])
    assert '"我忘记密码了","account"' in Path("judged.csv").read_text("utf-8")
    fitted = Thresholds.load("tickets-model").model
    assert run_examples(GUIDE)["report"].model == fitted
