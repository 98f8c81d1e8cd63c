"""Finding interference and bad data: the `flag` verb and its methods."""

from xska21.rfi.flagging import flag
from xska21.rfi.method import METHODS, Flagger
from xska21.rfi.outliers import Outliers
from xska21.rfi.thresholds import CUSUM, SumThreshold

__all__ = ["CUSUM", "METHODS", "Flagger", "Outliers", "SumThreshold", "flag"]
