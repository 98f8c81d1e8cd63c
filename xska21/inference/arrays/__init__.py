"""Differentiable models of an interferometer."""
