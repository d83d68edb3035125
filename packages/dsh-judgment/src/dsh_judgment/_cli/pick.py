"""`dsh-judgment pick`: the rows that are most worth labelling."""

from pathlib import Path
from typing import Any

import click

from dsh_judgment._tools.learning import picking
from dsh_support.text import one_line

from .learning import learning_options, progress_bars
from .options import FILE, questions_option

_EXAMPLE = """\b
Example:
  dsh-judgment pick tickets.csv --column body --questions triage.toml --output round1.csv
  dsh-judgment pick tickets.csv round1.csv --column body --questions triage.toml --output round2.csv
"""


@click.command(epilog=_EXAMPLE)
@learning_options
@questions_option(required=True)
@click.option(
    "--count", type=click.IntRange(1, picking.MAX_COUNT), default=100, help="How many rows to pick."
)
@click.option("--random", is_flag=True, help="Pick a fair sample, for figures and thresholds.")
@click.option("--output", required=True, type=FILE, help="A new .csv, .tsv or .jsonl file.")
def pick(output: Path, **options: Any) -> None:
    """Write the unlabelled ROWS whose labels would teach `fit` the most.

    MORE are the earlier rounds, with their labels. No row leaves this machine.
    """
    with progress_bars() as progress:
        picked = picking.pick(output=output, progress=progress, **options)
    note = f"Wrote {len(picked):,} rows to {output}. Fill in their labels, then pick again or fit."
    click.echo(one_line(note), err=True)
