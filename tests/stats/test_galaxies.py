import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

import xska21 as xs
from tests.support import detections, simulations, skies

HERTZ = np.linspace(950e6, 1010e6, 40)


def scattered(rng, count):
    """Unclustered, with a selection that changes with both right ascension and redshift."""
    ra, dec = 6 * (rng.power(1.5, count) - 0.5), rng.uniform(-2.1, 1.5, count)
    frequency = 949.3e6 + 61e6 * rng.beta(2, 2 + (ra > 0), count)
    return {"ra": ra, "dec": dec, "z": skies.REST / frequency - 1}


@pytest.mark.parametrize("weighted", [False, True])
def test_unclustered_galaxies_are_pure_shot_noise(rng, weighted):
    like, ratios = simulations.blank("flat", HERTZ, side=20), []
    randoms = scattered(rng, 400_000)
    for _ in range(20):
        weight = rng.uniform(0.5, 2, 8000) if weighted else None
        cube = xs.catalogue(scattered(rng, 8000), weight=weight, randoms=randoms).ska.overdensity(
            like
        )
        spectrum = cube.ska.pspec(bins=[0.05, 0.1, 0.2, 0.35], noise="shot")
        ratios.append(spectrum.power / spectrum.noise)
    np.testing.assert_allclose(np.mean(ratios, axis=0), 0, atol=0.06)
    assert cube.SKY.isel(y=0).isnull().all()


def test_weights_are_fkps_and_every_form_of_selection_agrees(rng):
    like = simulations.blank("flat", HERTZ, side=20)
    footprint = (like.SKY.isel(frequency=0, drop=True) + 1).where(like.y > -2.1)
    z, rows = skies.REST / HERTZ - 1, scattered(rng, 5000)
    rows["z"][:2] = z[[0, -1]]
    cubes = [
        xs.catalogue(rows, selection=selection, fkp=5e3).ska.overdensity(like)
        for selection in (
            (footprint, lambda z: z**2),
            footprint * xr.DataArray(z**2, {"frequency": HERTZ}),
        )
    ]
    xr.testing.assert_allclose(*cubes, rtol=1e-4, atol=1e-4)
    r = skies.distances(HERTZ)
    volume = (np.radians(0.3) ** 2 * r**2 * -np.gradient(r, edge_order=2))[:, None, None]
    density = z[:, None, None] ** 2 * footprint.fillna(0).values
    density *= 5000 / np.sum(density * volume)
    np.testing.assert_allclose(cubes[0].WEIGHT, density * volume / (1 + 5e3 * density), rtol=3e-3)


def test_a_selection_is_required_and_must_fit(rng):
    like, rows = simulations.blank("flat", HERTZ, side=20), scattered(rng, 500)
    faults = {
        "does not say where": {},
        "too few to give its selection": {"randoms": rows},
        "selection is on another grid": {"selection": like.SKY[0, :5] + 1},
        "no galaxy lies where": {"selection": (like.SKY[0] + 1).where(like.y > 2)},
    }
    for message, options in faults.items():
        with pytest.raises(xs.InputError, match=message):
            like.ska.pspec(cross=xs.catalogue(rows, **options))
    with pytest.raises(xs.InputError, match="none of the 500 galaxies"):
        like.ska.stack(xs.catalogue(rows | {"dec": rows["dec"] + 40}))


@pytest.mark.parametrize("grid", ["flat", "healpix"])
def test_a_stack_is_the_brute_force_mean_with_north_up(rng, grid):
    cube = simulations.blank(grid, HERTZ, nside=16, side=20)
    places = [values.values.ravel() for values in cube.ska.sky_positions().values()]
    latitude = places[1].reshape(cube.SKY.shape[1:])
    values, weight = (
        rng.standard_normal(cube.SKY.shape) + 100 * latitude,
        rng.random(cube.SKY.shape),
    )
    cube = cube.assign(SKY=(cube.SKY.dims, values), WEIGHT=(cube.SKY.dims, weight * (weight > 0.1)))
    pixel = rng.choice(np.flatnonzero(np.abs(places[1]) < (2 if grid == "flat" else 30)), 300)
    channel, own = rng.integers(40, size=300), rng.uniform(1, 2, 300)
    rows = {"ra": places[0][pixel], "dec": places[1][pixel], "z": skies.REST / HERTZ[channel] - 1}
    found = cube.isel(frequency=[*range(7), *range(9, 40)]).ska.stack(
        xs.catalogue(rows, weight=own), channels=3
    )
    values, weight = (
        np.pad(a.values.reshape(40, -1), ((3, 3), (0, 0))) for a in (cube.SKY, cube.WEIGHT)
    )
    weight[10:12], own = 0, own * ~np.isin(channel, [7, 8])
    wanted = [
        np.average(values[channel + n, pixel], weights=own * weight[channel + n, pixel])
        for n in range(7)
    ]
    np.testing.assert_allclose([found.spectrum, found.cutout.sel(north=0, east=0)], [wanted] * 2)
    assert found.galaxies_outside == np.isin(channel, [7, 8]).sum()
    slope = found.cutout.mean(["offset", "east"]).polyfit("north", 1).polyfit_coefficients[0]
    assert slope == pytest.approx(100, rel=0.1)


@pytest.fixture(scope="module")
def gama(public_data):
    return detections.gama(public_data)


def test_gama_lands_at_the_pixels_that_astropy_gives(gama, public_data):
    like, catalogue = gama
    table = fits.getdata(public_data / "sky/gama_g23.fits", 1)
    table = table[table["NQ"] > 2]
    header = fits.getheader(public_data / "sky/meerklass_header_allnan.fits")
    cards = {
        key: header[key] for key in header if not key.startswith(("NAXIS", "SIMPLE", "BITPIX"))
    }
    x, y = WCS(cards, naxis=2).wcs_world2pix(table["RA"], table["DEC"], 0)
    channel = (skies.REST / (1 + table["Z"].astype(float)) - like.frequency.values[0]) / 208984.375
    wanted = np.histogramdd([channel, y, x], [np.arange(n + 1) - 0.5 for n in (252, 73, 133)])[0]
    cube = catalogue.ska.overdensity(like).transpose("frequency", "y", "x")
    np.testing.assert_allclose(((cube.SKY + 1) * cube.expected).fillna(0), wanted, atol=1e-9)
    assert (catalogue.dropped_where, cube.galaxies_used) == (4166 - 3287, wanted.sum())
    assert cube.galaxies_outside == 3287 - wanted.sum()


@pytest.mark.slow
def test_a_signal_at_gama_is_stacked_and_random_positions_give_zero(gama):
    found = detections.gama_stacks(*gama, seeds=6)
    assert np.median(found["signal over error"]) > 5
    assert np.abs(found["pulls"]).max() < 4
    assert 0.8 < np.std(found["pulls"]) < 1.25
    assert min(found["random pte"]) > 0.001


def test_units_follow_the_cube(rng):
    cube = skies.as_cube(rng.standard_normal((40, 12, 12)), HERTZ, units="mK")
    catalogue = xs.catalogue(scattered(rng, 900), selection="uniform", bias=1)
    in_kelvin = cube.assign(SKY=(cube.SKY / 1e3).assign_attrs(units="K"))
    for verb in (xs.pspec, xs.predict):
        ours, theirs = (verb(ds, cross=catalogue, bins=3).power for ds in (cube, in_kelvin))
        assert u.Unit(ours.units) == u.mK * u.Mpc**3
        np.testing.assert_allclose(ours, 1e3 * theirs, rtol=1e-4)
