import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import WMAP9, FlatLambdaCDM, LambdaCDM, Planck18

import xska21 as xs
from xska21.core.cosmology import cosmology_of

HERTZ = np.linspace(900e6, 1000e6, 4)
ONES = np.ones((4, 5, 6))


def flat(data=ONES, **options):
    return xs.cube(data, **{"frequency": HERTZ, "pixel_size": 0.5} | options)


def test_quantities_convert_and_data_are_not_copied():
    cube = flat(frequency=HERTZ / 1e6 * u.MHz, pixel_size=30 * u.arcmin, beam_fwhm=60 * u.arcmin)
    xr.testing.assert_allclose(cube, flat(beam_fwhm=1.0))
    assert np.shares_memory(cube.SKY.data, ONES)
    assert flat(ONES * u.mK).SKY.attrs["units"] == "mK"


def test_jansky_per_beam_follows_the_rayleigh_jeans_law():
    cube = flat(units="Jy/beam", beam_fwhm=1.0, weight=np.ones(4))
    kelvin = 1.222e6 / ((HERTZ / 1e9) ** 2 * 3600.0**2)
    np.testing.assert_allclose(cube.SKY[:, 0, 0], kelvin, rtol=1e-3)
    np.testing.assert_allclose(cube.WEIGHT, kelvin**-2, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((4,), ("frequency",)),
        ((4, 1, 1), ("frequency",)),
        ((5, 6), ("y", "x")),
        (ONES.shape, ("frequency", "y", "x")),
    ],
)
def test_weights_and_flags_may_omit_dimensions(shape, dims):
    cube = flat(weight=np.ones(shape, int), flag=np.zeros(shape, int))
    assert (cube.WEIGHT.dims, cube.FLAG.dims, cube.FLAG.dtype) == (dims, dims, bool)


def test_masked_big_endian_and_integer_data_become_native_floats():
    assert flat(np.ma.masked_equal(np.arange(120).reshape(4, 5, 6), 7)).SKY.isnull().sum() == 1
    assert flat(ONES.astype(">f4")).SKY.dtype == np.dtype("=f4")


def test_healpix_carries_the_attributes_of_xdggs():
    attrs = xs.cube(np.ones((4, 192)), frequency=HERTZ).cell_ids.attrs
    assert attrs == {"grid_name": "healpix", "indexing_scheme": "ring", "level": 2}


def test_a_box_has_cell_centres_in_mpc():
    box = xs.box(ONES, size=[0.4, 1, 3] * u.Gpc)
    np.testing.assert_allclose([box.x[0], box.y[-1], box.z[1]], [50, 900, 750])


def test_a_scan_of_one_dish_has_the_dish_dimension():
    scan = xs.scan(
        np.ones((3, 4)), time=[0, 1, 2] * u.min, frequency=HERTZ, ra=[1, 2, 3], dec=[0, 0, 0]
    )
    assert dict(scan.SPECTRUM.sizes) == {"time": 3, "antenna_name": 1, "frequency": 4}
    assert scan.time.values.tolist() == [0, 60, 120]


@pytest.mark.parametrize(
    "cosmology", [Planck18, WMAP9, FlatLambdaCDM(70, 0.3, 2.7, m_nu=[0, 0, 0.1], Ob0=0.05)]
)
def test_the_cosmology_travels_with_the_data(cosmology):
    array = 2 * flat(cosmology=cosmology).SKY.isel(x=slice(3)).transpose()
    assert cosmology_of(array.to_dataset()).is_equivalent(cosmology)


def test_two_cosmologies_cannot_be_joined_unnoticed():
    halves = [flat().isel(frequency=[0, 1]), flat(cosmology="WMAP9").isel(frequency=[2, 3])]
    joined = xr.concat(halves, "frequency", coords="different", compat="equals")
    with pytest.raises(xs.InputError, match="more than one cosmology"):
        joined.ska.pspec()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequency": HERTZ / 1e6}, r"cannot be in Hz.*units\.MHz"),
        ({"frequency": HERTZ / 1e9}, r"cannot be in Hz.*units\.GHz"),
        ({"frequency": HERTZ[:3]}, "3 frequencies were given for 4 channels"),
        ({"frequency": HERTZ[[0, 1, 1, 2]]}, "two channels are both at"),
        ({"frequency": HERTZ * u.m}, "must be numbers in Hz"),
        ({"pixel_size": None}, "either pixel_size"),
        ({"weight": np.ones((6, 5))}, "does not fit"),
        ({"units": "Jy/beam"}, "without the beam"),
        ({"units": "furlong-ish"}, "not known"),
        ({"beam_fwhm": [1, 2]}, "one width, or 4"),
        ({"cosmology": LambdaCDM(70, 0.3, 0.5)}, "spatially flat"),
        ({"cosmology": "Planck99"}, "not one of astropy's"),
        ({"data": np.ones((4, 50))}, "not a whole HEALPix sky"),
        ({"data": ONES + 1j}, "real numbers"),
    ],
)
def test_bad_input_is_refused_with_its_fix(options, message):
    with pytest.raises(xs.InputError, match=message):
        flat(**options)
