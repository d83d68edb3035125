"""The form of the guide "Fit a judge to your own labels".

The tickets in labelled.csv are invented, and a language model wrote and labelled them.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from dsh_judgment import Ask


@dataclass
class Triage:
    team: Annotated[Literal["billing", "shipping", "account"] | None, Ask("Who handles this?")]
    urgent: Annotated[bool | None, Ask("Must somebody act today?")]
