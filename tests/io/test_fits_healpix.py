import healpy
import numpy as np
import pytest
from astropy.io import fits

import xska21 as xs
from tests.support.files import HERTZ, kelvin

K = kelvin((12, 3072))
UNSEEN = np.nan_to_num(K, nan=healpy.UNSEEN)


def assert_standard(cube):
    whole = np.full(K.shape, np.nan)
    whole[:, cube.cell_ids] = cube.SKY
    np.testing.assert_allclose(whole, K, rtol=1e-6)
    np.testing.assert_allclose(cube.frequency, HERTZ)
    assert (np.diff(cube.cell_ids) > 0).all()


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("name", ["sky.fits", "sky.fits.gz"])
def test_one_table_with_a_column_for_each_channel(nest, partial, name, tmp_path):
    maps = healpy.reorder(UNSEEN, r2n=True) if nest else UNSEEN
    scaled = np.where(maps > 0, maps * 1e3, maps)[::-1]
    healpy.write_map(
        tmp_path / name, scaled, nest, np.float32, partial=partial, column_units="MK", coord="G"
    )
    cube = xs.open(tmp_path / name, frequency=HERTZ[::-1], chunks={"cell": 1000})
    assert_standard(cube)
    assert set(cube.ska.sky_positions()) == {"glon", "glat"}


@pytest.mark.parametrize("form", ["image", "turned image", "a spectrum in each row"])
def test_other_single_files(form, tmp_path):
    if form == "a spectrum in each row":
        table = fits.BinTableHDU.from_columns([fits.Column("T", "12D", array=K.T)])
        table.header.update(NSIDE=16, ORDERING="RING")
        table.writeto(tmp_path / "sky.fits")
    else:
        fits.writeto(tmp_path / "sky.fits", np.nan_to_num(K if form == "image" else K.T))
    assert_standard(xs.open(tmp_path / "sky.fits", frequency=HERTZ, chunks={"cell": 1000}))


@pytest.fixture
def channel_files(tmp_path):
    """Names in which 995 sorts after 1000, polarised columns, and both orderings."""
    for number, hertz in enumerate(HERTZ):
        sky = healpy.reorder(UNSEEN[number], r2n=True) if number % 2 else UNSEEN[number]
        extra = [("FREQ", f"{hertz / 1e9} GHz")]
        path = tmp_path / f"v2_{hertz / 1e6 - 5:.1f}_{hertz / 1e6:.0f}MHz.fits"
        healpy.write_map(path, [sky, 0 * sky, 0 * sky], number % 2 == 1, float, extra_header=extra)
        healpy.write_map(tmp_path / f"hits{number}.fits", np.full(3072, number), dtype=np.int32)
    return tmp_path


@pytest.mark.parametrize("frequency", [None, "{MHz}MHz", "v2_*_{mhz}MHz.fits", HERTZ])
def test_a_file_for_each_channel(channel_files, frequency):
    cube = xs.open(
        channel_files / "v2*.fits", frequency=frequency, weight=channel_files / "hits*.fits"
    )
    assert_standard(cube)
    assert cube.WEIGHT[:, 0].values.tolist() == list(range(12))


def test_a_list_keeps_its_order(channel_files):
    paths = sorted(channel_files.glob("v2*.fits"))
    assert_standard(xs.open(paths, frequency=[float(p.name[-12:-8]) * 1e6 for p in paths]))


def test_an_unclear_pattern_or_a_stray_resolution_is_refused(channel_files):
    with pytest.raises(xs.InputError, match="finds 3 frequencies"):
        xs.open(channel_files / "v2*.fits", frequency="{MHz}")
    healpy.write_map(channel_files / "v2_x.fits", np.ones(768), extra_header=[("FREQ", 9e8)])
    with pytest.raises(xs.InputError, match="another sky grid"):
        xs.open(channel_files / "v2*.fits")


@pytest.mark.parametrize("name", ["sky.fits", "sky.fits.gz"])
def test_a_truncated_table(name, tmp_path):
    healpy.write_map(tmp_path / name, UNSEEN)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50_000])
    with pytest.raises(xs.InputError, match="truncated"):
        xs.open(tmp_path / name, frequency=HERTZ)


def test_the_global_sky_model(public_data):
    cube = xs.open(public_data / "sky/gsm_nside32/*.fits", frequency="gsm_{MHz}.fits")
    np.testing.assert_array_equal(cube.frequency, np.arange(980, 1281, 5) * 1e6)
    np.testing.assert_array_equal(
        cube.SKY[1], healpy.read_map(public_data / "sky/gsm_nside32/gsm_985.0.fits")
    )
    with pytest.raises(xs.InputError, match="states no frequencies"):
        xs.open(public_data / "sky/gsm_nside32/*.fits")
    single = xs.open(public_data / "sky/gsm16_1ghz_nside64.fits")
    assert (single.frequency.item(), single.sizes["cell"]) == (1e9, 49152)
