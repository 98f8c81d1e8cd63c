"""Whole analyses, and their reports."""
