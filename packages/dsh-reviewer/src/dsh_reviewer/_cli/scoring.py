"""What the commands share: choosing a scorer, and scoring turns in parallel."""

import pkgutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from dsh_reviewer._checks.base import Check
from dsh_reviewer._loop.reviewer import Reviewer
from dsh_reviewer._reviews.results import Review, total_usage
from dsh_reviewer._scorers.base import Scorer
from dsh_reviewer._scorers.chat import ChatScorer
from dsh_reviewer._scorers.function import FunctionScorer
from dsh_reviewer._scorers.judge import JudgeScorer
from dsh_reviewer._settings.providers import ChatProtocol
from dsh_reviewer._settings.schema import Overrides
from dsh_reviewer._turns.turn import Turn

EXIT_UNSCORED = 3


def chosen_scoring(
    *,
    provider: str | None,
    base_url: str | None,
    model: str | None,
    credential_ref: str | None,
    protocol: ChatProtocol | None,
    structured: bool,
    scorer: str | None,
    threshold: int | None,
    rubric: Sequence[str],
    timeout_ms: int | None,
) -> tuple[Scorer | None, Overrides]:
    """The scorer and the settings that `scorer_options` give."""
    if sum(map(bool, (provider, base_url, scorer))) > 1:
        raise click.UsageError("give only one of --provider, --base-url and --scorer")
    if bool(model) != bool(provider or base_url):
        raise click.UsageError("--model goes together with --provider or --base-url")
    if (credential_ref or protocol or structured) and not base_url:
        raise click.UsageError("--credential-ref, --protocol and --structured need --base-url")
    chosen = _import_scorer(scorer) if scorer else None
    if base_url and model:
        chosen = ChatScorer(
            base_url=base_url,
            model=model,
            credential_ref=credential_ref,
            protocol=protocol or "openai",
            structured=structured,
        )
    return chosen, Overrides(
        review_provider=provider,
        review_model=model if provider else None,
        threshold=threshold,
        rubric=rubric or None,
        timeout_ms=timeout_ms,
    )


def review_all(turns: Sequence[Turn], jobs: int, **options: Any) -> list[Review]:
    with _open_reviewer(**options) as reviewer:
        pool = ThreadPoolExecutor(jobs)
        hidden = len(turns) == 1 or not sys.stderr.isatty()
        try:
            reviews = pool.map(reviewer.review, turns)
            with click.progressbar(reviews, len(turns), file=sys.stderr, hidden=hidden) as shown:
                return list(shown)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _open_reviewer(check: Sequence[str] = (), **options: Any) -> Reviewer:
    """A reviewer that only scores: it is never disabled, never steers and records nothing."""
    # The hook does not do this, since it runs in whichever repository the user has opened.
    if options["scorer"] or check:
        sys.path.insert(0, str(Path.cwd()))
    chosen, overrides = chosen_scoring(**options)
    overrides.update({"enabled": True, "max_challenges": 0, "on_error": "warn", "history": False})
    reviewer = Reviewer(chosen, checks=import_checks(check), require_scorer=False, **overrides)
    if chosen is None and not check and reviewer.settings.review_model is None:
        raise click.UsageError(
            "choose a scorer: --provider or --base-url with --model, or --scorer; or set "
            "reviewProvider and reviewModel in the settings file"
        )
    return reviewer


def import_checks(names: Sequence[str]) -> list[Check]:
    checks = [_imported("--check", name) for name in names]
    for name, check in zip(names, checks, strict=True):
        if isinstance(check, type) or not callable(check):
            raise click.UsageError(f"--check {name} must name a function, as in checks:is_json")
    return checks


def _imported(option: str, name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise click.UsageError(f"{option} {name} cannot be imported: {error}") from error


def _import_scorer(name: str) -> Scorer:
    found = _imported("--scorer", name)
    if isinstance(found, Scorer):
        return found
    if not isinstance(found, type):
        if hasattr(found, "api_version"):
            return JudgeScorer(found)
        if callable(found):
            return FunctionScorer(found)
    raise click.UsageError(f"--scorer {name} must be a scorer object, a Judge object or a function")


def describe_cost(reviews: Sequence[Review]) -> str:
    usage = total_usage(reviews)
    parts = [f"Calls: {usage.calls:,}", f"{usage.latency_ms / len(reviews):,.0f} ms a review"]
    if usage.input_tokens is not None:
        bound = "" if usage.complete else "at least "
        output = "" if usage.output_tokens is None else f" and {usage.output_tokens:,} output"
        parts.append(f"{bound}{usage.input_tokens:,} input{output} tokens")
    if usage.cost_usd:
        parts.append(f"${usage.cost_usd:.4f}")
    return "; ".join(parts) + "."
