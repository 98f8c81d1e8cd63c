"""The contract's calls for the imaging and cleaning of visibilities."""

SAMPLES, CALLS, CASES, EXEMPT = {}, {}, [], {}
