import socket
import sys
import tarfile
import warnings

import h5py
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.arrays import hexagon, observation
from tests.support.scheduling import computing_forbidden
from xska21.core.celestial import offline
from xska21.core.msv4 import dataset_of
from xska21.core.visibilities import PAIR, POSITION, phase_centre, uvw_sign
from xska21.io.radio.extra import pyuvdata

radio = pytest.mark.radio
HERA, VLA = "zen.2458098.45361.HH_downselected.uvh5", "day2_TDEM0003_10s_norx_1src_1spw.ms"
CODES = {1: "I", -1: "RR", -2: "LL", -3: "RL", -4: "LR", -5: "XX", -6: "YY", -7: "XY", -8: "YX"}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))


@pytest.fixture
def folder(public_data):
    return public_data / "visibilities"


@pytest.fixture
def vla(folder, tmp_path):
    with tarfile.open(folder / f"{VLA}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / VLA


@pytest.fixture
def ds(rng):
    ds = observation(hexagon(), [(0.1, 0.05, 2.0)], noise=0.125)
    return ds.assign(FLAG=ds.FLAG.copy(data=rng.random(ds.FLAG.shape) < 0.1))


def read(path, kind="UVData"):
    with pyuvdata() as module:
        return (
            module.UVFlag(str(path))
            if kind == "UVFlag"
            else getattr(module, kind).from_file(str(path))
        )


def changed(ds, path, change):
    """``ds`` as pyuvdata holds it after ``change``, which also writes to ``path``."""
    data = read(ds.ska.save(path.with_name("first.uvh5"), overwrite=True))
    with offline():
        data = change(data) or data
        getattr(data, f"write_{path.suffix[1:]}")(str(path))
    return data


def assert_holds(ds, data):
    """Every row of pyuvdata's is in its place, and every other place is flagged."""
    ds = ds.compute()
    names = dict(zip(data.telescope.antenna_numbers, data.telescope.antenna_names, strict=True))
    ids = {pair: i for i, pair in enumerate(zip(*(ds[k].values for k in PAIR), strict=True))}
    pairs = zip(data.ant_1_array, data.ant_2_array, strict=True)
    places = {
        "time": xr.Variable("row", (data.time_array - 2440587.5) * 86400),
        "baseline_id": xr.Variable("row", [ids[names[a], names[b]] for a, b in pairs]),
        "frequency": data.freq_array,
    }
    rows = ds.sel(places, method="nearest", tolerance=1e-3)
    rows = rows.sel(polarization=[CODES[code] for code in data.polarization_array])
    np.testing.assert_allclose(rows.VISIBILITY, data.data_array, rtol=1e-6)
    np.testing.assert_array_equal(rows.FLAG, data.flag_array)
    np.testing.assert_array_equal(rows.WEIGHT, data.nsample_array)
    np.testing.assert_allclose(rows.UVW, data.uvw_array, atol=1e-4)
    assert (~ds.FLAG).sum() == (~data.flag_array).sum()


@radio
@pytest.mark.parametrize(
    "name",
    [
        HERA,
        "zen.2458101.46106.xx.HH.OCR_53x_54x_only.uvh5",
        "zen.2458116.30448.HH.uvh5",
        "test_redundant_array.uvfits",
    ],
)
def test_real_files_have_pyuvdata_s_values_and_keep_them(name, folder, tmp_path):
    with computing_forbidden():
        ds = xs.open(folder / name)
    data = read(folder / name)
    assert_holds(ds, data)
    local = ds.swap_dims(antenna_name="antenna_number").reset_coords()[list(POSITION)]
    known = dict(zip(data.telescope.antenna_numbers, data.telescope.get_enu_antpos(), strict=True))
    wanted = [known[number] for number in local.antenna_number.values]
    np.testing.assert_allclose(local.to_dataarray().T, wanted, atol=1e-6)
    assert_holds(ds, read(ds.ska.save(tmp_path / "again.uvh5")))


@radio
def test_a_measurement_set_has_pyuvdata_s_values_and_no_padding(vla, folder):
    pytest.importorskip("casacore")
    ds = xs.open(folder / f"{VLA}.tar.gz")
    assert ds.sizes["baseline_id"] == 153
    data = read(vla)
    # pyuvdata names the VLA's antennas by their stations.
    data.telescope.antenna_names = [str(number + 1) for number in data.telescope.antenna_numbers]
    assert_holds(ds, data)
    part = {"time": slice(3, 9, 2), "baseline_id": 7, "frequency": slice(5, 20)}
    xr.testing.assert_equal(xs.open(vla, chunks=None).isel(part), ds.isel(part))
    with pytest.raises(xs.InputError, match="no column MODEL"):
        xs.open(vla, variable="MODEL")


@radio
def test_a_tree_from_xarray_ms_works_as_it_is(vla, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        tree = xr.open_datatree(vla, engine="xarray-ms:msv2", chunks={})
    ours, (node,) = xs.open(vla), tree.children.values()
    assert uvw_sign(dataset_of(node).compute()) == -1
    assert phase_centre(dataset_of(node)) == phase_centre(ours)
    mean = tree.ska.stokes("I").ska.average("time")[node.name]
    assert "antenna_xds" in mean.children
    wanted = ours.ska.stokes("I").ska.average("time").VISIBILITY.sum().conj()
    np.testing.assert_allclose(mean.VISIBILITY.sum(), wanted, rtol=1e-4)
    assert_holds(ours, read(tree.ska.save(tmp_path / "tree.uvh5")))


@radio
@pytest.mark.parametrize("extension", ["calfits", "calh5"])
@pytest.mark.parametrize(
    "name", ["2458098.45361.HH.omni_downselected", "2458116.30448.HH.flagged_abs"]
)
def test_real_gains_have_pyuvdata_s_values_and_keep_them(name, extension, folder, tmp_path):
    table = xs.open(path := folder / f"zen.{name}.calfits")
    for held in read(path, "UVCal"), read(table.ska.save(tmp_path / f"g.{extension}"), "UVCal"):
        np.testing.assert_array_equal(table.gain, held.gain_array.transpose(2, 0, 1, 3))
        np.testing.assert_array_equal(table.FLAG, held.flag_array.transpose(2, 0, 1, 3))
        np.testing.assert_array_equal(table.antenna_number, held.ant_array)
        np.testing.assert_allclose(table.frequency, held.freq_array, rtol=1e-12)
        np.testing.assert_allclose(table.time, (held.time_array - 2440587.5) * 86400, 0, 1e-2)


@radio
def test_gains_that_multiply_are_inverted_and_files_of_gains_join(folder, tmp_path):
    table = xs.open(path := folder / "zen.2458098.45361.HH.omni_downselected.calfits")
    held = read(path, "UVCal")
    held.gain_convention = "multiply"
    with offline():
        for number, times in enumerate([held.time_array[5:], held.time_array[:5]]):
            held.select(times=times, inplace=False).write_calfits(tmp_path / f"{number}.fits")
    np.testing.assert_allclose(xs.open(tmp_path / "*.fits").gain, 1 / table.gain)


@radio
def test_a_waterfall_of_metrics_is_a_scan(folder):
    scan = xs.open(path := folder / "1061313128_99bl_1pol_half_time_SSINS.h5")
    held = read(path, "UVFlag")
    np.testing.assert_array_equal(scan.SPECTRUM[:, 0], held.metric_array)
    np.testing.assert_array_equal(scan.WEIGHT[:, 0], held.weights_array)
    assert scan.ska.occupancy()


@radio
def test_flags_of_baselines_lie_on_the_grid(ds, tmp_path):
    with pyuvdata() as module:
        held = module.UVFlag(read(ds.ska.save(tmp_path / "a.uvh5")), mode="flag", copy_flags=True)
        held.write(str(tmp_path / "flags.h5"))
    np.testing.assert_array_equal(xs.open(tmp_path / "flags.h5").FLAG, ds.FLAG)


@radio
@pytest.mark.parametrize("extension", ["uvh5", "uvfits"])
def test_what_is_written_comes_back(extension, ds, tmp_path):
    ds["UVW"] = ds.UVW.where((ds.baseline_id != 4) | (ds.time > ds.time[2]))
    ds["FLAG"] = (ds.FLAG | ds.UVW[..., 0].isnull()).astype(np.uint8)
    path = (
        ds.chunk(time=3, baseline_id=8, frequency=5)
        .transpose()
        .ska.save(tmp_path / f"a.{extension}")
    )
    assert_holds(ds.assign(FLAG=ds.FLAG > 0), read(path))
    back = xs.open(path)
    assert_holds(back, read(path))
    assert back.WEIGHT.units == "Jy-2"
    assert phase_centre(back) == pytest.approx(phase_centre(ds))
    np.testing.assert_allclose(back.antenna_east, ds.antenna_east, atol=1e-6)
    for store in "zarr", "nc":
        xr.testing.assert_identical(kept := xs.open(back.ska.save(tmp_path / f"b.{store}")), back)
        assert_holds(back, read(kept.ska.save(tmp_path / f"{store}.uvh5")))


@radio
def test_a_drift_scan_is_phased_for_uvfits(folder, tmp_path):
    ds = xs.open(folder / HERA)
    data = read(ds.ska.save(tmp_path / "a.uvfits"))
    with offline():
        data.unproject_phase()
    np.testing.assert_allclose(
        data.data_array, read(folder / HERA).data_array, atol=1e-4 * abs(data.data_array).max()
    )


@radio
def test_opposite_baselines_are_turned_round(ds, tmp_path):
    path = ds.ska.save(tmp_path / "a.uvh5")
    with h5py.File(path, "r+") as file:
        file["Header/uvw_array"][:] *= -1
        file["Data/visdata"][:] = file["Data/visdata"][:].conj()
    np.testing.assert_array_equal(xs.open(path).VISIBILITY, ds.VISIBILITY)
    np.testing.assert_array_equal(xs.open(path).UVW, ds.UVW)


@radio
def test_rows_may_be_shuffled_missing_or_reversed(ds, tmp_path, rng):
    def spoil(data):
        data.select(blt_inds=np.flatnonzero(rng.random(data.Nblts) < 0.8))
        data.conjugate_bls(np.flatnonzero(rng.random(data.Nblts) < 0.3))
        data.reorder_blts(rng.permutation(data.Nblts))

    data = changed(ds, tmp_path / "a.uvh5", spoil)
    assert_holds(xs.open(tmp_path / "a.uvh5", chunks={"time": 3, "frequency": 7}), data)


@radio
def test_baseline_dependent_averaging_gives_a_tree(ds, tmp_path):
    def average(data):
        short = [(0, 1), (1, 3)]
        rest = data.select(bls=sorted(set(data.get_antpairs()) - set(short)), inplace=False)
        data.select(bls=short)
        data.downsample_in_time(n_times_to_avg=4)
        return data + rest

    data = changed(ds, tmp_path / "a.uvh5", average)
    fine, coarse = (node.to_dataset() for node in xs.open(tmp_path / "a.uvh5").children.values())
    assert (fine.VISIBILITY.shape[:2], coarse.VISIBILITY.shape[:2]) == ((8, 19), (2, 2))
    assert_holds(coarse, data.select(bls=[(0, 1), (1, 3)], inplace=False))


@radio
@pytest.mark.parametrize("extension", ["uvh5", "uvfits"])
@pytest.mark.parametrize("shift", [0, -1e6])
def test_windows_are_one_axis_where_they_can_be(shift, extension, ds, tmp_path):
    def split(data):
        data.Nspws, data.spw_array = 2, np.arange(2)
        data.flex_spw_id_array = np.arange(16) // 8
        data.freq_array[8:] += shift

    changed(ds, path := tmp_path / f"a.{extension}", split)
    data = read(path)
    if not shift:
        return assert_holds(xs.open(path), data)
    assert list(xs.open(path).children) == ["window_0", "window_1"]
    return assert_holds(xs.open(path, variable="window_1"), data.select(spws=[1], inplace=False))


@radio
def test_a_measurement_set_that_pyuvdata_wrote_has_its_windows_side_by_side(ds, tmp_path):
    pytest.importorskip("casacore")

    def split(data):
        data.Nspws, data.spw_array, data.flex_spw_id_array = 2, np.arange(2), np.arange(16) // 8

    data = changed(ds, tmp_path / "a.ms", split)
    assert_holds(xs.open(tmp_path / "a.ms", chunks={"frequency": 5}), data)


@radio
def test_subarrays_that_share_no_times_are_not_padded(ds, tmp_path):
    sparse = ds.assign(UVW=ds.UVW.where(ds.baseline_id % 8 == xr.Variable("time", np.arange(8))))
    tree = xs.open(sparse.ska.save(tmp_path / "a.uvh5"))
    assert sum(node.VISIBILITY.size for node in tree.leaves) == 21 * 16 * 4


@radio
def test_a_correlator_s_integers_and_integer_flags(ds, tmp_path):
    path = ds.ska.save(tmp_path / "a.uvh5")
    with h5py.File(path, "r+") as file:
        flags, values = file["Data"].pop("flags")[:], file["Data"].pop("visdata")[:] * 2**28
        file["Data/flags"] = flags * np.uint8(2)
        file["Data/visdata"] = values.view(float).astype("i4").view([("r", "i4"), ("i", "i4")])
    np.testing.assert_allclose(xs.open(path).VISIBILITY / 2**28, ds.VISIBILITY, atol=2**-27)
    np.testing.assert_array_equal(xs.open(path).FLAG, ds.FLAG)


@radio
def test_autocorrelations_alone_and_all_flagged(tmp_path):
    ds = observation(hexagon(), autos=True).sel(polarization="XX")
    ds = ds.isel(baseline_id=ds[PAIR[0]] == ds[PAIR[1]]).assign(FLAG=True)
    back = xs.open(ds.ska.save(tmp_path / "a.uvh5"))
    assert back.VISIBILITY.shape == (8, 7, 16, 1)
    assert back.FLAG.all()


@pytest.mark.parametrize("extension", ["nc", pytest.param("uvh5", marks=radio)])
def test_files_are_joined_along_time_whatever_baselines_they_have(extension, ds, tmp_path):
    ds.isel(time=slice(3, None)).assign_coords(phase_ra=352.0).ska.save(tmp_path / f"1.{extension}")
    ds.isel(time=slice(3), baseline_id=slice(6, None)).ska.save(tmp_path / f"2.{extension}")
    with computing_forbidden():
        whole = xs.open(tmp_path / f"*.{extension}")
    whole = whole.sortby(list(PAIR)).compute()
    lacking = (ds.time < ds.time[3]) & (ds.baseline_id < 6)
    np.testing.assert_array_equal(whole.FLAG, ds.FLAG | lacking)
    np.testing.assert_array_equal(whole.VISIBILITY, ds.VISIBILITY.where(~lacking))
    np.testing.assert_allclose(whole.phase_ra, [351] * 3 + [352] * 5)
    assert sorted(whole.antenna_name.values) == list(ds.antenna_name.values)
    assert whole.dtypes["FLAG"] == np.dtype(bool)


def test_files_that_do_not_join_are_named(ds, tmp_path):
    first = ds.ska.save(tmp_path / "1.nc")
    with pytest.raises(xs.InputError, match="same time"):
        xs.open([first, first])
    with pytest.raises(xs.InputError, match=r"2.nc differs from 1.nc in frequency"):
        xs.open([first, ds.isel(frequency=slice(3)).ska.save(tmp_path / "2.nc")])


@radio
@pytest.mark.parametrize("name", [HERA, "test_redundant_array.uvfits", f"{VLA}.tar.gz"])
def test_a_truncated_file_is_named(name, folder, tmp_path):
    (tmp_path / name).write_bytes((folder / name).read_bytes()[:100_000])
    with pytest.raises(xs.InputError, match=f"{name} is truncated"):
        xs.open(tmp_path / name)


@radio
def test_what_a_format_cannot_hold_is_refused_and_leaves_nothing(ds, tmp_path):
    with pytest.raises(xs.InputError, match=r"do not fit in a \.uvfits"):
        ds.isel(frequency=[0, 1, 5]).ska.save(tmp_path / "a.uvfits")
    with pytest.raises(xs.InputError, match="no axis for split"):
        ds.expand_dims(split=2).ska.save(tmp_path / "a.uvh5")
    with pytest.raises(xs.InputError, match="holds a gain"):
        ds.ska.save(tmp_path / "a.calfits")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.uvh5", "a.ms"])
def test_a_missing_extra_names_its_command(name, ds, tmp_path, monkeypatch):
    for module in "pyuvdata", "xarray_ms":
        monkeypatch.setitem(sys.modules, module, None)
    with h5py.File(tmp_path / name, "w") as file:
        file["Data/visdata"] = [0j]
    with pytest.raises(xs.InputError, match=r'pip install "xska21\[radio\]"'):
        xs.open(tmp_path / name)
