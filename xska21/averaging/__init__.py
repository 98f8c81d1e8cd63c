"""Sums of visibilities that carry their weights."""
