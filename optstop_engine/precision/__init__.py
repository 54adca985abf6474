"""Precision stopping: run a group until its score is known well enough."""

from optstop_engine.precision.outlook import Outlook, outlook
from optstop_engine.precision.resolve import resolve_precision
from optstop_engine.precision.result import GroupResult, Interval
from optstop_engine.precision.rule import GroupRule, GroupState

__all__ = ["GroupResult", "GroupRule", "GroupState", "Interval", "Outlook", "outlook", "resolve_precision"]
