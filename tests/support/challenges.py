"""Surveys on which cleaning methods are judged, and the measure that they are judged by."""

import numpy as np

import xska21 as xs

FIELDS = {
    "flat": {"ra": (330, 10), "dec": (-45, -15), "pixel_size": 0.4, "hours": 3000},
    "sphere": {"ra": (0, 360), "dec": (-90, 90), "nside": 64, "hours": 30_000},
}
CASES = {
    "gaussian": {"leakage": None},
    "ripple": {"leakage": None, "ripple": True, "point_sources": xs.sky.PointSources(flux_cut=100)},
    "leakage": {"telescope": "meerklass-uhf", "band": (650e6, 1000e6)},
}


def survey(case, field, seed=0, **changes):
    """100 channels through MeerKAT's width of Gaussian beam, with noise under the signal."""
    design = {"band": (950e6, 1150e6), "channels": 100, "strategy": "uniform", "beam": "gaussian"}
    design |= {"ripple": False} | FIELDS[field.replace("masked", "sphere")] | CASES[case]
    cube = xs.simulate.survey(seed=seed, chunks=None, **design | changes)
    return cube.assign(FLAG=abs(galactic_latitude(cube)) < 15) if field == "masked" else cube


def galactic_latitude(cube):
    ra, dec = (np.radians(angle) for angle in cube.ska.sky_positions().values())
    pole_ra, pole_dec = np.radians([192.85948, 27.12825])
    sine = np.sin(dec) * np.sin(pole_dec) + np.cos(dec) * np.cos(pole_dec) * np.cos(ra - pole_ra)
    return np.degrees(np.arcsin(sine))


def radial_errors(cleaned, cube):
    """P / P(signal + noise) - 1 for each radial mode from the first, by a plain transform."""
    truth = cube.COMPONENTS.sel(component=["hi", "noise"]).sum("component", skipna=False)
    spectra = [
        v.transpose("frequency", ...).values.reshape(len(v.frequency), -1)
        for v in (cleaned.SKY, truth)
    ]
    whole = np.isfinite(spectra[0]).all(axis=0)
    spectra = [v[:, whole] - v[:, whole].mean(axis=1, keepdims=True) for v in spectra]
    found, wanted = (np.mean(np.abs(np.fft.rfft(v, axis=0)[1:]) ** 2, axis=1) for v in spectra)
    return found / wanted - 1


def worst_radial(cube, method, **options):
    """The largest of the `radial_errors`, with its sign, from the fifth mode up."""
    errors = radial_errors(cube.drop_dims("component").ska.clean(method, **options), cube)[4:]
    return float(errors[np.abs(errors).argmax()])


def planted(seed, shape=(48, 64, 64), indices=(-3.0, -2.1, -0.8)):
    """Sparse maps with similar power laws, 10⁵ times a white signal; and the maps."""
    rng, frequency = np.random.default_rng(seed), np.linspace(900e6, 1300e6, shape[0])
    size = (len(indices), *shape[1:])
    maps = rng.laplace(size=size) * (rng.random(size) < 0.05)
    mixing = (frequency[:, None] / 1e9) ** np.array(indices)
    data = 30 * np.tensordot(mixing, maps, 1) + 1e-4 * rng.standard_normal(shape)
    return xs.cube(data, frequency=frequency, pixel_size=0.3), maps


def least_match(cleaned, maps):
    """The correlation of the worst-recovered planted map with the source that is most like it."""
    found = cleaned.ska.sources().source.values[: len(maps)].reshape(len(maps), -1)
    table = np.corrcoef(maps.reshape(len(maps), -1), found)[: len(maps), len(maps) :]
    return float(np.abs(table).max(axis=1).min())
