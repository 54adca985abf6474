"""Replay, calibration and validation, all through the production decision rule."""
