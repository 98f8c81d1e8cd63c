"""Cosmic Dawn and reionization, cell by cell."""
