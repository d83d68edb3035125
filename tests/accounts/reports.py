"""The three reports and their readers, behind one face."""

import json

from click.testing import CliRunner

from dsh_judgment import read_ledger
from dsh_judgment._cli import main as judgment
from dsh_policy import read_decisions
from dsh_policy._cli import main as policy
from dsh_reviewer import read_history
from dsh_reviewer._cli import main as reviewer

COMMANDS = {
    "judgment": (judgment, "ledger"),
    "reviewer": (reviewer, "report"),
    "policy": (policy, "report"),
}
READERS = {"judgment": read_ledger, "reviewer": read_history, "policy": read_decisions}


def invoke(product, *options):
    main, command = COMMANDS[product]
    return CliRunner().invoke(main, [command, *options], color=True, catch_exceptions=False)


def report(product, *options):
    return json.loads(invoke(product, "--json", *options).stdout)


def groups(product, by):
    return {group[by]: group for group in report(product, "--by", by)["groups"]}


def spent(figures, count):
    return [figures[key] for key in (count, "inputTokens", "outputTokens", "costUsd")]
