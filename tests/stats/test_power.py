import astropy.units as u
import healpy
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xska21 as xs
from tests.support import skies, studies
from tests.support.studies import Study, red_power

HERTZ = np.linspace(960e6, 1020e6, 32)
SHAPE = (32, 28, 36)
DISTANCE = skies.distances(HERTZ)
WIDTH = -np.gradient(DISTANCE)


def assert_unbiased(study, slack=0.005):
    """Each bin is right within its sampling error, and its quoted error is its scatter."""
    assert (np.abs(study.bias) < slack + 4 * study.bias_error).all(), study.bias
    allowed = 0.2 + 2 / np.sqrt(2 * len(study.measured))
    assert (np.abs(np.log(study.error_over_scatter)) < allowed).all(), study.error_over_scatter
    assert abs(np.mean(study.error_over_scatter) - 1) < 0.12


def test_the_21cmfast_box_gives_the_pylians_spectrum(public_data):
    field = np.load(public_data / "reionization/coeval_64_z8.npz")["brightness_temp"]
    pylians = np.load(public_data / "reionization/pylians_z8_reference.npz")
    edges = 2 * np.pi / 128 * np.arange(1, 57)
    ours = xs.box(field, size=128, units="mK").ska.pspec(bins=edges)
    assert u.Unit(ours.power.attrs["units"]) == u.mK**2 * u.Mpc**3
    # A mode that is its own mirror image counts once here, and as much as a pair there.
    np.testing.assert_allclose(ours.mode_count / 2, pylians["nmodes"], atol=1.5)
    np.testing.assert_allclose(ours.k, pylians["k"], rtol=1e-3)
    np.testing.assert_allclose(ours.power[:31], pylians["Pk"][:31], rtol=1e-5)
    np.testing.assert_allclose(ours.power[:-1], pylians["Pk"][:-1], rtol=2e-3)


@given(
    st.tuples(*[st.integers(4, 9)] * 3), st.tuples(*[st.floats(10, 30)] * 3), st.floats(-1e3, 1e3)
)
def test_a_box_matches_a_sum_over_its_modes_whatever_its_offset(shape, size, offset):
    first, second = np.random.default_rng(shape).standard_normal((2, *shape))
    axes = [2 * np.pi * np.fft.fftfreq(n, side / n) for n, side in zip(shape, size, strict=True)]
    k = np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0).ravel()[1:]
    power = (
        (np.fft.fftn(first) * np.fft.fftn(second).conj()).real.ravel()[1:]
        * np.prod(size)
        / first.size**2
    )
    edges = [0, 0.70001, 1.30001, 9]
    count = np.histogram(k, edges)[0]
    ours = xs.box(first + offset, size=size).ska.pspec(bins=edges, cross=xs.box(second, size=size))
    np.testing.assert_allclose(ours.mode_count, count)
    np.testing.assert_allclose(
        (ours.power * count).fillna(0), np.histogram(k, edges, weights=power)[0], atol=1e-6
    )
    np.testing.assert_allclose(ours.k * count, np.histogram(k, edges, weights=k)[0])


@pytest.mark.parametrize("holes", [0, 0.2])
def test_a_known_spectrum_in_a_non_cubic_box(rng, holes):
    shape, size = (40, 24, 54), (400, 300, 270)
    flag = rng.random(shape) < holes if holes else None
    fields = [skies.gaussian_box(rng, shape, size, lambda k, mu: red_power(k)) for _ in range(80)]
    spectra = [
        xs.box(f, size=size, flag=flag).ska.pspec(bins=np.linspace(0.05, 0.25, 9)) for f in fields
    ]
    assert_unbiased(Study.of(spectra, skies.shell_average(spectra[0], red_power)), slack=0.015)


def test_multipoles_of_a_box_follow_kaiser(rng):
    shape, size = (36, 36, 36), (300, 300, 300)
    fields = [
        skies.gaussian_box(rng, shape, size, lambda k, mu: (1 + 0.8 * mu**2) ** 2)
        for _ in range(100)
    ]
    spectra = [
        xs.box(f, size=size).ska.pspec("multipoles", bins=[0.15, 0.25, 0.37]) for f in fields
    ]
    kaiser = [1 + 2 / 3 * 0.8 + 0.8**2 / 5, 4 / 3 * 0.8 + 4 / 7 * 0.8**2, 8 / 35 * 0.8**2]
    for order, truth in zip((0, 2, 4), kaiser, strict=True):
        study = Study.of([p.sel(multipole=order) for p in spectra], truth)
        assert_unbiased(study, slack=0.02 / truth)


@pytest.mark.parametrize("grid", ["flat", "healpix"])
@pytest.mark.parametrize("kind", ["spherical", "cylindrical", "multipoles", "radial", "angular"])
def test_white_noise_through_a_mask_gives_variance_times_volume(rng, grid, kind):
    flag, weight = studies.ragged_mask(rng, SHAPE)
    place, area = {"pixel_size": 0.4}, np.radians(0.4) ** 2
    if grid == "healpix":
        cells = np.sort(healpy.query_disc(64, [0.6, 0.0, 0.8], 0.35))[: flag[0].size]
        place, area = {"nside": 64, "cell_ids": cells}, healpy.nside2pixarea(64)
        flag, weight = (array.reshape(32, -1) for array in (flag, weight))
    noise = 5 + 3 * rng.standard_normal((60, *flag.shape))
    cubes = [xs.cube(n, frequency=HERTZ, flag=flag, weight=weight, **place) for n in noise]
    spectra = [cube.ska.pspec(kind, bins=4) for cube in cubes]
    share = ((weight * ~flag) ** 2).reshape(32, -1).sum(axis=1)
    volume = {"angular": area, "radial": np.average(WIDTH, weights=share)}
    truth = 9 * volume.get(kind, np.average(area * DISTANCE**2 * WIDTH, weights=share))
    if kind == "angular":
        spectra = [p.isel(frequency=n) for p in spectra for n in (0, 5, 30)]
    elif kind == "multipoles":
        spectra = [p.assign(power=p.power + truth * (p.multipole > 0)) for p in spectra]
    assert_unbiased(Study.of([p[["power", "error"]].stack(bin=[...]) for p in spectra], truth))


@pytest.mark.parametrize("taper", [None, "blackmanharris"])
@pytest.mark.slow
def test_a_known_spectrum_on_a_curved_masked_survey(taper):
    assert_unbiased(studies.curved_survey(60, taper=taper), slack=0.015)


def test_a_known_spectrum_on_the_whole_sphere(rng):
    frequency, directions = (
        np.linspace(1300e6, 1380e6, 24),
        np.array(healpy.pix2vec(16, range(3072))).T,
    )
    first = xs.cube(np.zeros((24, 3072)), frequency=frequency).ska.pspec(bins=6)
    fields = skies.fields_on_sky(rng, directions, frequency, red_power, first.nyquist)
    spectra = [xs.cube(next(fields), frequency=frequency).ska.pspec(bins=6) for _ in range(60)]
    assert_unbiased(
        Study.of(spectra, skies.shell_average(first, red_power), slice(1, 5)), slack=0.02
    )


def test_radial_structure_stays_radial_across_a_wide_field():
    wave = np.cos(0.2 * DISTANCE)[:, None, None] * np.ones((32, 60, 60))
    plane = xs.cube(wave, frequency=HERTZ, pixel_size=1.0).ska.pspec("cylindrical", bins=(4, 8))
    energy = plane.power * plane.mode_count
    assert energy.isel(k_perp=0).sum() > 0.95 * energy.sum()
    peak = plane.isel(energy.argmax(...))
    assert peak.k_par_lower <= 0.2 < peak.k_par_upper


def test_radial_power_is_the_integral_over_the_plane_and_knows_its_error(rng):
    shape, size = (48, 48, 32), (240, 240, 160)

    def power(k, mu):
        return np.exp(-0.5 * (k / 0.2) ** 2)

    spectra = [
        xs.box(skies.gaussian_box(rng, shape, size, power), size=size).ska.pspec(
            "radial", bins=np.arange(0.5, 9) * 2 * np.pi / 160
        )
        for _ in range(60)
    ]
    assert_unbiased(
        Study.of(spectra, 0.2**2 / (2 * np.pi) * power(spectra[0].k.values, 0)), slack=0.015
    )


def test_errors_allow_for_a_beam_that_leaves_few_modes(rng):
    shape, size = (32, 32, 32), (200, 200, 200)
    fields = [
        skies.gaussian_box(rng, shape, size, lambda k, mu: np.exp(-(k**2) * (1 - mu**2) * 100))
        for _ in range(100)
    ]
    spectra = [xs.box(f, size=size).ska.pspec(bins=[0.2, 0.3, 0.4, 0.5]) for f in fields]
    np.testing.assert_allclose(Study.of(spectra, 1).error_over_scatter, 1, atol=0.25)


def test_the_angular_spectrum_of_a_whole_sky_is_healpys(rng):
    maps = [healpy.alm2map(healpy.map2alm(m, lmax=60), 32) for m in rng.standard_normal((2, 12288))]
    ours = xs.cube(np.array(maps), frequency=HERTZ[:2]).ska.pspec("angular", bins=np.arange(2, 62))
    np.testing.assert_allclose(
        ours.power, [healpy.anafast(m, iter=0)[2:61] for m in maps], rtol=1e-8
    )
    np.testing.assert_allclose(ours.mode_count[0], 2 * np.arange(2, 61) + 1)


def test_a_red_angular_spectrum_under_a_galactic_mask(rng):
    ell = np.arange(96)
    truth, multipole = (ell + 5.0) ** -2 * (ell <= 80), healpy.Alm.getlm(95)[0]
    draws = rng.standard_normal((300, 2 * len(multipole))).view(complex) * np.sqrt(
        truth[multipole] / 2
    )
    draws[:, :96] = draws[:, :96].real * np.sqrt(2)
    flag = (np.abs(healpy.pix2ang(32, range(12288), lonlat=True)[1]) < 25) | (
        rng.random(12288) < 0.1
    )
    maps = np.array([healpy.alm2map(alm, 32) for alm in draws])
    ours = xs.cube(maps, frequency=1e9 + np.arange(300), flag=flag).ska.pspec(
        "angular", bins=np.arange(4, 65, 10)
    )
    binned = np.average(
        truth[4:64].reshape(-1, 10), weights=(2 * ell[4:64] + 1).reshape(-1, 10), axis=1
    )
    assert_unbiased(
        Study(ours.power.values, binned * np.ones((300, 1)), ours.error.values), slack=0.01
    )


def test_a_red_angular_spectrum_on_a_flat_patch(rng):
    def power(ell):
        return 1 / (1 + (ell / 60) ** 2)

    side = np.radians(0.2) * 128
    maps = np.array(
        [
            skies.gaussian_box(rng, (128, 128, 1), (side, side, 1), lambda k, mu: power(k))[
                :50, :70, 0
            ]
            for _ in range(400)
        ]
    )
    flag = studies.ragged_mask(rng, (20, 50, 70))[0][0]
    cube = xs.cube(maps, frequency=1e9 + np.arange(400), pixel_size=0.2, flag=flag)
    ours = cube.ska.pspec("angular", bins=np.linspace(60, 780, 7))
    ell = np.linspace(ours.ell_lower.values, ours.ell_upper.values, 50)
    binned = np.average(power(ell), weights=ell, axis=0)
    assert_unbiased(
        Study(ours.power.values, binned * np.ones((400, 1)), ours.error.values), slack=0.015
    )


def test_a_cross_spectrum_has_no_noise_bias_and_the_right_errors(rng):
    flags = rng.random((2, *SHAPE)) < 0.1

    def measure():
        shared, *noise = rng.standard_normal((3, *SHAPE))
        first, second = (
            skies.as_cube(shared + 2 * n, HERTZ, flag=f) for n, f in zip(noise, flags, strict=True)
        )
        return first.ska.pspec(
            bins=5, cross=second.assign(SKY=(1e3 * second.SKY).assign_attrs(units="mK"))
        )

    spectra = [measure() for _ in range(80)]
    assert u.Unit(spectra[0].power.attrs["units"]) == u.K * u.mK * u.Mpc**3
    assert_unbiased(Study.of(spectra, 1e3 * np.mean(np.radians(0.4) ** 2 * DISTANCE**2 * WIDTH)))


@pytest.mark.parametrize("kind", ["spherical", "multipoles", "radial", "angular"])
@pytest.mark.parametrize("form", ["weight", "rms", "spectrum"])
def test_known_noise_is_subtracted(rng, kind, form):
    rms = np.linspace(2, 1, 32)[:, None, None] * (
        rng.uniform(0.7, 1.5, SHAPE[1:]) if form == "weight" else 1
    )
    cube = skies.as_cube(1e-3 * rms * rng.standard_normal(SHAPE), HERTZ, weight=1e6 / rms**2)
    cube = cube.isel(frequency=slice(None, None, -1))
    noise = {
        "weight": "weight",
        "rms": rms[::-1, 0, 0] * u.mK,
        "spectrum": cube.ska.pspec(kind, bins=4),
    }[form]
    spectrum = cube.ska.pspec(kind, bins=4, noise=noise)
    assert spectrum.attrs["noise"] == "subtracted"
    assert (np.abs(spectrum.power / spectrum.error) < 4).all()
    assert (
        abs((spectrum.power / spectrum.error**2).sum() / np.sqrt((spectrum.error**-2).sum())) < 3.5
    )


def test_a_bare_noise_level_is_a_power(rng):
    box = xs.box(rng.standard_normal(SHAPE), size=100)
    xr.testing.assert_allclose(box.ska.pspec(noise=7).power, box.ska.pspec().power - 7)


def test_the_result_says_what_is_still_in_it(rng):
    cube = skies.as_cube(rng.standard_normal(SHAPE), HERTZ, beam_fwhm=1.0)
    raw, cleaned = cube.ska.pspec(), cube.ska.clean().ska.pspec(noise=1 * u.K)
    assert raw.attrs["contents"] == "noise included, beam not removed, foregrounds not cleaned"
    assert (
        cleaned.attrs["contents"] == "noise subtracted, beam not removed, signal loss not corrected"
    )


def test_the_beam_window_is_the_damping_of_white_noise(rng):
    from scipy.ndimage import gaussian_filter

    noise = rng.standard_normal((10, 32, 64, 64))
    smooth = gaussian_filter(noise, (0, 0, 1.3, 1.3), mode="wrap", truncate=6)
    ratios = []
    for before, after in zip(noise, smooth, strict=True):
        spectrum = skies.as_cube(after, HERTZ, beam_fwhm=1.3 * 0.4 * 2.3548).ska.pspec(bins=6)
        ratios.append(
            spectrum.power
            / spectrum.beam_window
            / skies.as_cube(before, HERTZ).ska.pspec(bins=6).power
        )
    np.testing.assert_allclose(np.mean(ratios, axis=0)[1:], 1, atol=0.06)


def test_dropped_channels_act_as_flagged_ones(rng):
    lost = np.isin(np.arange(32), [4, 5, 17])
    cube = skies.as_cube(rng.standard_normal(SHAPE), HERTZ)
    for kind in ("spherical", "radial"):
        dropped = cube.isel(frequency=~lost).ska.pspec(kind, bins=5)
        flagged = cube.assign(FLAG=("frequency", lost)).ska.pspec(kind, bins=5)
        np.testing.assert_allclose(dropped.power, flagged.power, rtol=2e-3)


def test_an_empty_bin_is_nan_with_no_modes(rng):
    spectrum = xs.box(rng.standard_normal(SHAPE), size=100).ska.pspec(
        bins=[0.001, 0.01, 0.5] / u.Mpc
    )
    assert spectrum.power.isnull().values.tolist() == [True, False]
    assert spectrum.mode_count[0] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.ska.pspec(bins=[0.2, 0.1]), "rising edges"),
        (lambda ds: ds.ska.pspec(bins=[50, 60]), "no mode lies within"),
        (lambda ds: ds.ska.pspec(bins=10**9), "count from 1 to"),
        (lambda ds: ds.ska.pspec(taper="nope"), "not a taper"),
        (lambda ds: ds.ska.pspec(noise="weight"), "inverse variance"),
        (lambda ds: ds.ska.pspec(noise=ds.ska.pspec(bins=3)), "other bins"),
        (lambda ds: ds.ska.pspec(cross=ds.isel(x=slice(9))), "another grid"),
        (
            lambda ds: ds.ska.pspec(cross=skies.as_cube(ds.SKY, HERTZ, cosmology="WMAP9")),
            "another cosmology",
        ),
        (lambda ds: ds.isel(x=[0, 1, 5]).ska.pspec(), "unevenly spaced"),
        (lambda ds: ds.assign_coords(frequency=HERTZ + 5e8).ska.pspec(), "above the 21-cm line"),
        (lambda ds: ds.assign(FLAG=True).ska.pspec(), "every voxel is flagged"),
        (
            lambda ds: xs.cube(np.ones((32, 768)), frequency=HERTZ).ska.pspec("cylindrical"),
            "within 50 degrees",
        ),
        (lambda ds: xs.box(ds.SKY, size=9).ska.pspec("angular"), "no angles"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(xs.InputError, match=message):
        call(skies.as_cube(np.ones(SHAPE), HERTZ))


def test_errors_hold_in_bins_that_cleaning_has_emptied():
    smooth = np.linalg.qr(np.vander(np.linspace(-1, 1, 32), 8))[0]
    flag = np.broadcast_to(np.hypot(*(np.indices((20, 20)) - 10)) > 9, (32, 20, 20))
    values = np.random.default_rng(0).normal(size=(40, 32, 20, 20))
    values -= np.einsum("fg,sgyx->sfyx", smooth @ smooth.T, values)
    frequency = np.linspace(970e6, 1020e6, 32)
    cubes = (xs.cube(each, frequency=frequency, pixel_size=0.05, flag=flag) for each in values)
    found = xr.concat([cube.ska.pspec(bins=8) for cube in cubes], "seed")
    ratio = found.power.std("seed") / (found.error**2).mean("seed") ** 0.5
    assert found.power.mean("seed")[0] < 0.3 * found.power.mean("seed")[-1]
    # The bin's own power alone would give errors hundreds of times too small.
    assert ((ratio > 0.7) & (ratio < 2)).all()
