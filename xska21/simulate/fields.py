"""The sky in an interferometer's field: its brightest sources, and a 21-cm signal."""

import math
from typing import Any

import astropy.units as u
import dask.array as da
import ducc0
import numpy as np
import xarray as xr

from xska21.core.coordinates import flat_coords
from xska21.core.cosmology import cosmology_of
from xska21.core.errors import InputError
from xska21.core.graph import later
from xska21.core.visibilities import baseline_vectors
from xska21.geometry.line import LineOfSight
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.simulate.boxes import box
from xska21.simulate.tracks import field_radius
from xska21.sky.hi import HI
from xska21.sky.signal import Signal

# In beam widths. A Gaussian beam has 10⁻⁴ of its squared integral further out.
_SIGNAL_REACH = 1.3
# In direction cosines, so that the corners stay on the sky.
_WIDEST = 0.65
_FEWEST_PIXELS, _MOST_PIXELS, _MOST_CELLS = 32, 512, 2**28
# Room for the beam and the w-term, which spread each baseline over the uv plane.
_OVERSAMPLING = 1.15
# So that the two ends of the band are not neighbours.
_PADDING = 1.25
# A signal that is rough already needs no more.
_ACCURACY = 1e-4


def reionization_power(k: np.ndarray) -> np.ndarray:
    """The default signal in K² Mpc³: Δ² = 20 mK² (k / 0.2 Mpc⁻¹)^½, and flat P at small k."""
    return 2 * np.pi**2 * 20e-6 / 0.2**0.5 * np.hypot(k, 0.02) ** -2.5


def signal_cube(
    labels: xr.Dataset, centre: tuple[float, float], power: Any, seed: int
) -> xr.Dataset:
    """A lazy Gaussian field in K, even in direction cosines and in frequency.

    Distances are those of the middle of the band. Its spectrum is kept as ``signal_power``.
    """
    if isinstance(power, HI):
        raise InputError("signal= must be a function P(k) in K² Mpc³, or a spectrum")
    line, signal = LineOfSight.of(labels), Signal.of(power, u.K, cosmology_of(labels))
    half = np.radians(field_radius(labels, centre, _SIGNAL_REACH))
    if half > math.asin(_WIDEST):
        raise InputError(
            f"the signal would reach {np.degrees(half):.0f}° from the centre, and it is drawn on "
            "a plane; shorten the drift, or give signal=None, or a HEALPix cube as sky="
        )
    longest = np.linalg.norm(baseline_vectors(labels), axis=1).max()
    finest = _OVERSAMPLING * longest * labels.frequency.values[-1] / SPEED_OF_LIGHT
    count = int(np.clip(2 * math.ceil(2 * math.sin(half) * finest), _FEWEST_PIXELS, _MOST_PIXELS))
    channel, step = line.index.astype(int), 2 * math.sin(half) / count
    depth = ducc0.fft.good_size(math.ceil(_PADDING * (channel[-1] + 1)), True)
    if count**2 * depth > _MOST_CELLS:
        raise InputError("the signal needs too many cells; lower max_baseline, or narrow the band")
    side = count * step * float(np.median(line.distance))
    size = side, side, depth * float(np.median(line.width))
    k = np.geomspace(
        2 * np.pi / max(size), np.pi * math.hypot(2 * count / side, depth / size[2]), 64
    )
    truth = signal(k, np.zeros(1), np.median(line.redshift, keepdims=True))
    drawn = later(_drawn, signal, (count, count, depth), size, channel, seed)
    values = da.from_delayed(drawn, (len(channel), count, count), np.float32)
    axis = np.degrees(step * (np.arange(count) - count // 2))
    cards = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CRVAL1": centre[0], "CRVAL2": centre[1]}
    return xr.Dataset(
        {
            "SKY": (("frequency", "y", "x"), values, {"units": "K"}),
            "signal_power": ("signal_k", 1 * truth, {"units": "K2 Mpc3"}),
        },
        flat_coords(axis, axis, cards)
        | {key: labels[key].variable for key in ("frequency", "cosmology")}
        | {"signal_k": xr.Variable("signal_k", k, {"units": "1 / Mpc"})},
        {"accuracy": _ACCURACY},
    )


def _drawn(
    signal: Signal, shape: tuple[int, int, int], size: Any, channel: np.ndarray, seed: int
) -> np.ndarray:
    def power(k: np.ndarray, mu: np.ndarray) -> np.ndarray:
        return signal(k, mu, np.zeros(()))

    field = box(shape, size=size, signal=power, lognormal=False, seed=seed).SKY.values
    return np.ascontiguousarray(field.T[channel], np.float32)
