import shutil
from types import SimpleNamespace

import dask.array as da
import healpy
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS

import xska21 as xs
from tests.support.files import HERTZ, header, kelvin, write
from xska21.core import chunks

K = kelvin()


@pytest.fixture
def cube():
    return xs.cube(K, frequency=HERTZ, wcs=WCS(header()), beam_fwhm=1.0, cosmology="WMAP9")


@pytest.mark.parametrize("name", ["x.zarr", "x.nc", "x.fits", "x.fits.gz"])
def test_odd_cubes_come_back_whole(cube, name, tmp_path):
    labels = xr.DataArray(np.array(["XX", "YY"], object), dims="polarization", name="polarization")
    odd = xr.concat([cube, cube], labels).isel(frequency=[7, 0, 1, 5]).transpose("x", ...)
    odd = odd.assign(FLAG=odd.SKY > 5).assign_attrs(note="Ω 'quoted' <b>\nsecond line")
    again = xs.open(odd.chunk(x=(1, 5, 2)).ska.save(tmp_path / name))
    xr.testing.assert_identical(again.transpose(*odd.SKY.dims), odd)
    xr.testing.assert_identical(xs.open(again.ska.save(tmp_path / f"again-{name}")), again)


def test_a_saved_file_whose_header_was_edited_is_not_misread(cube, tmp_path):
    path = cube.ska.save(tmp_path / "x.fits")
    fits.setval(path, "OBSERVER", value="someone")
    xr.testing.assert_identical(xs.open(path), cube)
    fits.setval(path, "BUNIT", value="mK")
    with pytest.raises(xs.InputError, match="give variable='PRIMARY'"):
        xs.open(path)
    np.testing.assert_allclose(xs.open(path, variable="PRIMARY").SKY, K / 1e3)


def test_other_programs_read_a_saved_flat_cube(cube, tmp_path):
    with fits.open(cube.isel(x=slice(6, 1, -2)).ska.save(tmp_path / "x.fits")) as hdus:
        found = WCS(hdus[0].header).wcs_pix2world(1, 2, 3, 0)
        np.testing.assert_allclose(found, WCS(header()).wcs_pix2world(4, 2, 3, 0))
        np.testing.assert_array_equal(hdus[0].data, K[:, :, 6:1:-2])


@pytest.mark.parametrize("cells", [slice(None), slice(100, 40, -1)])
def test_healpy_reads_a_saved_healpix_cube(cells, tmp_path):
    sky = kelvin((12, 192))
    path = xs.cube(sky, frequency=HERTZ).isel(cell=cells).ska.save(tmp_path / "x.fits")
    np.testing.assert_array_equal(healpy.read_map(path, field=3)[cells], sky[3, cells])


@pytest.mark.parametrize("extension", ["zarr", "nc"])
def test_a_store_from_another_program_is_standardised(extension, tmp_path):
    sky, weight = np.nan_to_num(K)[::-1].T * 1e3, np.nan_to_num(K)[::-1].T
    coords = {
        "freq": ("freq", HERTZ[::-1] / 1e6, {"units": "MHZ"}),
        "x": np.arange(8.0),
        "y": np.arange(6.0),
    }
    dims = ("x", "y", "freq")
    theirs = xr.Dataset(
        {
            "T": (dims, sky, {"units": "mk"}),
            "WEIGHT": (dims, weight, {"units": "mK-2"}),
            "FLAG": ("freq", np.arange(12) == 0),
        },
        coords,
    )
    path = tmp_path / f"x.{extension}"
    theirs.to_zarr(path, consolidated=False) if extension == "zarr" else theirs.to_netcdf(
        path, engine="h5netcdf"
    )
    cube = xs.open(path)
    np.testing.assert_allclose(cube.SKY, K)
    np.testing.assert_allclose(cube.WEIGHT, 1e6 * np.nan_to_num(K))
    assert cube.frequency[cube.FLAG.values].item() == HERTZ[-1]


def test_a_tree_is_saved_for_xarray(cube, tmp_path):
    path = xr.DataTree.from_dict({"a": cube}).ska.save(tmp_path / "x.nc")
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        xr.testing.assert_equal(tree["a"].SKY, cube.SKY)


@pytest.mark.parametrize("name", ["x.zarr", "x.nc", "x.fits"])
def test_nothing_is_replaced_unasked_or_by_a_failure(cube, name, tmp_path):
    path = cube.ska.save(tmp_path / name)
    with pytest.raises(xs.InputError, match="exists"):
        (2 * cube).ska.save(path)
    failing = da.from_array(K, (12, 2, 8)).map_blocks(lambda block: 1 // 0, meta=K)
    with pytest.raises(ZeroDivisionError):
        cube.assign(SKY=cube.SKY.copy(data=failing)).ska.save(path, overwrite=True)
    assert [item.name for item in tmp_path.iterdir()] == [name]
    stored = xs.open(path)
    stored.assign(SKY=2 * stored.SKY).ska.save(path, overwrite=True)
    np.testing.assert_array_equal(xs.open(path).SKY, 2 * K)


def test_a_folder_that_is_no_store_is_never_replaced(cube, tmp_path):
    (tmp_path / "x.zarr").mkdir()
    (tmp_path / "x.zarr/thesis.tex").write_text("mine")
    with pytest.raises(xs.InputError, match="not a zarr store"):
        cube.ska.save(tmp_path / "x.zarr", overwrite=True)
    assert (tmp_path / "x.zarr/thesis.tex").read_text() == "mine"


def test_files_carry_a_version_and_a_newer_one_is_refused(cube, tmp_path):
    with xr.open_dataset(cube.ska.save(tmp_path / "x.nc")) as stored:
        assert stored.attrs["xska21_format"] == 1
    cube.assign_attrs(xska21_format=2).to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    with pytest.raises(xs.InputError, match="upgrade xska21"):
        xs.open(tmp_path / "new.nc")


def test_broken_stores_and_unknown_names(cube, tmp_path):
    path = cube.ska.save(tmp_path / "x.nc")
    path.write_bytes(path.read_bytes()[:4000])
    (tmp_path / "empty.zarr").mkdir()
    for name in ("x.nc", "empty.zarr"):
        with pytest.raises(xs.InputError, match="truncated"):
            xs.open(tmp_path / name)
    with pytest.raises(xs.InputError, match="no known extension"):
        cube.ska.save(tmp_path / "x.txt")
    with pytest.raises(xs.InputError, match="there is no file"):
        xs.open(tmp_path / "absent*.fits")


def test_a_store_with_a_cut_chunk_is_named_when_it_is_read(cube, tmp_path):
    path = cube.chunk(y=2).ska.save(tmp_path / "x.zarr")
    (path / "SKY/c/0/1/0").write_bytes(b"cut")
    with pytest.raises(xs.InputError, match="truncated"):
        xs.open(path).compute()


def test_cubes_open_as_whole_spectra_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 12 * 8 * 16)
    assert xs.open(write(tmp_path / "x.fits")).SKY.chunks == ((12,), (2, 2, 2), (8,))


@pytest.mark.parametrize(
    ("stored", "wanted"), [((2, 2), (2, 4)), ((6, 4), (6, 4)), ((6, 7), (1, 7)), ((1, 8), (1, 8))]
)
def test_chunks_follow_those_of_a_store(cube, stored, wanted, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 12 * 8 * 8)
    path = cube.chunk(frequency=5, y=stored[0], x=stored[1]).ska.save(tmp_path / "x.zarr")
    assert xs.open(path).SKY.data.chunksize == (12, *wanted)


def test_a_store_of_whole_maps_is_restriped_through_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 12 * 8 * 16)
    cube = xs.cube(kelvin((12, 192)), frequency=HERTZ)
    path = cube.chunk(frequency=1).ska.save(tmp_path / "maps.zarr")
    with pytest.warns(xs.InputWarning, match="reads it 12 times"):
        xs.open(path)
    striped = xs.restripe(xs.open(path, chunks=None), tmp_path / "spectra.zarr")
    assert striped.SKY.chunks == ((12,), (16,) * 12)
    xr.testing.assert_identical(striped, cube)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(xs.InputError, match="restriping needs"):
        xs.restripe(cube, tmp_path / "more.zarr")
