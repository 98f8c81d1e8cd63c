"""Studies of the wedge and of the MAPS route, shared by tests and benchmarks."""

from dataclasses import dataclass
from itertools import islice

import astropy.units as u
import numpy as np

import xska21 as xs
from tests.support import skies

BAND = (960e6, 1010e6)
# In 1/Mpc: under the Nyquist wavenumber of the pixels, so that nothing is aliased.
HIGHEST = 0.55
PIXEL = 0.18


def red_power(k):
    """Falls as HI does, in K² Mpc³."""
    return 1e-4 * np.exp(-((k / 0.33) ** 4)) / (1 + (k / 0.05) ** 2)


def red_map(rng, shape, slope=2.4):
    """Of unit variance, and cut from a larger one so that it is not periodic."""
    big = tuple(2 * size for size in shape)
    k = np.hypot(np.fft.fftfreq(big[0])[:, None], np.fft.rfftfreq(big[1])).clip(1 / big[0])
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(big)) * k ** (-slope / 2), big)
    return field[: shape[0], : shape[1]] / field[: shape[0], : shape[1]].std()


def power_laws(rng, frequency, shape, rms):
    """A red sky, whose fluctuations have this ``rms``, with an index that varies over it."""
    log = np.log(frequency / frequency.mean())[:, None, None]
    return rms * (3 + red_map(rng, shape)) * np.exp((-2.7 + 0.1 * red_map(rng, shape)) * log)


def known_fields(seed, shape, count):
    """Cubes whose spectrum is `red_power`."""
    frequency, wcs = np.linspace(*BAND, shape[0]), skies.sky_wcs(shape[1:], step=PIXEL)
    directions, rng = skies.wcs_directions(wcs, shape[1:]), np.random.default_rng(seed)
    fields = islice(skies.fields_on_sky(rng, directions, frequency, red_power, HIGHEST), count)
    return [xs.cube(f.reshape(shape).astype(float), frequency=frequency, wcs=wcs) for f in fields]


def true_plane(plane, channels):
    """The mean of `red_power` over the modes in each bin of a cylindrical spectrum."""
    depth = np.ptp(skies.distances(np.array(BAND))) * channels / (channels - 1)
    # The first bin is one mode wide, and modes lie on the edges of the next few.
    step = plane.k_par_upper.values[0]
    np.testing.assert_allclose(step, 2 * np.pi / depth, rtol=0.01)
    along = step * (1 + 1e-9) * np.arange(channels // 2 + 1)[:, None]
    inside = (along >= plane.k_par_lower.values) & (along < plane.k_par_upper.values)
    across = np.linspace(plane.k_perp_lower.values, plane.k_perp_upper.values, 65)[1::2, None]
    weight = across[..., None] * (inside * np.where(along, 2, 1))[:, None]
    power = red_power(np.hypot(across, along))[..., None]
    return np.sum(power * weight, axis=(0, 1)) / weight.sum(axis=(0, 1))


def spoilt(rng, cube, contrast, missing=0.3, voxels=0.0):
    """With foregrounds, gaps, and noise of half the signal's rms; and that noise."""
    rms, shape = float(cube.SKY.std()), cube.SKY.shape
    flag = rng.random(shape) < voxels
    flag[rng.permutation(shape[0])[: round(missing * shape[0])]] = True
    bright = power_laws(rng, cube.frequency.values, shape[1:], contrast * rms)
    sky = cube.SKY + bright + rms / 2 * rng.standard_normal(shape)
    return cube.assign(SKY=sky, FLAG=(sky.dims, flag)), rms / 2 * u.K


@dataclass
class Route:
    """Arrays of (seed, k⊥, k∥), and the truth."""

    power: np.ndarray
    error: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(cls, planes, truth):
        return cls(*(np.array([p[name] for p in planes]) for name in ("power", "error")), truth)

    @property
    def pulls(self):
        return (self.power - self.truth) / self.error


def maps_route(cubes, contrast, method="polynomial", **gaps):
    """P(k⊥, k∥) by way of C_ℓ(Δν), from `spoilt` copies of `known_fields`."""
    rng, planes = np.random.default_rng(1), []
    for cube in cubes:
        data, noise = spoilt(rng, cube, contrast, **gaps)
        residual = data.ska.pspec("maps", bins=5, noise=noise).ska.subtract_foregrounds(method)
        planes.append(residual.ska.to_cylindrical(bins=7))
    return Route.of(planes, true_plane(planes[0], cubes[0].sizes["frequency"]))


def wedge_waves(rng, frequency, shape, pixel_size, count=100):
    """Plane waves of unit variance, each at a delay within the horizon's for its multipole."""
    pixel = np.radians(pixel_size)
    multipole = rng.uniform(0.1, 0.9, count) * np.pi / pixel
    heading = 2 * np.pi * rng.random(count)
    across = np.column_stack([np.cos(heading), np.sin(heading)]) * multipole[:, None]
    delay = rng.uniform(-1, 1, count) * multipole / (2 * np.pi * frequency.max())
    on_sky = np.exp(1j * pixel * across @ np.indices(shape).reshape(2, -1))
    along = np.exp(2j * np.pi * (np.outer(frequency, delay) + rng.random(count)))
    return (along @ on_sky).real.reshape(-1, *shape) * np.sqrt(2 / count)


def primary_beam(size):
    """A Gaussian that has fallen to 10⁻⁴ at the edges of a square map."""
    profile = 1e-4 ** (np.linspace(-1, 1, size) ** 2)
    return np.outer(profile, profile)
