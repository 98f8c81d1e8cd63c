"""The measurement equation, against sums that share no code with it."""

import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.wcs import WCS

import xska21 as xs
from xska21.core.celestial import offline
from xska21.core.visibilities import baseline_vectors
from xska21.instrument import feeds, measurement

LIGHT, FREQUENCY = 299792458.0, np.array([150e6, 151e6, 152e6, 155e6])
CENTRE, QUIET = (20.0, -40.0), {"noise": False, "frequency": FREQUENCY, "chunks": None}
HEXAGON = xs.instrument.hexagon(2)


def cosines(ra, dec):
    ra, dec, (ra0, dec0) = np.radians(ra), np.radians(dec), np.radians(CENTRE)
    east = np.cos(dec) * np.sin(ra - ra0)
    north = np.sin(dec) * np.cos(dec0) - np.cos(dec) * np.sin(dec0) * np.cos(ra - ra0)
    return np.stack([east, north, np.sqrt(1 - east**2 - north**2)], axis=-1)


def direct(ds, directions, flux):
    """``directions`` (time or 1, source, 3) in the frame of UVW; ``flux`` (frequency, source)."""
    angle = np.degrees(np.arccos(directions[..., 2].clip(max=1)))[:, None]
    beam = 0.5 ** ((2 * angle / ds.beam_fwhm.values[:, None]) ** 2)
    path = ds.UVW.values @ (directions - [0, 0, 1]).swapaxes(1, 2)
    turns = np.exp(2j * np.pi * path[:, :, None] * FREQUENCY[:, None] / LIGHT)
    return (turns * (flux * beam)[:, None]).sum(axis=-1)


def local(ds, ra, dec):
    site = EarthLocation(*(float(ds[f"site_{key}"]) for key in ("longitude", "latitude", "height")))
    with offline():
        frame = AltAz(obstime=Time(ds.time.values[:, None], format="unix"), location=site)
        seen = SkyCoord(ra, dec, unit="deg").transform_to(frame)
    return np.moveaxis(seen.cartesian.xyz.value[[1, 0, 2]], 0, -1)


def close(found, wanted, tolerance):
    assert np.abs(found - wanted).max() < tolerance * np.abs(wanted).max()


@pytest.mark.parametrize("longest", [None, 15], ids=["by antenna", "by baseline"])
def test_polarised_sources_match_a_direct_sum(longest, rng):
    ra, dec = (centre + rng.normal(0, 4, 9) for centre in CENTRE)
    (i, q, u_, v), index = rng.normal(size=(4, 9)), rng.normal(size=9)
    sky = xs.sky.point_sources(ra, dec, i, q=q, u=u_, v=v, spectral_index=index)
    wanted = {"XX": i + q, "YX": u_ - 1j * v, "RL": q + 1j * u_, "LL": i - v, "U": u_}
    line = xs.instrument.layout(14 * np.c_[range(5), [0] * 5], site=(0, -30), diameter=14)
    ds = xs.simulate.visibilities(
        line if longest else HEXAGON,
        sky=sky,
        centre=CENTRE,
        polarization=[*wanted],
        max_baseline=longest,
        **QUIET,
    )
    for name, flux in wanted.items():
        spectra = flux * (FREQUENCY[:, None] / 150e6) ** index
        close(
            ds.VISIBILITY.sel(polarization=name), direct(ds, cosines(ra, dec)[None], spectra), 1e-6
        )


def test_the_earth_turns_as_astropy_says():
    options = {"n_times": 3, "interval": 1200, "start": 1.6e9, "polarization": "I", **QUIET}
    where = xs.simulate.Observation(drift=True, n_times=3, interval=1200, start=1.6e9)
    ra, dec = np.add(where.field(xs.instrument.load_array(HEXAGON)), [3, 2])
    sky = xs.sky.point_sources([ra, ra + 180], [dec, -dec], 2.0)
    drift = xs.simulate.visibilities(HEXAGON, sky=sky, drift=True, **options)
    close(drift.VISIBILITY[..., 0], direct(drift, local(drift, [ra], [dec]), 2.0), 2e-3)
    tracked = xs.simulate.visibilities(HEXAGON, sky=sky, centre=(ra - 30, dec + 20), **options)
    toward = local(tracked, [ra - 30], [dec + 20])[:, 0]
    close(tracked.UVW[..., 2], toward @ baseline_vectors(tracked).T, 5e-5)


@pytest.mark.parametrize("kind", ["SIN", "ZEA", "drift", "healpix"])
def test_cubes_match_a_direct_sum(kind, rng):
    if kind == "healpix":
        import healpy

        ids = healpy.query_disc(128, healpy.ang2vec(*CENTRE, lonlat=True), 0.06)
        values = rng.normal(size=(4, len(ids)))
        cube = xs.cube(values, frequency=FREQUENCY, nside=128, cell_ids=ids)
        area = healpy.nside2pixarea(128)
    else:
        code = "ZEA" if kind == "ZEA" else "SIN"
        cards = {"CTYPE1": f"RA---{code}", "CTYPE2": f"DEC--{code}", "CDELT1": -0.5, "CDELT2": 0.4}
        cards |= {"CRVAL1": CENTRE[0] + 1, "CRVAL2": CENTRE[1] + 5, "CRPIX1": 4, "CRPIX2": 9}
        values = rng.normal(size=(4, 13, 10))
        cube = xs.cube(values, frequency=FREQUENCY, wcs=WCS(cards))
        ra, dec = cube.ska.sky_positions().values()
        away = SkyCoord(ra, dec, unit="deg").separation(SkyCoord(21, -35, unit="deg")).rad.ravel()
        area = np.radians(0.5) * np.radians(0.4) / (np.cos(away) if code == "SIN" else 1)
    ds = cube.ska.observe(HEXAGON, centre=CENTRE, noise=False, drift=kind == "drift", n_times=2)
    ra, dec = (angle.values.ravel() for angle in cube.ska.sky_positions().values())
    per_kelvin = (1 * u.K).to_value(u.Jy / u.sr, u.brightness_temperature(FREQUENCY * u.Hz))
    flux = values.reshape(4, -1) * per_kelvin[:, None] * area
    directions = local(ds, ra, dec) if kind == "drift" else cosines(ra, dec)[None]
    tolerance = {"drift": 1e-2, "healpix": 1e-6}.get(kind, 5e-4)
    close(ds.VISIBILITY[..., 0], direct(ds, directions, flux), tolerance)
    if kind != "healpix":
        fluxes = cube.assign(SKY=cube.SKY.copy(data=values).assign_attrs(units="Jy / pix"))
        sky = xs.sky.point_sources(ra, dec, values[0].ravel())
        options = {"centre": CENTRE, "drift": kind == "drift", "n_times": 2, **QUIET}
        one, other = (xs.simulate.visibilities(HEXAGON, sky=s, **options) for s in (fluxes, sky))
        close(one.VISIBILITY[:, :, 0], other.VISIBILITY[:, :, 0], 1e-6)


def test_gains_act_as_matrices(rng):
    values, gains = (rng.normal(size=(n, 5, 4, 2)) @ [1, 1j] for n in (3, 4))
    first, second, names = np.array([0, 2, 3]), np.array([1, 2, 0]), ["XX", "XY", "YX", "YY"]
    found = measurement.with_gains(values, gains, (first, second), feeds.terms_of(*[names] * 3))
    jones = gains.reshape(4, 5, 2, 2)
    wanted = jones[first] @ values.reshape(3, 5, 2, 2) @ jones[second].conj().mT
    close(found, wanted.reshape(3, 5, 4), 1e-14)


def test_the_screen_has_its_diffractive_scale():
    places = np.array([[0, 0, 0], [5e3, 0, 0], [0, 1e3, 0]])
    model, up = xs.instrument.Ionosphere(5e3), np.tile([0.0, 0, 1], (20, 1, 1))
    tec = np.vstack([model.screen((n,)).tec(places, up, 3e4 * np.arange(20)) for n in range(30)])
    variance = np.mean((8.44797e9 / 150e6 * (tec[:, 1:, 0] - tec[:, :1, 0])) ** 2, axis=0)
    np.testing.assert_allclose(variance, [1, 0.2 ** (5 / 3)], rtol=0.2)


def test_bad_skies_are_refused():
    cube = xs.cube(np.ones((2, 4, 4)), frequency=FREQUENCY[:2], pixel_size=1)
    for sky, message in [(cube, "no channel at 152 MHz"), (xr.Dataset(), "point_sources")]:
        with pytest.raises(xs.InputError, match=message):
            xs.simulate.visibilities(HEXAGON, sky=sky, **QUIET)
    with pytest.raises(xs.InputError, match="swapped"):
        xs.sky.point_sources(-30, 120, 1)
    with pytest.raises(xs.InputError, match="each of 3"):
        xs.sky.point_sources([1, 2, 3], [1, 2], 1)
