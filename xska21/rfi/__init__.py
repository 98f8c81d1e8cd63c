"""Finding interference and bad data: the `flag` verb and its methods."""

from xska21.rfi.flagging import flag
from xska21.rfi.method import METHODS, Flagger
from xska21.rfi.outliers import Outliers

__all__ = ["METHODS", "Flagger", "Outliers", "flag"]
