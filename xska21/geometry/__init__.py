"""Flat sky, sphere and box behind one interface."""
