"""Giving a forked child its own sockets and locks in place of its parent's."""

import os
import weakref
from typing import Protocol


class Resettable(Protocol):
    def reset(self) -> None: ...


_owners: weakref.WeakSet[Resettable] = weakref.WeakSet()
_inherited: list[object] = []


def reset_after_fork(owner: Resettable) -> None:
    """Call `owner.reset()` in every forked child, for as long as the owner lives."""
    _owners.add(owner)


def _reset_all() -> None:
    for owner in list(_owners):
        # Finalising the parent's connections here could end its TLS sessions or event loop.
        _inherited.append(dict(vars(owner)))
        owner.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
