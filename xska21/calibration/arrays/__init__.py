"""The calibration of interferometers."""
