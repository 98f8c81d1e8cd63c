"""Fits of a global spectrum."""
