"""The options and the output that the three reports share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import click
import msgspec

from dsh_support.terminal import print_json, print_table
from dsh_support.text import brief

from .entries import ATTRIBUTION
from .totals import Spending, Tally

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=Tally[Any])


class Report(msgspec.Struct, Generic[T], frozen=True, kw_only=True):
    events: str
    """What is counted, in the plural."""
    groupings: Mapping[str, Callable[[Any], object]]
    """What `--by` takes beside `attribution.KEY`, with an entry's value. The first is default."""
    tally: Callable[[], T]
    tables: Sequence[Callable[[T], Mapping[str, object]]]
    """Each gives a group's cells under their headings."""
    gaps: Callable[[T], Iterable[str]]
    """What the total leaves out because it is unknown, in sentences."""

    def options(self, command: F) -> F:
        """Adds `by`, which is None unless given, `since`, `until` and `as_json`."""
        by = f"Group by {self._choices()}. [default: {next(iter(self.groupings))}]"
        for option in (
            click.option("--json", "as_json", is_flag=True, help="Print JSON."),
            _day_option("--until", "The last UTC day to read."),
            _day_option("--since", "The first UTC day to read."),
            click.option("--by", metavar="FIELD", callback=self._check_grouping, help=by),
        ):
            command = option(command)
        return command

    def print(self, entries: Iterable[Any], by: str | None, as_json: bool, folder: Path) -> None:
        by = by or next(iter(self.groupings))
        groups, total = self._groups(entries, by), self.tally()
        for group in groups.values():
            total.merge(group)
        if as_json:
            rows = [{by: name, **group.document()} for name, group in groups.items()]
            print_json({"by": by, "groups": rows, "total": total.document()})
        elif not groups:
            click.echo(f"No {self.events} are recorded for these days in {folder}")
        else:
            named = [*((_label(name), each) for name, each in groups.items()), ("total", total)]
            for index, cells in enumerate(self.tables):
                click.echo("\n" if index else "", nl=False)
                print_table([by, *cells(total)], [[n, *cells(each).values()] for n, each in named])
            if gaps := "\n".join(self.gaps(total)):
                click.echo(f"\n{gaps}")

    def _groups(self, entries: Iterable[Any], by: str) -> dict[str | None, T]:
        """In order of name."""
        name_of = self.groupings.get(by) or _value_of(by.removeprefix(ATTRIBUTION))
        groups: defaultdict[object, T] = defaultdict(self.tally)
        for entry in entries:
            groups[name_of(entry)].add(entry)
        named = {None if name is None else str(name): group for name, group in groups.items()}
        return dict(sorted(named.items(), key=lambda group: group[0] or ""))

    def _choices(self) -> str:
        return f"{', '.join(self.groupings)} or {ATTRIBUTION}KEY"

    def _check_grouping(self, _context: object, _option: object, by: str | None) -> str | None:
        if by is None or by in self.groupings or (by.startswith(ATTRIBUTION) and by != ATTRIBUTION):
            return by
        raise click.BadParameter(f"{by!r} is not one of {self._choices()}")


def _label(name: str | None) -> str | None:
    """In quotes, if it could pass for the total, for no name, or for another name."""
    if name is None or (name not in ("", "-", "total") and name == brief(name, len(name))):
        return name
    return msgspec.json.encode(name).decode()


def _value_of(key: str) -> Callable[[Any], object]:
    return lambda entry: attribution.get(key) if (attribution := entry.attribution) else None


def _day_option(name: str, help: str) -> Callable[[F], F]:
    def as_day(context: click.Context, option: click.Parameter, given: datetime | None) -> object:
        days = {**context.params, option.name: given and given.date()}
        if (days.get("since") or date.min) > (days.get("until") or date.max):
            raise click.UsageError("--since is after --until, so there is no day to read")
        return days[option.name]

    kind = click.DateTime(["%Y-%m-%d"])
    return click.option(name, type=kind, metavar="YYYY-MM-DD", callback=as_day, help=help)


def spending_cells(spending: Spending) -> dict[str, object]:
    cost = None if spending.cost_usd is None else f"{spending.cost_usd:.6f}"
    return {"tokens in": spending.input_tokens, "out": spending.output_tokens, "cost USD": cost}


def listed(counts: Mapping[str, int]) -> str | None:
    """Such as `3 timeout, 1 cancelled`."""
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count) or None


def unknown(what: str, count: int, of: int, items: str) -> list[str]:
    return [f"The {what} of {count} of {of} {items} is unknown."] if count else []


def spending_gaps(spending: Spending, items: str) -> list[str]:
    usage = unknown("usage", spending.unknown_usage, spending.count, items)
    return usage + unknown("cost", spending.unknown_cost, spending.count, items)
