"""A look can come to these decisions about a group or a comparison."""

from enum import IntEnum
from typing import Literal


class Decision(IntEnum):
    """Arrays hold these codes, and documents their names. Only CONTINUE is not terminal."""

    CONTINUE = 0
    STOP_EFFICACY = 1
    STOP_FUTILITY = 2
    STOP_PRECISION = 3
    STOP_STABLE = 4
    MAX_SAMPLE = 5
    INVALID = 6
    STOP_OPPOSITE = 7
    """The claim was shown to be false. A result gives this as STOP_FUTILITY with the conclusion `opposite`."""
    STOP_RULED_OUT = 8
    """Another of the candidate's claims was shown to be false. A result gives this as STOP_FUTILITY too."""


GroupDecision = Literal["CONTINUE", "STOP_PRECISION", "STOP_STABLE", "MAX_SAMPLE", "INVALID"]
ComparisonDecision = Literal["CONTINUE", "STOP_EFFICACY", "STOP_FUTILITY", "MAX_SAMPLE", "INVALID"]
Conclusion = Literal["shown", "opposite", "undecided"]
