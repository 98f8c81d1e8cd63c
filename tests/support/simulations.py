"""The simulators against formulas, measured by other means than the library's own."""

from dataclasses import dataclass
from functools import partial

import healpy
import numpy as np
from astropy.cosmology import Planck18
from scipy import special
from scipy.integrate import quad
from scipy.optimize import brentq

import xska21 as xs
from tests.support import skies

LIGHT = 299792458.0
NO_SKY = dict.fromkeys(("hi", "synchrotron", "free_free", "point_sources", "leakage", "cmb"))
NSIDE, SIDE, PIXEL = 32, 96, 0.3
SANTOS = {
    "Synchrotron": (700, 2.4, 2.80, 4),
    "DiffuseSources": (57, 1.1, 2.07, 1),
    "GalacticFreeFree": (0.088, 3.0, 2.15, 35),
    "ExtragalacticFreeFree": (0.014, 1.0, 2.10, 35),
}


@dataclass
class Ratios:
    """Measured over expected, as (realisation, bin)."""

    values: np.ndarray

    @property
    def bias(self):
        return self.values.mean(axis=0) - 1

    @property
    def error(self):
        return self.values.std(axis=0, ddof=1) / np.sqrt(len(self.values))


def blank(grid, frequency, nside=NSIDE, side=SIDE, pixel=PIXEL, **options):
    if grid == "healpix":
        return xs.cube(np.zeros((len(frequency), 12 * nside**2)), frequency=frequency)
    zeros = np.zeros((len(frequency), side, side))
    return xs.cube(zeros, frequency=frequency, pixel_size=pixel, **options)


def multipoles(grid):
    """The multipole of each mode that `cross_power` gives, and the edges of five bins."""
    if grid == "healpix":
        return np.arange(2 * NSIDE + 1.0), np.array([2, 8, 16, 32, 48, 2 * NSIDE + 1])
    k = 2 * np.pi * np.fft.fftfreq(SIDE, np.radians(PIXEL))
    return np.hypot.outer(k, k).ravel(), np.array([100, 150, 220, 320, 440, 560])


def cross_power(first, second):
    """By healpy, or by a tapered FFT."""
    first, second = first - first.mean(), second - second.mean()
    if first.ndim == 1:
        return healpy.anafast(first, second, iter=1)[: 2 * NSIDE + 1]
    taper = np.outer(*[np.hanning(SIDE + 2)[1:-1]] * 2)
    a, b = np.fft.fft2([first * taper, second * taper])
    return (a * b.conj()).real.ravel() * np.radians(PIXEL) ** 2 / np.sum(taper**2)


def as_measured(grid, power):
    """What `cross_power` gives on average: on a flat map, ``power`` convolved with the taper's."""
    if grid == "healpix":
        return power(multipoles(grid)[0].clip(1))
    k = 2 * np.pi * np.fft.fftfreq(4 * SIDE, np.radians(PIXEL))
    taper = np.hanning(SIDE + 2)[1:-1]
    overlap = np.fft.ifft(np.abs(np.fft.fft(taper, 4 * SIDE)) ** 2).real / np.sum(taper**2)
    correlation = np.fft.ifft2(power(np.hypot.outer(k, k).clip(1)))
    return np.fft.fft2(correlation * np.outer(overlap, overlap)).real[::4, ::4].ravel()


def source_moment(power, cut=1.0):
    def integrand(log):
        terms = (2.593, 0.09333, -0.0004839, 0.2488, 0.08995, 0.008506)
        return 10 ** (np.polyval(terms[::-1], log) + (power - 1.5) * log) * np.log(10)

    return (
        quad(integrand, -5, np.log10(cut))[0]
        * (1e-26 * (LIGHT / 1.4e9) ** 2 / 2.761298e-23) ** power
    )


def santos_power(name):
    amplitude, beta, alpha, xi = SANTOS[name]
    return lambda ell, a, b: (
        (1e-6 * amplitude * (1000 / np.maximum(ell, 10)) ** beta * (130e6**2 / (a * b)) ** alpha)
        * np.exp(-(np.log(a / b) ** 2) / (2 * xi**2))
    )


def source_power(ell, a, b):
    x, y = np.log(a / 1.4e9), np.log(b / 1.4e9)
    clustered = 1.8e-4 * ell**-1.2 * source_moment(1) ** 2 * np.exp(0.02 * (x**2 + y**2))
    return np.exp(-2.7 * (x + y)) * (source_moment(2) * np.exp(0.02 * (x + y) ** 2) + clustered)


def leakage_power(ell, a, b):
    shape = (
        np.maximum(ell, 10) ** -3.3
        / quad(lambda x: x * max(x, 10) ** -3.3, 0, 1e5, points=[10, 100, 1e3])[0]
    )
    level = (0.01 * 0.24 * 25) ** 2 / 2 * (408e6**2 / (a * b)) ** 2.75
    first, second = (LIGHT / a) ** 2, (LIGHT / b) ** 2
    return (
        2 * np.pi * shape * level * np.exp(-400 * (first - second) ** 2 - (first + second) ** 2 / 8)
    )


def hi_power(width):
    """The flat-sky integral, with the shot noise done apart."""
    model = xs.sky.HI(shot_noise=0)

    def power(ell, a, b):
        z, r = skies.REST / np.array([a, b]) - 1, skies.distances(np.array([a, b]))
        depth = skies.distances(np.array([a, b]) - width / 2) - skies.distances(
            np.array([a, b]) + width / 2
        )
        nodes = np.geomspace(1, 900, 80)
        k_par = (np.arange(6000) + 0.5) * 40 / depth.min() / 6000
        roots = []
        for n in (0, 1):
            k = np.hypot((nodes[:, None] + 0.5) / r[n], k_par)
            root = np.sqrt(model.power(k, k_par / k, z[n], Planck18))
            roots.append(root * np.sinc(k_par * depth[n] / (2 * np.pi)) / r[n])
        table = roots[0] * roots[1] @ np.cos(k_par * (r[0] - r[1])) * 2 * k_par[0] / np.pi
        shot = np.interp(z[0], [0, 1], [104, 124]) / Planck18.h**3 / (r[0] ** 2 * depth[0])
        shot *= (a == b) * model.mean_temperature(z[0], Planck18) ** 2
        return np.interp(ell, nodes, table) + shot

    return power


COMPONENTS = [*SANTOS, "PointSources", "Leakage", "Gaussian HI", "lognormal HI"]


def component_spectra(name, grid, seeds):
    """Five bins of each channel's spectrum, and five of its cross spectrum with the next."""
    if name.endswith("HI"):
        model, power = xs.sky.HI(lognormal=name != "Gaussian HI"), hi_power(0.5e6)
        frequency = (1300e6 if grid == "healpix" else 1000e6) + 0.5e6 * np.arange(24)
    else:
        power = {"PointSources": source_power, "Leakage": leakage_power}.get(name)
        model, power = getattr(xs.sky, name)(), power or santos_power(name)
        frequency = np.array([900e6, 1000e6, 1100e6])
    ell, edges = multipoles(grid)
    member = (np.digitize(ell, edges) == np.arange(1, 6)[:, None]) * (
        2 * ell + 1 if grid == "healpix" else 1
    )
    pairs = [
        [(n, n + lag) for n in range(0, len(frequency) - 1, 1 + len(frequency) // 8)]
        for lag in (0, 1)
    ]
    expected = [
        [as_measured(grid, partial(power, a=frequency[a], b=frequency[b])) for a, b in row]
        for row in pairs
    ]
    like, ratios = blank(grid, frequency), []
    for seed in range(seeds):
        maps = xs.simulate.component(model, like=like, seed=seed).SKY.values
        found = [[cross_power(maps[a], maps[b]) for a, b in row] for row in pairs]
        ratios.append(
            ((np.array(found) / expected).mean(axis=1) @ member.T / member.sum(axis=1)).ravel()
        )
    return Ratios(np.array(ratios))


def kaiser(beta):
    """The quadrupole over the monopole."""
    return (4 * beta / 3 + 4 * beta**2 / 7) / (1 + 2 * beta / 3 + beta**2 / 5)


def hi_multipoles(k, z):
    """The monopole and the quadrupole of the default HI, with no shot noise."""
    bias, rate = 0.667 + 0.178 * z + 0.0502 * z**2, Planck18.Om(z) ** 0.55
    matter = xs.sky.linear_power(k, Planck18) * xs.sky.growth(np.array(z), Planck18)[0] ** 2
    mean = xs.sky.HI().mean_temperature(np.array(z), Planck18)
    monopole = mean**2 * matter * (bias**2 + 2 * bias * rate / 3 + rate**2 / 5)
    return np.array([monopole, monopole * kaiser(rate / bias)])


def lognormal_multipoles(where, seeds):
    """The monopole and then the quadrupole in four bins up to 0.15 / Mpc, against Kaiser's."""
    edges, model, spectra = np.array([0.03, 0.06, 0.09, 0.12, 0.15]), xs.sky.HI(shot_noise=0), []
    like = blank("flat", np.linspace(960e6, 1070e6, 128), side=64, pixel=0.3)
    for seed in range(seeds):
        if where == "box":
            field = xs.simulate.box((80, 72, 96), size=(560, 580, 540), signal=model, seed=seed)
        else:
            field = xs.simulate.component(model, like=like, seed=seed, chunks=None)
            mean = model.mean_temperature(skies.REST / field.frequency.values - 1, Planck18)
            field["SKY"] = (field.SKY - mean[:, None, None]).assign_attrs(units="K")
        spectra.append(field.ska.pspec("multipoles", bins=edges).power[:2])
    k = np.linspace(edges[:-1], edges[1:], 32)
    truth = np.average(hi_multipoles(k, 0.4), weights=np.broadcast_to(k**2, (2, *k.shape)), axis=1)
    return Ratios((np.array(spectra) / truth).reshape(seeds, -1))


def meerkat_noise(frequency, seconds, width, dishes=64):
    ghz = frequency / 1e9
    system = 7.5 + 10 * (ghz - 0.75) ** 2 + 3 + 2.73 + 25 * (0.408 / ghz) ** 2.75
    return system / np.sqrt(2 * width * seconds * dishes)


NOISE_CASES = [
    "uniform flat",
    "uniform HEALPix",
    "raster flat",
    "raster HEALPix",
    "random flat",
    "scan",
]


def noise_over_radiometer(kind):
    """The rms of the noise over the radiometer equation's."""
    if kind == "scan":
        scan = xs.simulate.scan(n_dishes=2, passes=1, systematics=False, channels=32, chunks=None)
        noise = scan.COMPONENTS.sel(component="noise")
        system = scan.SPECTRUM - noise
        return float((noise / system).std() * np.sqrt(2 * 2.0 * 252 * 856e6 / 4096 / 32))
    options = {"band": (900e6, 1100e6), "channels": 50, "hours": 12, **NO_SKY}
    options |= {"nside": 128} if "HEALPix" in kind else {}
    cube = xs.simulate.survey(strategy=kind.split()[0], chunks=None, **options)
    frequency = cube.frequency.values[:, None]
    noise = cube.SKY.values.reshape(50, -1)
    if kind.startswith("uniform"):
        seconds = np.full(noise.shape[1], 12 * 3600 / noise.shape[1])
    else:
        seconds = 2.0 * hits(cube, xs.simulate.scan(strategy=kind.split()[0], **options))
    assert (np.isnan(noise) == (seconds == 0)).all()
    return float(np.nanstd(noise / meerkat_noise(frequency, seconds.clip(1e-9), 4e6)))


def pixels_of(cube, ra, dec):
    """By healpy or astropy; -1 outside the cube."""
    if "cell" in cube.dims:
        nside = 2 ** cube.cell_ids.attrs["level"]
        place = np.full(12 * nside**2, -1)
        place[cube.cell_ids.values] = np.arange(cube.sizes["cell"])
        return place[healpy.ang2pix(nside, ra, dec, lonlat=True)]
    import json

    from astropy.wcs import WCS

    cards = json.loads(cube.projection.attrs["json"])
    x, y = WCS(cards | {"CRPIX1": 0, "CRPIX2": 0}).wcs_world2pix(ra, dec, 1)
    index = [
        np.round((v - c.values[0]) / np.diff(c)[0]).astype(int)
        for v, c in ((y, cube.y), (x, cube.x))
    ]
    inside = (index[0] >= 0) & (index[0] < cube.y.size) & (index[1] >= 0) & (index[1] < cube.x.size)
    return np.where(inside, index[0] * cube.x.size + index[1], -1)


def hits(cube, scan):
    pixel = pixels_of(cube, scan.ra.values, scan.dec.values)
    return np.bincount(pixel[pixel >= 0], minlength=cube.SKY[0].size)


def _airy(u):
    def field(x):
        return quad(lambda r: np.exp(-r * r / 2) * special.j0(x * r) * r, 0, 1)[0]

    half = brentq(lambda x: (field(x) / field(0)) ** 2 - 0.5, 1, 3)
    nodes = np.linspace(0, 12, 1200)
    return np.interp(u, nodes, [(field(2 * half * x) / field(0)) ** 2 for x in nodes])


#: Each power beam at u = θ / FWHM, and its own FWHM in λ/D.
BEAMS = {
    "gaussian": (lambda u: np.exp(-4 * np.log(2) * u**2), 1.16),
    "jinc": (lambda u: (2 * special.j1(3.2327 * u + 1e-9) / (3.2327 * u + 1e-9)) ** 2, 1.029),
    "cosine": (
        lambda u: (np.cos(np.pi * 1.188965 * u) / (1 - 4 * (1.188965 * u) ** 2)) ** 2,
        1.189,
    ),
    "airy": (_airy, 1.077),
}


def point_source(grid, frequency):
    """A sky of one bright pixel; the direction of every pixel, and which is the bright one."""
    if grid == "distorted":
        wcs = skies.sky_wcs((48, 96), 0.5, (40.0, 0.0), "CAR")
        wcs.wcs.crpix[1] += 100
        cube = xs.cube(np.zeros((len(frequency), 48, 96)), frequency=frequency, wcs=wcs)
    else:
        cube = blank(grid, frequency, nside=64, side=81, pixel=0.25, center=(40, -30))
    angles = [a.values.ravel() for a in cube.ska.sky_positions().values()]
    middle = {"flat": 81 * 40 + 40, "distorted": 96 * 30 + 48, "healpix": 36000}[grid]
    cube.SKY.values.reshape(len(frequency), -1)[:, middle] = 1.0
    return cube, healpy.ang2vec(*angles, lonlat=True), middle


def fitted_widths(seen, directions, middle, shape):
    """In each channel, the FWHM at which ``shape`` best fits the main lobe."""
    angle = np.degrees(np.arccos((directions @ directions[middle]).clip(-1, 1)))
    widths = []
    for image in seen.SKY.values.reshape(seen.sizes["frequency"], -1):
        lobe = (image > 0.3 * image[middle]) & (image < 0.7 * image[middle])
        u = np.linspace(0.8, 0, 400)
        widths.append(np.mean(angle[lobe] / np.interp(image[lobe] / image[middle], shape(u), u)))
    return np.array(widths)


def beam_width_ratio(pattern, grid):
    """The width of a point source's image over the stated one, in three channels."""
    frequency, (shape, factor) = (
        np.array([900e6, 1000e6, 1100e6]),
        BEAMS[pattern.replace("table", "cosine")],
    )
    diameter = 13.5 if grid == "flat" else 4.5
    if pattern == "table":
        nodes, angle = np.linspace(850e6, 1150e6, 7), np.linspace(0, 300 / diameter, 301)
        fwhm = np.degrees(factor * LIGHT / (nodes * diameter))
        pattern = xs.instrument.BeamTable(nodes, angle, shape(angle / fwhm[:, None]))
    cube, directions, middle = point_source(grid, frequency)
    seen = cube.ska.observe(
        "meerklass-l", noise=False, beam=pattern, factor=None, diameter=diameter
    )
    stated = np.degrees(factor * LIGHT / (frequency * diameter))
    np.testing.assert_allclose(seen.beam_fwhm, stated, rtol=1e-3)
    return fitted_widths(seen, directions, middle, shape) / stated
