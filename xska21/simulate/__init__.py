"""Simulated surveys, for which the truth is known."""

from xska21.simulate.demo import demo_survey

__all__ = ["demo_survey"]
