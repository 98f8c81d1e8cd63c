"""Finding interference and bad data, and filling the gaps: `flag`, `inpaint` and their methods."""

from xska21.rfi.bands import TRANSMITTERS, Bands
from xska21.rfi.combined import Combined
from xska21.rfi.flagging import flag
from xska21.rfi.harmonic import Harmonic
from xska21.rfi.inpainters import DPSS, GaussianProcess
from xska21.rfi.inpainting import inpaint
from xska21.rfi.kurtosis import SpectralKurtosis
from xska21.rfi.method import INPAINTERS, METHODS, Flagger, Inpainter
from xska21.rfi.navigation import Navigation
from xska21.rfi.outliers import Outliers
from xska21.rfi.thresholds import CUSUM, SumThreshold

__all__ = [
    "CUSUM",
    "DPSS",
    "INPAINTERS",
    "METHODS",
    "TRANSMITTERS",
    "Bands",
    "Combined",
    "Flagger",
    "GaussianProcess",
    "Harmonic",
    "Inpainter",
    "Navigation",
    "Outliers",
    "SpectralKurtosis",
    "SumThreshold",
    "flag",
    "inpaint",
]
