"""Drawing a result as probability bars."""

import sys
from collections.abc import Sequence

import click

from dsh_judgment._answers.kinds import expected_level, labels_of, picked_label, probabilities_of
from dsh_judgment._errors import excerpt
from dsh_judgment._questions.checks import Checked, check_questions
from dsh_judgment._questions.content import as_text
from dsh_judgment_contract import Answer, Questions, Result
from dsh_support.text import one_line

_BAR_WIDTH = 24
_MAX_BARS = 10


def print_result(result: Result, questions: Questions) -> None:
    checked = check_questions(questions).checked
    for name, answer in result.answers.items():
        verdict, bars = _read(answer, checked[name])
        prompt = excerpt(as_text(questions[name]["prompt"]))
        click.echo(f"{click.style(one_line(name), bold=True)}: {one_line(verdict)}  ({prompt})")
        _print_bars(bars[:_MAX_BARS])
        if len(bars) > _MAX_BARS:
            click.echo(f"  and {len(bars) - _MAX_BARS} less likely options")
        click.echo()
    usage = result.usage
    facts = [result.model, f"{usage.latency_ms:.0f} ms"]
    if usage.input_tokens is not None:
        facts.append(f"{usage.input_tokens} input tokens")
    if usage.cost_usd:
        facts.append(f"${usage.cost_usd:.6f}")
    click.secho(", ".join(facts), dim=True)


def _read(answer: Answer, question: Checked) -> tuple[str, list[tuple[str, float]]]:
    if answer.kind == "abstain":
        return f"abstained, {answer.reason}", []
    if answer.kind == "noul":
        return f"{answer.probability:.0%} yes", [("yes", answer.probability)]
    probabilities = probabilities_of(answer)
    if (value := expected_level(answer)) is None:
        bars = [(str(option), p) for option, p in probabilities.items()]
        return str(picked_label(answer)), sorted(bars, key=lambda bar: -bar[1])
    levels = labels_of(question)
    bars = [(f"{level} {as_text(levels[level])}", p) for level, p in probabilities.items()]
    return f"{value:.2f} on a scale of 0 to {len(bars) - 1}", bars


def _print_bars(bars: Sequence[tuple[str, float]]) -> None:
    full, empty = "█░" if "utf" in (sys.stdout.encoding or "").lower() else "#."
    labels = [excerpt(label, 32) for label, _ in bars]
    for label, (_, probability) in zip(labels, bars, strict=True):
        filled = round(probability * _BAR_WIDTH)
        bar = click.style(full * filled, fg="cyan") + empty * (_BAR_WIDTH - filled)
        click.echo(f"  {label:<{max(10, *map(len, labels))}}  {bar} {probability:.2f}")
