"""The contract's calls for the calibration of visibilities."""

SAMPLES, CALLS, CASES, EXEMPT = {}, {}, [], {}
