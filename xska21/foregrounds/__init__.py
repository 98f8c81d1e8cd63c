"""Foreground cleaning: the `clean` verb and its methods."""

from xska21.foregrounds.cleaning import clean
from xska21.foregrounds.method import METHODS, Adaptable, Cleaner
from xska21.foregrounds.pca import PCA

__all__ = ["METHODS", "PCA", "Adaptable", "Cleaner", "clean"]
