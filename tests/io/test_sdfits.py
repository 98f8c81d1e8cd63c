import itertools
import pickle

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits

import xska21 as xs
from tests.support.dishes import START, table, write
from tests.support.scheduling import computing_forbidden

GBT = "single-dish/AGBT04A_008_02.raw.acs.testrim.fits"
SECONDS = np.arange(6.0)
DATA = np.arange(1, 6 * 8 + 1, dtype=np.float32).reshape(6, 8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spectra.fits"


def test_shuffled_rows_of_feeds_polarisations_and_diode_states_find_their_cells(path, rng):
    time, cal, feed, product = np.array([*itertools.product(range(3), *[range(2)] * 3)]).T
    data = (1000 * time + 100 * cal + 10 * feed + product)[:, None] + np.arange(8) / 8
    order = rng.permutation(24)
    order = order[order != 23]
    columns = {"CAL": np.where(cal, "T", "F"), "FDNUM": feed, "CRVAL4": -5 - product}
    columns |= {"TCAL": 2.0 + product, "CRVAL3": -30.0 + feed}
    write(
        path,
        table(data[order], time[order], CDELT1=-1e6, **{k: v[order] for k, v in columns.items()}),
    )
    with computing_forbidden():
        scan = pickle.loads(pickle.dumps(xs.open(path)))
    data[23] = np.nan
    np.testing.assert_array_equal(scan.SPECTRUM, data[:, ::-1].reshape(6, 2, 2, 8).swapaxes(2, 3))
    np.testing.assert_array_equal(scan.time, START + np.repeat([0, 1, 2], 2))
    np.testing.assert_array_equal(scan.frequency, 1e9 + 1e6 * np.arange(-7, 1))
    np.testing.assert_array_equal(scan.noise_diode, [False, True] * 3)
    np.testing.assert_array_equal(scan.dec, [[-30, -29]] * 6)
    np.testing.assert_array_equal(scan.diode_temperature.sel(polarization="YY"), 3)
    assert scan.ra.dims == ("time",)
    part = xs.open(path, chunks=None).SPECTRUM[1::2, 1, 2:7:3, 0]
    np.testing.assert_array_equal(part, scan.SPECTRUM[1::2, 1, 2:7:3, 0])


@pytest.mark.parametrize("name", ["spectra.fits", "spectra.fits.gz", "spectra.sdfits"])
def test_polarisations_and_flags_within_rows_and_keywords_for_columns(tmp_path, name):
    data = np.stack([DATA, -DATA], axis=1)[:, None, None]
    header = {"CTYPE2": "STOKES", "CRVAL2": -1, "CDELT2": -1, "CRPIX2": 1, "TUNIT1": "Jy"}
    header |= {"CTYPE3": "RA", "CTYPE4": "DEC", "DATE-OBS": "2027-01-01"}
    columns = dict.fromkeys(["CTYPE2", "CRVAL2", "CTYPE3", "DATE-OBS", "CAL", "FDNUM"])
    columns |= {"CRVAL3": 12.0, "CRVAL4": -40.0, "TIME": 60 + SECONDS, "BEAM": 7}
    columns |= {"FLAGGED": (data == -3).astype(np.uint8), "TCAL": np.tile([1.5, 2.5], (6, 1))}
    scan = xs.open(write(tmp_path / name, table(data, SECONDS, header, **columns)))
    np.testing.assert_array_equal(scan.SPECTRUM.sel(polarization="LL")[:, 0], -DATA)
    np.testing.assert_array_equal(scan.FLAG, scan.SPECTRUM == -3)
    np.testing.assert_array_equal(scan.time, START + 60 + SECONDS)
    np.testing.assert_array_equal(scan.diode_temperature[0], [2.5, 1.5])
    assert (scan.SPECTRUM.units, scan.antenna_name.item(), scan.dec[0]) == ("Jy", "feed7", -40)


def test_rows_of_varying_length_are_separate_setups(path):
    hdu = table(DATA, SECONDS, DATA=None, IFNUM=[0, 1] * 3)
    rows = [row[: 8 - 4 * (n % 2)] for n, row in enumerate(DATA)]
    columns = hdu.columns + fits.Column("DATA", "PE()", array=np.array(rows, object))
    tree = xs.open(write(path, fits.BinTableHDU.from_columns(columns, hdu.header)))
    np.testing.assert_array_equal(tree["setup0"].SPECTRUM[:, 0], DATA[::2])
    np.testing.assert_array_equal(tree["setup1"].SPECTRUM[:, 0], DATA[1::2, :4])


def test_doppler_shifts_move_whole_scans_by_whole_channels(path):
    data, shift = np.arange(1200.0).reshape(6, 200), np.array([0, 0.1, 1.45, 1.55, 1.6, -1])
    write(path, table(data, SECONDS, CRVAL1=1e9 + 1e6 * shift, SCAN=[1, 1, 2, 2, 2, 3]))
    scan = xs.open(path)
    for row, spectrum in enumerate(scan.SPECTRUM[:, 0]):
        found = spectrum.dropna("frequency")
        np.testing.assert_array_equal(found, data[row])
        assert found.frequency[0] + found.frequency_offset == 1e9 + 1e6 * shift[row]
    np.testing.assert_allclose(scan.frequency_offset[2:5], [-0.55e6, -0.45e6, -0.4e6])


def test_setups_make_a_tree_or_are_chosen_by_name(path):
    write(path, table(DATA, SECONDS, IFNUM=[0, 1] * 3), table(DATA, SECONDS + 9, CRVAL1=2e9))
    tree = xs.open(path)
    assert [node.sizes["time"] for node in tree.children.values()] == [3, 3, 6]
    xr.testing.assert_identical(xs.open(path, variable="setup2"), tree["setup2"].to_dataset())
    xr.testing.assert_identical(xr.open_datatree(path, engine="xska21"), tree)
    one = xr.open_dataset(path, engine="xska21", variable="setup1", drop_variables="ra")
    xr.testing.assert_identical(one, tree["setup1"].to_dataset().drop_vars("ra"))
    with pytest.raises(xs.InputError, match="give variable="):
        xr.open_dataset(path, engine="xska21")
    with pytest.raises(xs.InputError, match="setup0"):
        xs.open(path, variable="other")


def test_files_and_tables_join_along_time(tmp_path):
    write(tmp_path / "a1.fits", table(DATA[4:], SECONDS[4:]))
    write(tmp_path / "a2.fits", table(DATA[:2], SECONDS[:2]), table(DATA[2:4], SECONDS[2:4]))
    np.testing.assert_array_equal(xs.open(tmp_path / "a*.fits").SPECTRUM[:, 0], DATA)


def test_rows_that_share_a_time_are_all_kept(path):
    np.testing.assert_array_equal(
        xs.open(write(path, table(DATA, SECONDS // 2))).SPECTRUM[:, 0], DATA
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"CRVAL2": 202.207, "CRVAL3": 30.7663, "RADESYS": "FK4", "EQUINOX": 1950.0},
        {"CRVAL2": 202.207, "CRVAL3": 30.7663, "EQUINOX": 1950.0},
        {"CRVAL2": 56.5244, "CRVAL3": 80.6747, "CTYPE2": "GLON", "CTYPE3": "GLAT"},
    ],
)
def test_pointing_comes_back_in_icrs(path, columns):
    scan = xs.open(write(path, table(DATA, SECONDS, **columns)))
    np.testing.assert_allclose([scan.ra[0], scan.dec[0]], [202.7845, 30.5092], atol=2e-3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"CTYPE1": "VELO-LSR"}, "no axis whose CTYPE is FREQ"),
        ({"DATE-OBS": "22/04/04"}, "DATE-OBS '22/04/04'"),
        ({"CDELT1": None}, "no CDELT1"),
        ({"DATA": None}, "no DATA column"),
        ({"DATA": DATA.reshape(6, 2, 4)}, "axes other than frequency"),
    ],
)
def test_faults_are_named(path, columns, message):
    with pytest.raises(xs.InputError, match=message):
        xs.open(write(path, table(DATA, SECONDS, **columns)))


def test_a_truncated_file_is_refused(path):
    whole = write(path, table(np.ones((6, 4000)), SECONDS)).read_bytes()
    path.write_bytes(whole[:-20000])
    with pytest.raises(xs.InputError, match="truncated"):
        xs.open(path)


def test_the_gbt_file_calibrates_to_the_observatorys_system_temperature(public_data):
    tree = xs.open(public_data / GBT)
    assert sum(node.sizes["time"] for node in tree.children.values()) == 18
    with pytest.warns(xs.InputWarning, match="never fires in .*setup3"):
        found = tree.ska.calibrate().compute()
    rows = [fits.getdata(public_data / GBT, number) for number in (1, 2)]
    stated = {row["SCAN"]: row["TSYS"] for each in rows for row in each}
    for scan in (found[f"setup{number}"] for number in range(3)):
        # The observatory's is the mean of the two states of the diode.
        ours = scan.system_temperature[:, 0] + scan.diode_temperature / 2
        np.testing.assert_allclose(ours, [stated[n] for n in scan.scan_number.values], rtol=0.01)
        assert scan.FLAG.mean() < 0.01
    line = found["setup1"].SPECTRUM.sel(frequency=slice(1416e6, 1424e6))[0, 0]
    assert line.idxmax() == pytest.approx(1420.4e6, abs=0.1e6)
    assert found["setup3"].FLAG.all()


def test_3c286_gives_the_gbt_a_plausible_beam_efficiency(public_data):
    source = {"ra": 202.7845, "dec": 30.5092, "flux": 15.1, "frequency": "1.4 GHz", "index": -0.47}
    scan = xs.open(public_data / GBT, variable="setup0")
    found = scan.ska.calibrate(**source, beam_fwhm="8.7 arcmin").compute()
    assert 0.8 < found.bandpass[-1].median() < 0.9
