"""Foreground cleaning: the `clean` verb and its methods."""

from xska21.foregrounds.cleaning import clean
from xska21.foregrounds.gmca import GMCA
from xska21.foregrounds.gnilc import GNILC
from xska21.foregrounds.gpr import GPR
from xska21.foregrounds.ica import FastICA
from xska21.foregrounds.ilc import ILC
from xska21.foregrounds.method import METHODS, Adaptable, Cleaner
from xska21.foregrounds.multiscale import MixGMCA, Multiscale, NeedGMCA, NeedPCA
from xska21.foregrounds.pca import PCA
from xska21.foregrounds.polynomial import Polynomial
from xska21.foregrounds.powerlaw import PowerLaw
from xska21.foregrounds.sdecgmca import SDecGMCA
from xska21.foregrounds.wedge import Wedge
from xska21.numerics.kernels import RBF, Custom, Exponential, Kernel, Matern, SpectralIndex

__all__ = [
    "GMCA",
    "GNILC",
    "GPR",
    "ILC",
    "METHODS",
    "PCA",
    "RBF",
    "Adaptable",
    "Cleaner",
    "Custom",
    "Exponential",
    "FastICA",
    "Kernel",
    "Matern",
    "MixGMCA",
    "Multiscale",
    "NeedGMCA",
    "NeedPCA",
    "Polynomial",
    "PowerLaw",
    "SDecGMCA",
    "SpectralIndex",
    "Wedge",
    "clean",
]
