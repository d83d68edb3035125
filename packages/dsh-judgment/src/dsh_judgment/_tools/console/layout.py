"""Changing values in TOML text, and leaving its comments where they are.

tomlkit counts the comments above a table as the end of the table before. Left so, they would be
deleted with that table, and parted from their own by a new key. So they are taken out before the
edit, and put back after it.
"""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.items import AoT, Comment, Null, Table, Whitespace


def rewrite(text: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """`old` is what the text says. Only the comments on or in something deleted are lost."""
    tree = tomlkit.parse(text.removesuffix("\n") + "\n" if text else "")
    tables = list(_tables(tree))
    bodies = [tree, *(table.value for table in tables)]
    gaps = [_take_gap(body) if tables else "" for body in bodies]
    indents = [table.trivia.indent for table in tables]
    # A header among dotted keys would capture those below it.
    _apply(tree, old, new, inline=any(key and key.is_dotted() for key, _ in tree.body))

    surviving = {id(table) for table in _tables(tree)}
    orphans = ""
    for table, gap, indent in zip(tables, gaps, indents, strict=False):
        if id(table) in surviving:
            table.trivia.indent, orphans = orphans + gap + indent, ""
        elif gap.strip():
            orphans += gap
    return tree.as_string() + orphans + gaps[-1]


def _tables(container: Container) -> Iterator[Table]:
    """Those with a header of their own, from top to bottom."""
    for key, item in container.body:
        if key and isinstance(item, Table) and not key.is_dotted():
            if not item.is_super_table():
                yield item
            yield from _tables(item.value)
        elif isinstance(item, AoT):
            for table in item.body:
                yield table
                yield from _tables(table.value)


def _take_gap(container: Container) -> str:
    """Remove and return the blank lines and comments between these keys and the next header."""
    body = container.body
    headers = (
        i
        for i, (key, item) in enumerate(body)
        if key and isinstance(item, Table | AoT) and not key.is_dotted()
    )
    start = end = next(headers, len(body))
    while start and isinstance(body[start - 1][1], Comment | Whitespace):
        start -= 1
    if blanks := [i for i in range(start, end) if isinstance(body[i][1], Whitespace)]:
        # Comments right under the last key belong to it, and the file's own stay at its top.
        start = blanks[0]
    gap = "".join(item.as_string() for _, item in body[start:end])
    body[start:end] = [(None, Null())] * (end - start)
    return gap


def _apply(
    tree: MutableMapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any], inline: bool
) -> None:
    for key, value in new.items():
        if key in old and isinstance(value, dict):
            _apply(tree[key], old[key], value, inline)
        elif key not in old or old[key] != value:
            tree[key] = _as_written(value, inline)
    for key in old.keys() - new.keys():
        del tree[key]


def _as_written(value: Any, inline: bool) -> Any:
    """A new connection or purpose gets a header, and a table of numbers inside it one line."""
    if not isinstance(value, dict):
        return value
    inline = inline or all(isinstance(item, int) for item in value.values())
    table: MutableMapping[str, Any] = tomlkit.inline_table() if inline else {}
    table.update({key: _as_written(item, inline) for key, item in value.items()})
    return table
