"""Power spectra of visibilities by the delay transform of each baseline."""
