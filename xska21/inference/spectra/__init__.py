"""Fits of measured power spectra."""
