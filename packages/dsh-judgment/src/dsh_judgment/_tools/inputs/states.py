"""The rule from a row to the state that is judged."""

from collections.abc import Sequence

from dsh_judgment._errors import failure
from dsh_judgment_contract import JudgmentError, State
from dsh_support.tables import Row, Table, find_name


def state_of(
    row: Row, columns: Sequence[str], withheld: Sequence[str] = ()
) -> State | JudgmentError:
    """One column's cell, an object of several, or with none the whole row less `withheld`."""
    state, subject, sent = row.value, "the row", columns
    if len(columns) == 1:
        state, subject = row.cell(columns[0]), f"the row's {columns[0]!r}"
    elif columns:
        state = {column: row.cell(column) for column in columns}
    elif withheld and isinstance(state, dict):
        sent = _others(list(state), withheld)
        state = {name: state[name] for name in sent}
    if fault := row.fault(sent):
        return _unusable(f"the row {fault}")
    if is_blank(state):
        return _unusable(f"{subject} is missing or empty")
    if not isinstance(state, str | dict | list):
        return _unusable(f"{subject} is not text, an object or a list")
    if (
        (len(columns) > 1 or withheld)
        and isinstance(state, dict)
        and all(map(is_blank, state.values()))
    ):
        return _unusable("each of the row's columns to judge is missing or empty")
    return state


def what_is_sent(table: Table, columns: Sequence[str], withheld: Sequence[str] = ()) -> str:
    """A sentence that says which columns leave the machine. The table must have been read."""
    if not columns and table.columns is None:
        return f"Sending each whole row of {table.name}."
    names = columns or _others(table.columns or [], withheld)
    listed = ", ".join(map(repr, names))
    sentence = f"Sending the column{'s' * (len(names) != 1)} {listed} of {table.name}."
    return sentence if columns else f"{sentence} Choose fewer with --column."


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _others(names: Sequence[str], withheld: Sequence[str]) -> list[str]:
    return [name for name in names if not any(find_name(name, [each]) for each in withheld)]


def _unusable(cause: str) -> JudgmentError:
    return failure("invalid-request", "validate-request", cause)
