"""What every method of every verb promises. A method is covered by being registered."""

import pickle
from functools import cache
from typing import get_args

import astropy.units as u
import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import xska21 as xs
from tests.support import (
    averages,
    cones,
    dawn,
    device,
    images,
    shapes,
    skies,
    solutions,
    waterfalls,
)
from tests.support.scheduling import computing_forbidden
from xska21.core.backend import beside, dataset_to_host, namespace
from xska21.core.model import kind_of, layout_of
from xska21.stats.plan import SpectrumKind

KINDS = get_args(SpectrumKind)
CUBE_FLAGGERS = [m for m in xs.rfi.METHODS if waterfalls.suits(xs.rfi.METHODS, m, "flat")]


def corrected(kind):
    def call(ds):
        cleaned = ds.ska.clean(n_modes=3)
        loss = cleaned.ska.transfer_function(kind, n_mocks=2, bins=3)
        spectrum = cleaned.ska.pspec(kind, bins=3, transfer=loss, noise="weight")
        return spectrum.assign(transfer=loss.transfer)

    return call


def observed(ds, **options):
    site = {"latitude": 50, "lowest_elevation": 0, "diameter": 3} if "cell" in ds.dims else {}
    return ds.drop_vars("beam_fwhm").ska.observe("meerklass-l", **site, **options)


@cache
def galaxies(grid):
    places = sample(grid).ska.sky_positions()
    ra, dec = (values.values.ravel() for values in places.values())
    rng = np.random.default_rng(4)
    pixel, frequency = rng.integers(len(ra), size=3000), rng.uniform(900e6, 1100e6, 3000)
    columns = {"ra": ra[pixel], "dec": dec[pixel], "z": skies.REST / frequency - 1}
    return xs.catalogue(columns, selection="uniform", bias=1.2)


def galaxies_of(ds):
    return galaxies("healpix" if "cell" in ds.dims else "flat")


def splits(ds):
    """Cleaned; the second has the first one's signal, and more."""
    along = "cell" if "cell" in ds.dims else "x"
    place = ds.cell_ids.variable.compute(scheduler="sync") if along == "cell" else ds.x
    waves = skies.SIGNAL_RMS * np.sin(np.outer(ds.frequency / 1e6, 2 + place.values))
    extra = xr.Variable(("frequency", along), beside(waves, ds.SKY.data))
    second = ds.assign(SKY=(ds.SKY + extra).assign_attrs(units="K"))
    return xs.join_splits([ds, second]).ska.clean(n_modes=3)


def detection(cleaned, cross, **covariance):
    options = {"cross": cross, "bins": 2, "kind": "radial"}
    loss = cleaned.ska.transfer_function(n_mocks=2, **options)
    spread = cleaned.ska.covariance(transfer=loss, **covariance, **options)
    spectrum = cleaned.ska.pspec(transfer=loss, **options)
    fit = spectrum.ska.fit_amplitude(model=cleaned.ska.predict(**options), covariance=spread)
    return fit.ska.convert("mK", delta2=True).assign(precision=spread.precision)


def chain(ds):
    return ds.ska.smooth(8.0 if "cell" in ds.dims else 1.0).ska.clean(n_modes=3)


def cleaned(ds):
    return ds.ska.clean(n_modes=3)


def by_method(ds, method):
    needs_noise = method == "gnilc" and "WEIGHT" not in ds
    return ds.ska.clean(method, **{"noise": skies.SIGNAL_RMS} if needs_noise else {})


def maps_route(ds, method):
    residual = ds.ska.pspec("maps", bins=3).ska.subtract_foregrounds(method)
    return residual.ska.to_cylindrical(bins=3).ska.convert("mK", delta2=True)


CALLS = {
    "sources": lambda ds: ds.ska.clean("gmca", n_modes=3).ska.sources(),
    "several-n_modes": lambda ds: (
        ds.ska.clean(n_modes=[3, 4]).ska.pspec(bins=3, k_par=(0.01, None))
        if "x" in ds.dims
        else ds.ska.clean(n_modes=[3, 4]).ska.pspec("radial", bins=3)
    ),
    "detect-splits": lambda ds: detection(splits(ds), "split", n_mocks=6),
    "detect-galaxies": lambda ds: detection(
        cleaned(ds), galaxies_of(ds), method="jackknife", n_patches=7
    ),
    "loss": lambda ds: ds.ska.predict(bins=3, loss=xs.stats.BrokenLoss(1, 0.05)),
    "restored": lambda ds: ds.ska.clean("gpr").ska.pspec(bins=3),
    "windows": lambda ds: cleaned(ds).ska.window_functions(bins=2, n_mocks=2),
    "through": lambda ds: ds.ska.transfer_function("radial", through=chain, n_mocks=2, bins=2),
    "null-difference": lambda ds: splits(ds).ska.null_test(kind="radial", bins=1, n_mocks=5),
    "null-shuffled": lambda ds: cleaned(ds).ska.null_test(
        "shuffled", cross=galaxies_of(ds), kind="radial", bins=1, n_mocks=5
    ),
    "null-random": lambda ds: cleaned(ds).ska.null_test(
        "random_positions", cross=galaxies_of(ds), channels=1, n_mocks=8
    ),
    "wedge": lambda ds: ds.ska.pspec(bins=3, wedge={"angle": 10, "buffer": 0.01}),
    "maps": lambda ds: ds.ska.pspec("maps", bins=3, noise="weight"),
    "maps-splits": lambda ds: splits(ds).ska.pspec("maps", bins=3, cross="split"),
    **{f"maps-{m}": lambda ds, m=m: maps_route(ds, m) for m in ("polynomial", "gp")},
    "stack": lambda ds: cleaned(ds).ska.stack(galaxies_of(ds), channels=2),
    "coadd": lambda ds: ds.assign(SKY=xr.concat([ds.SKY, ds.SKY], "split")).ska.coadd(),
    **{f"flag-{m}": lambda ds, m=m: ds.ska.flag(m) for m in CUBE_FLAGGERS},
    **{f"clean-{m}": lambda ds, m=m: by_method(ds, m) for m in xs.foregrounds.METHODS},
    **{
        f"like-{m}": lambda ds, m=m: ds.ska.clean(like=by_method(ds, m))
        for m in xs.foregrounds.METHODS
    },
    **{f"pspec-{k}": lambda ds, k=k: ds.ska.pspec(k, bins=3) for k in KINDS},
    "smooth-gaussian": lambda ds: ds.ska.smooth(8.0 if "cell" in ds.dims else 1.0),
    "smooth-cosine": lambda ds: observed(ds, noise=False).ska.smooth(),
    "observe-noiseless": lambda ds: observed(ds, noise=False, ellipticity=0.1, scatter=0.03),
    "observe-noisy": lambda ds: observed(ds, strategy="random", hours=20),
    "cross": lambda ds: ds.ska.pspec(cross=ds.assign(SKY=-ds.SKY), bins=3, taper="hann"),
    **{f"transfer-{k}": corrected(k) for k in KINDS},
}
CASES = [(call, grid) for call in CALLS for grid in ("flat", "healpix")]
CASES += [
    (call, "box") for call in CALLS if call.startswith(("pspec", "cross")) and "ang" not in call
]
CASES += [(call, "plain") for call in CALLS if call.startswith(("flag", "clean", "like", "smooth"))]
CASES += [("pspec-spherical", "plain box"), ("pspec-radial", "plain box")]
CASES += waterfalls.CASES
CALLS = waterfalls.CALLS | CALLS
# Each of these lists calls on an interferometer's data, and the reasons for any exemptions.
SAMPLES, EXEMPT = {}, {}
for stage in (averages, cones, dawn, images, solutions, shapes):
    CASES += stage.CASES
    CALLS |= stage.CALLS
    SAMPLES |= stage.SAMPLES
    EXEMPT |= stage.EXEMPT

every_case = pytest.mark.parametrize(("call", "grid"), CASES)
# Plain data take faster paths to results of the same form.
with_gaps = pytest.mark.parametrize(("call", "grid"), [c for c in CASES if "plain" not in c[1]])


@pytest.fixture(autouse=True)
def exemptions(request):
    if reason := EXEMPT.get((request.node.callspec.params["call"], request.node.originalname)):
        request.applymarker(pytest.mark.xfail(reason=reason))


@cache
def sample(grid):
    if make := (waterfalls.SAMPLES | SAMPLES).get(grid):
        return make()
    shape = (24, 300) if grid == "healpix" else (24, 14, 18)
    frequency, bright, signal = skies.bright_sky(1, shape)
    rng = np.random.default_rng(2)
    flag = rng.random(shape) < 0.03
    flag[5] = True
    extras = {"flag": flag, "weight": rng.uniform(0.8, 1.2, shape) / skies.SIGNAL_RMS**2}
    extras = {} if "plain" in grid else extras
    if "box" in grid:
        return xs.box(signal, size=(100, 80, 90), **extras)
    signal[9, 3] += 0.05 * (grid != "plain") * (rng.random(shape[2:]) < 0.1)
    place = {"nside": 16, "cell_ids": np.arange(300)} if grid == "healpix" else {}
    return skies.as_cube(bright + signal, frequency, beam_fwhm=0.5, **place, **extras)


@cache
def read_only_call(call, grid):
    ds = sample(grid).copy(deep=True)
    for values in ds.data_vars.values():
        values.data.flags.writeable = False
    return ds, CALLS[call](ds)


def expected(call, grid):
    return read_only_call(call, grid)[1]


def main(ds):
    return ds[layout_of(ds)[0]]


def assert_same(result, reference):
    """Residuals agree to 1% of the signal's rms, and everything else as closely."""
    assert result.keys() == reference.keys()
    for name, wanted in reference.items():
        found = result[name].variable.transpose(*wanted.dims).values
        scale = np.nanmax(np.abs(wanted.values), initial=0)
        tolerance = {"atol": 1e-4 * scale, "rtol": 1e-2} if wanted.dtype.kind in "fc" else {}
        if name in ("SKY", "SPECTRUM", "FOREGROUND", "mean_spectrum"):
            tolerance = {"atol": 0.01 * skies.SIGNAL_RMS, "rtol": 0}
        np.testing.assert_allclose(found, wanted.values, err_msg=name, **tolerance)


@every_case
def test_lazy_in_gives_lazy_out_that_pickles(call, grid):
    ds = sample(grid).chunk()
    with computing_forbidden():
        lazy = CALLS[call](ds)
    assert dask.is_dask_collection(lazy)
    assert not dask.is_dask_collection(expected(call, grid))
    assert dict(lazy.sizes) == dict(expected(call, grid).sizes)
    result = pickle.loads(pickle.dumps(lazy)).compute()
    assert lazy.dtypes == result.dtypes == expected(call, grid).dtypes
    assert_same(result, expected(call, grid))


@every_case
@settings(max_examples=2)
@given(data=st.data())
def test_chunks_change_nothing(call, grid, data):
    ds = sample(grid)
    chunks = {
        dim: data.draw(st.integers(size // 4 or 1, size), label=dim)
        for dim, size in ds.sizes.items()
    }
    assert_same(CALLS[call](ds.chunk(chunks)).compute(), expected(call, grid))


@every_case
def test_order_of_dimensions_and_coordinates_changes_nothing(call, grid):
    ds = sample(grid)
    backwards = dict.fromkeys(ds.dims, slice(None, None, -1))
    result = CALLS[call](ds.isel(backwards).transpose(*main(ds).dims[::-1], ...))
    if main(ds).name in result and set(main(result).dims) == set(main(ds).dims):
        assert main(result).dims == main(ds).dims[::-1]
    if grid in SAMPLES or kind_of(result) == "box":
        result = result.reindex_like(expected(call, grid))
    elif result.keys() & {main(ds).name, "source"}:
        result = result.isel(backwards)
    elif grid in waterfalls.SAMPLES:
        result = result.reindex_like(expected(call, grid))
    assert_same(result, expected(call, grid))


def new_in(result, call):
    """Without what a verb gives back as it got it."""
    if call.startswith("flag"):
        return result.drop_vars([main(result).name, "WEIGHT"])
    if call.startswith(("inpaint", "calibrate", "subtract")):
        name = main(result).name
        return result.assign({key: result[key].where(~result.FLAG) for key in (name, "WEIGHT")})
    return result.drop_vars(["FLAG", "WEIGHT"], errors="ignore")


@with_gaps
@pytest.mark.parametrize("marked_by", ["FLAG", "WEIGHT", "NaN"])
def test_missing_values_never_matter(call, grid, marked_by):
    ds = sample(grid)
    rubbish = np.resize([1e30, -np.inf, np.nan, 0.0, -7.0], main(ds).shape)
    name = main(ds).name
    spoilt = ds.assign({name: ds[name].where(~ds.FLAG, np.nan if marked_by == "NaN" else rubbish)})
    if marked_by == "WEIGHT":
        spoilt["WEIGHT"] = ds.WEIGHT.where(~ds.FLAG, 0)
    result = CALLS[call](spoilt if marked_by == "FLAG" else spoilt.drop_vars("FLAG"))
    assert_same(*(new_in(found, call) for found in (result, expected(call, grid))))


@every_case
def test_input_is_untouched(call, grid):
    xr.testing.assert_identical(read_only_call(call, grid)[0], sample(grid))


@every_case
def test_units_and_history_are_set(call, grid):
    result = expected(call, grid)
    for values in result.data_vars.values():
        u.Unit(values.attrs["units"])
    assert f"[xska21 {xs.__version__}]" in result.attrs["history"].splitlines()[-1]


@with_gaps
@pytest.mark.parametrize("extension", ["zarr", "nc", "fits"])
@pytest.mark.slow
def test_results_survive_files(call, grid, extension, tmp_path, request):
    result = expected(call, grid)
    if extension == "fits" and any(v.dtype.kind == "c" for v in result.values()):
        request.applymarker(pytest.mark.xfail(reason="FITS images hold no complex values"))
    xr.testing.assert_identical(xs.open(result.ska.save(tmp_path / f"x.{extension}")), result)


@every_case
@pytest.mark.slow
def test_further_dimensions_are_looped_over(call, grid, request):
    if call == "observe-noisy":
        request.applymarker(pytest.mark.xfail(reason="each polarisation gets its own noise"))
    ds = sample(grid)
    dim = "realization" if "polarization" in ds.dims else "polarization"
    labels = xr.DataArray(["XX", "YY"], dims=dim, name=dim)
    values = xr.concat([2 * main(ds), main(ds)], labels).assign_attrs(main(ds).attrs)
    both = ds.assign({values.name: values})
    result = CALLS[call](both)
    assert_same(result.sel({dim: "YY"}), expected(call, grid))


@every_case
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("place", ["stand-in", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_results_stay_on_the_device(call, grid, lazy, place):
    xp = device.xp if place == "stand-in" else pytest.importorskip("cupy")
    ds = sample(grid)
    ds = ds.chunk({main(ds).dims[:2][-1]: 100 if grid == "healpix" else 8}) if lazy else ds
    moved = ds.copy(data={name: beside(v.data, xp.empty(0)) for name, v in ds.data_vars.items()})
    result = CALLS[call](moved).compute()
    assert all(namespace(values.data) is xp for values in result.data_vars.values())
    assert_same(dataset_to_host(result), expected(call, grid))
