"""Simulated surveys, for which the truth is known."""

from xska21.simulate.arrays import true_sources, visibilities
from xska21.simulate.boxes import box
from xska21.simulate.catalogues import galaxies
from xska21.simulate.challenges import SCENARIOS
from xska21.simulate.cubes import component, sky, survey
from xska21.simulate.demo import demo_survey
from xska21.simulate.design import Survey
from xska21.simulate.early.galaxies import first_galaxies
from xska21.simulate.early.monopole import global_signal
from xska21.simulate.early.simulating import reionization
from xska21.simulate.fields import reionization_power
from xska21.simulate.presets import PRESETS, preset
from xska21.simulate.radiometer import global_spectrum
from xska21.simulate.scans import scan
from xska21.simulate.tomography import Tomography
from xska21.simulate.tracks import Observation

__all__ = [
    "PRESETS",
    "SCENARIOS",
    "Observation",
    "Survey",
    "Tomography",
    "box",
    "component",
    "demo_survey",
    "first_galaxies",
    "galaxies",
    "global_signal",
    "global_spectrum",
    "preset",
    "reionization",
    "reionization_power",
    "scan",
    "sky",
    "survey",
    "true_sources",
    "visibilities",
]
