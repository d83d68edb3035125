"""The version, limits and tolerances that every judge shares."""

from typing import Final, Literal, TypeAlias

ApiVersion: TypeAlias = Literal[1]
API_VERSION: Final = 1

MIN_CHOICE_OPTIONS: Final = 2
MAX_CHOICE_OPTIONS: Final = 255
MIN_SCORE_LEVELS: Final = 2
MAX_SCORE_LEVELS: Final = 10

NORMALIZATION_TOLERANCE: Final = 0.02
"""How far a distribution's sum may be from 1."""

ARGMAX_TOLERANCE: Final = 1e-6
"""How far the chosen option's probability may be below the largest."""

SCORE_TOLERANCE: Final = 0.02
SCORE_ROUNDING_ERROR: Final = 0.005
"""A score over n levels lies this close to its distribution's mean:

    SCORE_TOLERANCE + SCORE_ROUNDING_ERROR * (1 + n * (n - 1) / 2)
"""

FLOAT_SLACK: Final = 1e-9
"""Added to every tolerance, since `abs(0.98 - 1) > 0.02` in binary floating point."""
