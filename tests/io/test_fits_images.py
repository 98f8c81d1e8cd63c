import gzip

import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

import xska21 as xs
from tests.support.files import BEAM, HERTZ, NO_FREQUENCY, header, kelvin, write
from tests.support.scheduling import computing_forbidden
from tests.support.skies import REST

K = kelvin()
C = 299792458.0
JANSKY = 2e26 * 1.380649e-23 * (HERTZ / C) ** 2 * np.pi * np.radians(BEAM) ** 2 / (4 * np.log(2))
RADIO = {
    "CTYPE3": "VRAD",
    "CRVAL3": C * (1 - 1e9 / REST),
    "CDELT3": -C * 1e6 / REST,
    "CUNIT3": "m/s",
}
KILOMETRES = {"CRVAL3": RADIO["CRVAL3"] / 1e3, "CDELT3": RADIO["CDELT3"] / 1e3, "CUNIT3": "KM/S"}
OPTICAL = {"CRVAL3": C * (REST / 1e9 - 1), "CDELT3": -C * REST * 1e6 / 1e18, "CUNIT3": "m/s"}
STOKES = {"CTYPE4": "STOKES", "CRVAL4": 1.0, "CRPIX4": 1.0, "CDELT4": 1.0}
NO_CDELT = {"CDELT1": None, "CDELT2": None, "CD1_1": -0.5, "CD2_2": 0.5}


def moved(old, new):
    cards = header()
    return {
        f"{key}{new}": cards[f"{key}{old}"] for key in ("CTYPE", "CRVAL", "CRPIX", "CDELT", "CUNIT")
    }


VARIANTS = {
    "plain": (K, {}),
    "float32": (K.astype(np.float32), {}),
    "descending": (K[::-1], {"CRVAL3": HERTZ[-1], "CDELT3": -1e6}),
    "MHz": (K, {"CRVAL3": 1000.0, "CDELT3": 1.0, "CUNIT3": "MHz"}),
    "upper case": (
        K,
        {"CRVAL3": 1000.0, "CDELT3": 1.0, "CUNIT3": "MHZ", "CUNIT1": "DEG", "BUNIT": "KELVIN"},
    ),
    "lower case": (
        K,
        {"CRVAL3": 1000.0, "CDELT3": 1.0, "CUNIT3": "mhz", "CTYPE3": "frequency", "BUNIT": "k"},
    ),
    "no units": (K, dict.fromkeys(["CUNIT1", "CUNIT2", "CUNIT3", "BUNIT"])),
    "radio velocity": (K, RADIO | {"RESTFRQ": REST}),
    "velocity in km/s with no rest frequency": (K, RADIO | KILOMETRES),
    "AIPS radio velocity": (K, RADIO | {"CTYPE3": "VELO-LSR", "VELREF": 257, "RESTFREQ": REST}),
    "optical velocity": (K, OPTICAL | {"CTYPE3": "VOPT-F2W", "RESTFRQ": REST}),
    "AIPS optical velocity": (K, OPTICAL | {"CTYPE3": "FELO-HEL", "RESTFREQ": REST}),
    "mK": (K * 1e3, {"BUNIT": "mK"}),
    "MK": (K * 1e3, {"BUNIT": "MK"}),
    "Jy/beam": (
        K * JANSKY[:, None, None],
        {"BUNIT": "JY/BEAM", "BMAJ": 2 * BEAM, "BMIN": BEAM / 2},
    ),
    "Stokes last": (K[None], STOKES),
    "Stokes third": (
        K[:, None],
        moved(3, 4) | {"CTYPE3": "STOKES", "CRVAL3": 1.0, "CDELT3": 1.0, "CUNIT3": None},
    ),
    "CD": (K, NO_CDELT | {"CDELT3": None, "CD3_3": 1e6}),
    "CD for the sky alone": (K, NO_CDELT),
    "declination first": (K.transpose(0, 2, 1), moved(1, 2) | moved(2, 1)),
    "frequency first": (K.transpose(1, 2, 0), moved(3, 1) | moved(1, 2) | moved(2, 3)),
    "RA past 360": (K, {"CRVAL1": -359.5}),
    "UNSEEN": (np.nan_to_num(K, nan=-1.6375e30).astype(np.float32), {}),
    "zeros": (np.nan_to_num(K), {}),
}


def assert_standard(cube, beam=True):
    np.testing.assert_allclose(cube.SKY, K, rtol=1e-6)
    np.testing.assert_allclose(cube.frequency, HERTZ, rtol=1e-9)
    assert (cube.SKY.dims, cube.SKY.attrs["units"]) == (("frequency", "y", "x"), "K")
    assert cube.SKY.dtype.isnative
    ra, dec = WCS(header()).celestial.wcs_pix2world(*np.meshgrid(range(8), range(6)), 0)
    found = cube.ska.sky_positions()
    np.testing.assert_allclose([found.ra, found.dec], [ra % 360, dec], atol=1e-9)
    if beam:
        np.testing.assert_allclose(cube.beam_fwhm, BEAM)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_cube_is_the_same_however_it_was_saved(name, tmp_path):
    data, cards = VARIANTS[name]
    with computing_forbidden():
        cube = xs.open(write(tmp_path / "cube.fits", data, **cards))
    assert_standard(cube)
    plain = xs.open(write(tmp_path / "plain.fits"))
    xr.testing.assert_allclose(
        cube.ska.pspec(bins=2).power, plain.ska.pspec(bins=2).power, rtol=1e-3, atol=0
    )


@pytest.mark.parametrize("form", ["extension", "gzip", "scaled", "tile-compressed"])
def test_other_containers(form, tmp_path):
    path = tmp_path / ("cube.FITS.gz" if form == "gzip" else "cube.fits")
    if form == "gzip":
        path.write_bytes(gzip.compress(write(tmp_path / "plain.fits").read_bytes()))
    elif form == "scaled":
        image = fits.PrimaryHDU(
            np.nan_to_num((K - 5) * 1000, nan=-32768).round().astype(np.int16), header()
        )
        image.header.update(BSCALE=1e-3, BZERO=5.0, BLANK=-32768)
        image.writeto(path)
    else:
        packed = fits.CompImageHDU(K, header(), compression_type="GZIP_1", quantize_level=0)
        image = fits.ImageHDU(K, header()) if form == "extension" else packed
        fits.HDUList([fits.PrimaryHDU(), image]).writeto(path)
    assert_standard(xs.open(path, chunks={"y": 4, "x": 3}))


def test_a_beam_for_each_channel_converts_each(tmp_path):
    widths = BEAM * np.linspace(1.2, 0.8, 12)
    columns = [
        fits.Column(name, "D", "arcsec", array=3600 * widths[::-1]) for name in ("BMAJ", "BMIN")
    ]
    data = K * (JANSKY * (widths / BEAM) ** 2)[:, None, None]
    cards = header(BUNIT="Jy/beam", BMAJ=None, BMIN=None, CRVAL3=HERTZ[-1], CDELT3=-1e6)
    beams = fits.BinTableHDU.from_columns(columns, name="BEAMS")
    fits.HDUList([fits.PrimaryHDU(data[::-1], cards), beams]).writeto(tmp_path / "cube.fits")
    cube = xs.open(tmp_path / "cube.fits")
    assert_standard(cube, beam=False)
    np.testing.assert_allclose(cube.beam_fwhm, widths)


def test_several_stokes_become_a_dimension(tmp_path):
    cube = xs.open(write(tmp_path / "cube.fits", np.stack([K, 2 * K]), **STOKES))
    assert cube.polarization.values.tolist() == ["I", "Q"]
    assert_standard(cube.sel(polarization="I"))


def test_one_image_for_each_channel(tmp_path):
    for number in range(12):
        write(tmp_path / f"map{11 - number}.fits", K[number][None], CRVAL3=HERTZ[number])
    assert_standard(xs.open(tmp_path / "map*.fits"))


@pytest.fixture(scope="module")
def on_demand(tmp_path_factory):
    data = np.nan_to_num(K)
    data[3, 0, 0] = 0
    path = write(
        tmp_path_factory.mktemp("engine") / "cube.fits", data[::-1], CRVAL3=HERTZ[-1], CDELT3=-1e6
    )
    return xr.open_dataset(path, engine="xska21", cache=False)


@given(st.tuples(*(st.slices(n) | st.integers(-n, n - 1) for n in K.shape)))
def test_the_engine_reads_any_part_and_keeps_a_lone_zero(on_demand, key):
    wanted = K.copy()
    wanted[3, 0, 0] = 0
    key = tuple(
        slice(0, 0) if isinstance(k, slice) and not range(n)[k] else k
        for k, n in zip(key, K.shape, strict=True)
    )
    np.testing.assert_array_equal(on_demand.SKY[key], wanted[key])


def test_the_engine_takes_the_options_of_open_and_is_guessed(tmp_path):
    path = write(tmp_path / "cube.fits", **NO_FREQUENCY)
    assert_standard(xr.open_dataset(path, frequency=HERTZ, chunks={}))


@pytest.mark.parametrize("form", ["quantity", "list", "text", "npy", "colon"])
def test_frequencies_for_a_header_with_none(form, tmp_path):
    megahertz = HERTZ[::-1] / 1e6
    np.save(tmp_path / "nu.npy", megahertz)
    (tmp_path / "my nu.txt").write_text(
        "\ufeff# MHz\r\n" + "\r\n\r\n".join(map(str, megahertz)), "utf-8"
    )
    option = {
        "quantity": megahertz * u.MHz,
        "list": ", ".join(map(str, megahertz)) + "mhz",
        "text": f"{tmp_path / 'my nu.txt'} MHz",
        "npy": f"{tmp_path / 'nu.npy'} MHZ",
        "colon": f"{tmp_path / 'nu.npy'}:MHz",
    }[form]
    assert_standard(
        xs.open(write(tmp_path / "cube.fits", K[::-1], **NO_FREQUENCY), frequency=option)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frequency\n1000\n", "not a table"),
        ("1000,5\n1001,5\n", "needs 1 column"),
        ("1000\nnan", "NaN"),
    ],
)
def test_an_unclear_file_of_frequencies_is_refused(text, message, tmp_path):
    (tmp_path / "nu.csv").write_text(text)
    with pytest.raises(xs.InputError, match=message):
        xs.open(write(tmp_path / "cube.fits"), frequency=f"{tmp_path / 'nu.csv'} MHz")


def test_a_unit_for_a_header_that_omits_it(tmp_path):
    path = write(tmp_path / "cube.fits", CRVAL3=1000.0, CDELT3=1.0, CUNIT3=None)
    with pytest.raises(xs.InputError, match=r"cannot be in Hz.*MHz"):
        xs.open(path)
    assert_standard(xs.open(path, frequency="MHz"))


def test_the_meerklass_layout(public_data, tmp_path):
    cards = fits.getheader(public_data / "sky/meerklass_header_allnan.fits")
    data = np.random.default_rng(0).random((133, 73, 252))
    fits.writeto(tmp_path / "map.fits", data, cards)
    fits.writeto(tmp_path / "hits.fits", 2 * data, cards)
    frequency = f"{public_data / 'sky/meerklass_nu.npy'} MHz"
    cube = xs.open(tmp_path / "map.fits", frequency=frequency, weight=tmp_path / "hits.fits")
    np.testing.assert_array_equal(cube.SKY.transpose("x", "y", "frequency"), data)
    np.testing.assert_array_equal(cube.WEIGHT, 2 * cube.SKY)
    found = cube.ska.sky_positions().transpose("x", "y")
    ra, dec = WCS(cards, naxis=2).wcs_pix2world(*np.indices((133, 73)), 0)
    np.testing.assert_allclose([found.ra, found.dec], [ra % 360, dec], atol=1e-9)
    galaxies = fits.getdata(public_data / "sky/gama_g23.fits", 1)[::50]
    east = (found.ra.values[..., None] - galaxies["RA"]) * np.cos(np.radians(galaxies["DEC"]))
    assert (
        np.hypot(east, found.dec.values[..., None] - galaxies["DEC"]).min(axis=(0, 1)).max() < 0.25
    )


def test_a_layout_that_lengths_cannot_tell_needs_the_axis(tmp_path):
    data = kelvin((12, 6, 12))
    path = write(tmp_path / "cube.fits", data, **NO_FREQUENCY)
    with pytest.raises(xs.InputError, match="frequency_axis=1 or 3"):
        xs.open(path, frequency=HERTZ)
    np.testing.assert_array_equal(xs.open(path, frequency=HERTZ, frequency_axis=3).SKY, data)
    np.testing.assert_array_equal(xs.open(path, frequency=HERTZ, frequency_axis=1).SKY, data.T)


@pytest.mark.parametrize("form", ["descending", "bare", "map", "bare map", "1/mK2", "zarr"])
def test_weights_from_a_file(form, tmp_path):
    weight, path = np.nan_to_num(K), tmp_path / "weight.fits"
    if form == "descending":
        write(path, weight[::-1], CRVAL3=HERTZ[-1], CDELT3=-1e6, BUNIT="hits")
    elif form == "1/mK2":
        write(path, weight * 1e-6, BUNIT="mK-2")
    elif form == "map":
        write(path, (weight := weight[0]), BUNIT=None, **NO_FREQUENCY)
    elif form == "zarr":
        xs.open(write(path)).SKY.fillna(0).drop_attrs().rename("hits").to_zarr(
            path := tmp_path / "w.zarr", consolidated=False
        )
    else:
        fits.writeto(path, weight := weight if form == "bare" else weight[0])
    cube = xs.open(write(tmp_path / "cube.fits"), weight=path)
    np.testing.assert_allclose(cube.WEIGHT, weight)
    assert u.Unit(cube.WEIGHT.attrs["units"]) == (u.K**-2 if form == "1/mK2" else u.one)


@pytest.mark.parametrize(
    ("cards", "options", "message"),
    [
        (NO_FREQUENCY, {}, "no frequency axis.*give frequency="),
        (NO_FREQUENCY, {"frequency": HERTZ[:5]}, "5 frequencies were given.*12 or 8 channels"),
        (NO_FREQUENCY, {"frequency": "nowhere.txt MHz"}, "no file nowhere.txt"),
        ({"BUNIT": "Jy/beam", "BMAJ": None}, {}, "without the beam; give beam_fwhm="),
        ({"BUNIT": "m/s"}, {}, "not a sky brightness"),
        ({"CTYPE1": None, "CTYPE2": None}, {}, "no sky coordinates"),
        ({"CTYPE2": "DEC--TAN"}, {}, "coordinates are not valid"),
        ({}, {"variable": "MODEL"}, "no extension 'MODEL'"),
    ],
)
def test_a_bad_header_gets_one_line(cards, options, message, tmp_path):
    with pytest.raises(xs.InputError, match=message) as error:
        xs.open(write(tmp_path / "cube.fits", **cards), **options)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("cards", [{"CRVAL3": 990e6}, {"CRPIX1": 3.0}, {"CRVAL2": 10.0}])
def test_weights_on_another_grid_are_refused(cards, tmp_path):
    with pytest.raises(xs.InputError, match=r"weight= .*other"):
        xs.open(write(tmp_path / "cube.fits"), weight=write(tmp_path / "weight.fits", **cards))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
def test_a_truncated_file_is_named_as_such(kept, compressed, tmp_path):
    whole = write(tmp_path / "whole.fits").read_bytes()
    whole = gzip.compress(whole) if compressed else whole
    path = tmp_path / ("cut.fits.gz" if compressed else "cut.fits")
    path.write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(xs.InputError, match="truncated"):
        xs.open(path)
