"""From a labelled scan to the plain arrays of its stretches, on the host."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.sparse import csr_array, eye_array
from scipy.spatial import KDTree

from xska21.calibration.record import DIMS, has_variances
from xska21.core.errors import InputError
from xska21.core.model import as_block
from xska21.core.timing import seconds_of
from xska21.geometry.frames import frame_name, rotated
from xska21.geometry.grid import Grid
from xska21.geometry.interpolation import interpolation_matrix
from xska21.geometry.pointing import directions_of
from xska21.inference.scans.stretches import Stretch
from xska21.mapmaking.series import nonzero, on_host

#: A series needs so many samples for each of its terms.
SAMPLES_PER_TERM = 3
_AIMS_AT_ONCE = 4096


@dataclass(frozen=True)
class Gains:
    """What is known of the gains beforehand: a ``diode`` in K, or else that they are about 1."""

    degree: int
    diode: xr.Variable | None
    #: Without one: the prior's rms of the mean gain, and of each term of its drift.
    errors: tuple[float, float]
    #: The data's units in a kelvin, without a diode.
    usual: float


def pointing_matrix(scan: xr.Dataset, grid: Grid, places: np.ndarray, smooth: bool) -> csr_array:
    """(time × pointing, pixel), for the grid's ``places`` that the scan's ``pixel`` counts."""
    directions = directions_of(scan)
    pixel = scan.pixel.variable.set_dims(DIMS[:2]).values
    pixel, directions = pixel.ravel(), directions.reshape(-1, 3)
    used = np.flatnonzero(pixel >= 0)
    rows = eye_array(len(pixel), format="csr")[:, used]
    if not smooth:
        return rows @ eye_array(len(places), format="csr")[pixel[used]]
    tree, total = KDTree(grid.directions[places]), csr_array((len(pixel), len(places)))
    aims = rotated(directions[used], "icrs", frame_name(grid.frame))
    for start in range(0, len(used), _AIMS_AT_ONCE):
        run = slice(start, start + _AIMS_AT_ONCE)
        total += rows[:, run] @ interpolation_matrix(tree, grid.spacing, aims[run])
    return total


def read_stretches(
    scan: xr.Dataset, runs: list[slice], pointing: csr_array, gains: Gains
) -> tuple[list[Stretch], np.ndarray]:
    """Each of the ``runs``; and the (stretch, series) rough gains by which its data are divided."""
    data, weight = _samples(scan)
    diode = _flat(scan, scan.firing.variable * (0.0 if gains.diode is None else gains.diode))
    # The diode's samples are of no use where its temperature is not known.
    usable = _flat(scan, scan.pixel.variable >= 0) & (
        (diode > 0) | ~_flat(scan, scan.firing.variable)
    )
    weight, diode = weight * usable, np.nan_to_num(diode)
    if (data[weight > 0] <= 0).any():
        raise InputError(
            "gibbs needs total power, and the scan has values that are not positive; "
            "flag them, or give it the scan before anything was subtracted"
        )
    if has_variances(scan):
        weight *= data**2
    weight /= nonzero(_median(weight, weight > 0))
    seconds, aims = seconds_of(scan), pointing.shape[0] // len(data)
    stretches, units = [], []
    for run in runs:
        clock = seconds[run] - seconds[run.start]
        terms = np.zeros((data.shape[1], gains.degree + 2))
        stretch, unit = _with_prior(
            Stretch(
                clock,
                pointing[run.start * aims : run.stop * aims],
                np.polynomial.legendre.legvander(2 * clock / (clock[-1] or 1) - 1, gains.degree),
                data[run],
                weight[run],
                diode[run],
                mean=terms,
                width=terms,
                dishes=scan.sizes["antenna_name"],
            ),
            gains,
        )
        stretches.append(stretch)
        units.append(unit)
    if not any(stretch.weight.any() for stretch in stretches):
        raise InputError("no stretch has enough good samples on the grid; check the flags")
    return stretches, np.array(units)


def _samples(scan: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    block = as_block(scan.drop_vars("SKY", errors="ignore").rename(SPECTRUM="SKY"), DIMS)
    shape = block.values.shape
    parts = {"weight": block.weight, "flag": block.flag}
    block = replace(
        block, **{k: np.broadcast_to(a, shape) for k, a in parts.items() if a is not None}
    )
    dishes = [on_host(block, np.ones(shape[0], bool), dish) for dish in range(shape[1])]
    data, weight = map(np.hstack, zip(*dishes, strict=True))
    return data, weight


def _flat(scan: xr.Dataset, values: xr.Variable) -> np.ndarray:
    sizes = {dim: scan.sizes[dim] for dim in DIMS}
    return values.set_dims(sizes).values.reshape(sizes["time"], -1)


def _median(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Of each column; zero if it has no values."""
    return np.ma.median(np.ma.array(values, mask=~where), axis=0).filled(0)


def _with_prior(stretch: Stretch, gains: Gains) -> tuple[Stretch, np.ndarray]:
    """Without the series that cannot be solved. Only the ``errors`` are narrow priors."""
    good, lit = stretch.weight > 0, stretch.diode > 0
    level, unit = _median(stretch.data, good & ~lit), np.full(good.shape[1], gains.usual)
    if gains.diode is not None:
        unit = _median((stretch.data - level) / nonzero(stretch.diode), good & lit)
    live = (unit > 0) & (level > 0) & (good.sum(axis=0) >= SAMPLES_PER_TERM * (gains.degree + 2))
    unit = np.where(live, unit, 1)
    mean, width = np.zeros(stretch.mean.shape), np.ones(stretch.mean.shape)
    mean[:, 0] = 1
    if gains.diode is None:
        width[:, 0], width[:, 1:] = gains.errors
    mean[:, -1] = width[:, -1] = np.where(live, level / unit, 1)
    changes = {"data": stretch.data * (good & live) / unit, "weight": stretch.weight * live}
    return replace(stretch, mean=mean, width=width, **changes), unit
