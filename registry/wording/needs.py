"""What an open experiment needs next."""

from typing import Literal

Need = Literal["run", "results", "ratings", "replies", "look", "cost_cap", "reconcile", "setup"]

NEEDS: dict[Need, str] = {
    "run": "its trials to be run (`decide` or `run`)",
    "results": "results (`decide --results`, or `next` and `ingest`)",
    "ratings": "people's ratings (`rate`)",
    "replies": "its collector to finish, or to be started again",
    "look": "its next look (`look`)",
    "cost_cap": "a higher spending cap (`run --max-cost`)",
    "reconcile": "lost replies to be found or censored (`reconcile`)",
    "setup": "a check of its set-up, as many replies were unusable (`status`)",
}
HELD_UP: tuple[Need, ...] = ("cost_cap", "reconcile", "setup")
"""With these needs, an experiment cannot go on until a person steps in."""
