"""The version, limits and tolerances that every judge shares."""

from typing import Final, Literal, TypeAlias

ApiVersion: TypeAlias = Literal[1]
"""The type of `API_VERSION`."""
API_VERSION: Final = 1
"""The version of this contract. Compare it with a judge's `api_version`."""

MIN_CHOICE_OPTIONS: Final = 2
"""The fewest options in a choice."""
MAX_CHOICE_OPTIONS: Final = 255
"""The most options in a choice."""
MIN_SCORE_LEVELS: Final = 2
"""The fewest levels in a score."""
MAX_SCORE_LEVELS: Final = 10
"""The most levels in a score."""

NORMALIZATION_TOLERANCE: Final = 0.02
"""How far a distribution's sum may be from 1."""

ARGMAX_TOLERANCE: Final = 1e-6
"""How far the chosen option's probability may be below the largest."""

SCORE_TOLERANCE: Final = 0.02
"""How far a score may be from its distribution's mean, before rounding is allowed for."""
SCORE_ROUNDING_ERROR: Final = 0.005
"""A score over n levels lies this close to its distribution's mean:

    SCORE_TOLERANCE + SCORE_ROUNDING_ERROR * (1 + n * (n - 1) / 2)
"""

FLOAT_SLACK: Final = 1e-9
"""Added to every tolerance, since `abs(0.98 - 1) > 0.02` in binary floating point."""
