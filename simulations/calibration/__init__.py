"""Null and power simulations of a plan, and the gate that registration holds them to."""

from simulations.calibration.check import calibrate, calibration_gate, gate_terms
from simulations.calibration.report import Calibration, Coverage, ScenarioResult

__all__ = ["Calibration", "Coverage", "ScenarioResult", "calibrate", "calibration_gate", "gate_terms"]
