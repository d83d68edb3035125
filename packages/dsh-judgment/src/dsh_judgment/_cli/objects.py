"""Importing an object that the user names as `module:name` or `file.py:name`."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import click

from dsh_support.text import one_line

T = TypeVar("T")

OBJECT_NAME = re.compile(r"(.+\.py|\w[\w.]*):(\w[\w.]*)")


def imported(given: str, convert: Callable[[Any], T]) -> tuple[T, Path | None]:
    """What `convert` makes of the object, and its module's file. A failure ends the command."""
    if not (named := OBJECT_NAME.fullmatch(given)):
        raise click.UsageError(f"write {given!r} as MODULE:NAME or FILE.py:NAME")
    path = Path(named[1]).expanduser()
    folder, name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), named[1])
    # Only for this import, so that a user's file never stands in for a library that we need later.
    sys.path.insert(0, searched := str(folder.absolute()))
    try:
        module = import_module(name)
        file = Path(module.__file__) if module.__file__ else None
        if path.suffix == ".py" and not (file and file.samefile(path)):
            raise ImportError(f"another module is named {name!r}; rename the file")
        found = convert(attrgetter(named[2])(module))
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise click.ClickException(one_line(f"{given}: {type(error).__name__}: {error}")) from None
    finally:
        sys.path.remove(searched)
    return found, file
