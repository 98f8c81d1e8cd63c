"""Finding interference and bad data, and filling the gaps: `flag`, `inpaint` and their methods."""

from xska21.rfi.bands import TRANSMITTERS, Bands
from xska21.rfi.combined import Combined
from xska21.rfi.flagging import flag
from xska21.rfi.harmonic import Harmonic
from xska21.rfi.kurtosis import SpectralKurtosis
from xska21.rfi.method import METHODS, Flagger
from xska21.rfi.outliers import Outliers
from xska21.rfi.thresholds import CUSUM, SumThreshold

__all__ = [
    "CUSUM",
    "METHODS",
    "TRANSMITTERS",
    "Bands",
    "Combined",
    "Flagger",
    "Harmonic",
    "Outliers",
    "SpectralKurtosis",
    "SumThreshold",
    "flag",
]
