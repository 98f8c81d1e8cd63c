"""Small, deep surveys on which cleaning methods are compared."""

from xska21.instrument.presets import TELESCOPES
from xska21.simulate.design import Survey
from xska21.sky.leakage import Leakage
from xska21.sky.sources import PointSources

_GAUSSIAN = Survey(
    TELESCOPES["meerklass-l"],
    band=(900e6, 1156e6),
    channels=128,
    ra=(330, 360),
    dec=(-45, -15),
    pixel_size=0.4,
    hours=3000,
    leakage=(),
).but(beam="gaussian")

#: The noise of each is weaker than its signal.
SCENARIOS = {
    "gaussian": _GAUSSIAN,
    "ripple": _GAUSSIAN.but(beam="cosine", ripple=True, point_sources=PointSources(flux_cut=10)),
    "polarization": _GAUSSIAN.but(leakage=Leakage(faraday_width=100)),
}
