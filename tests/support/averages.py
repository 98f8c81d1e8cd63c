"""The contract's calls for the averaging and delay spectra of visibilities."""

SAMPLES, CALLS, CASES, EXEMPT = {}, {}, [], {}
