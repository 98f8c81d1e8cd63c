from itertools import combinations

import astropy.units as u
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import skies

HERTZ, SHAPE = np.linspace(950e6, 1000e6, 24), (24, 20, 22)


def splits_of(rng, count, noise=2.0, gaps=0.0):
    signal = rng.standard_normal(SHAPE)
    cubes = [
        skies.as_cube(
            signal + noise * rng.standard_normal(SHAPE), HERTZ, flag=rng.random(SHAPE) < gaps
        )
        for _ in range(count)
    ]
    return xs.join_splits(cubes), skies.as_cube(signal, HERTZ)


@pytest.mark.parametrize("kind", ["spherical", "multipoles", "radial", "angular"])
def test_it_is_the_mean_of_the_distinct_pairs(rng, kind):
    joined = splits_of(rng, 3)[0]
    pairs = [
        joined.isel(split=i).ska.pspec(kind, bins=3, cross=joined.isel(split=j)).power.values
        for i, j in combinations(range(3), 2)
    ]
    np.testing.assert_allclose(
        joined.ska.pspec(kind, bins=3, cross="split").power, np.mean(pairs, axis=0), rtol=1e-5
    )


@pytest.mark.parametrize(("count", "kind"), [(2, "spherical"), (5, "spherical"), (4, "radial")])
def test_noise_does_not_bias_it_and_its_errors_count_the_pairs(rng, count, kind):
    runs = [splits_of(rng, count, gaps=0.1 * (count == 2)) for _ in range(60)]
    spectra = xr.concat(
        [joined.ska.pspec(kind, bins=3, cross="split") for joined, _ in runs], "run"
    )
    white = runs[0][1].ska.pspec(kind, bins=3, noise=1 * u.K).noise
    scatter = spectra.power.std("run")
    assert (np.abs(spectra.power.mean("run") - white) < 3.5 * scatter / np.sqrt(60)).all()
    assert (spectra.error.mean("run") / scatter).mean() == pytest.approx(1, abs=0.17)


def test_splits_that_do_not_overlap_are_left_out_of_the_mean(rng):
    joined = splits_of(rng, 3, noise=0)[0]
    joined["FLAG"] = (joined.split != 2) & ((joined.x > 0) == (joined.split == 0))
    halves = [
        joined.isel(split=[n, 2]).ska.pspec(cross="split", bins=3).power.values for n in (0, 1)
    ]
    np.testing.assert_allclose(
        joined.ska.pspec(cross="split", bins=3).power, np.mean(halves, axis=0), rtol=1e-5
    )
    with pytest.raises(xs.InputError, match="every voxel"):
        joined.isel(split=[0, 1]).ska.pspec(cross="split")


def test_a_coadd_is_the_inverse_variance_mean(rng):
    joined = splits_of(rng, 3, gaps=0.4)[0]
    joined["WEIGHT"] = ("split", [1.0, 2.0, 5.0], {"units": "1 / K2"})
    weight = np.array([1.0, 2, 5])[:, None, None, None] * ~joined.FLAG.values
    found = joined.ska.coadd()
    np.testing.assert_allclose(
        found.SKY, np.ma.average(joined.SKY.values, 0, np.ma.masked_equal(weight, 0)).filled(np.nan)
    )
    np.testing.assert_array_equal(found.WEIGHT, weight.sum(axis=0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.isel(x=slice(1, None)), "split b is on another grid"),
        (lambda ds: ds.assign_coords(frequency=ds.frequency + 1e5), "another grid"),
        (lambda ds: skies.as_cube(ds.SKY.values, HERTZ, center=(5, 5)), "another projection"),
        (lambda ds: skies.as_cube(ds.SKY.values, HERTZ, beam_fwhm=1), "another beam"),
        (lambda ds: skies.as_cube(ds.SKY.values, HERTZ, units="mK"), "another unit"),
        (lambda ds: ds.assign(WEIGHT=1.0), "another kind of weights"),
        (lambda ds: ds.ska.clean(), "not yet cleaned"),
    ],
)
def test_unlike_splits_are_refused_with_the_cause(rng, change, message):
    cube = skies.as_cube(rng.standard_normal(SHAPE), HERTZ)
    with pytest.raises(xs.InputError, match=message):
        xs.join_splits({"a": cube, "b": change(cube)})


def test_other_misuse_is_refused(rng):
    joined, cube = splits_of(rng, 2)
    with pytest.raises(xs.InputError, match="two or more steps"):
        cube.ska.pspec(cross="split")
    with pytest.raises(xs.InputError, match="omit noise="):
        joined.ska.pspec(cross="split", noise=1.0)
    cleaned = joined.ska.clean(n_modes=1)
    with pytest.raises(xs.InputError, match="another kind of spectrum, cross"):
        cleaned.ska.pspec(cross="split", transfer=cleaned.ska.transfer_function(n_mocks=1))
