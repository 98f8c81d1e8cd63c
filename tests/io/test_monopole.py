import numpy as np
import pytest
import xarray as xr

import xska21 as xs

CSV = "Frequency [MHz],Weight,Tsky [K],Model [K]\n60.5,1,3000.25,1\n70,0,0,2\n80.25,1,1500.5,3\n"


def opened(folder, text, **options):
    (folder / "sky.csv").write_text(text, encoding="utf-8", newline="")
    return xs.open(folder / "sky.csv", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CSV, {}),
        ("\ufeff" + CSV.replace("\n", "\r\n") + ",,,\r\n", {}),
        (CSV.replace(",", ";").replace(".", ","), {}),
        ("# From the pipeline\n" + CSV.replace(",", "\t").upper(), {}),
        ("T21 (mK), freq_GHz, w\n1500500,0.08025,1\n0,0.07,0\n3000250,0.0605,1\n", {}),
        (CSV.replace(" [MHz]", "").replace(" [K]", ""), {"frequency": "MHz", "units": "K"}),
        (CSV.replace("Tsky", "Night 1"), {"variable": "night 1"}),
    ],
)
def test_a_spectrum_opens_as_people_save_it(tmp_path, text, options):
    ds = opened(tmp_path, text, **options)
    np.testing.assert_allclose(ds.frequency, [60.5e6, 70e6, 80.25e6])
    np.testing.assert_allclose(ds.SPECTRUM, [3000.25, 0, 1500.5])
    np.testing.assert_array_equal(ds.WEIGHT, [1, 0, 1])
    assert (ds.SPECTRUM.units, ds.WEIGHT.units) == ("K", "1")


def test_errors_become_weights_and_gaps_stay_gaps(tmp_path):
    ds = opened(tmp_path, "nu/MHz,T [mK],error,flag\n60,5,100,\n61,,0,0\n62,7,500,1\n")
    np.testing.assert_allclose(ds.SPECTRUM, [0.005, np.nan, 0.007])
    np.testing.assert_allclose(ds.WEIGHT, [100, 0, 4])
    assert ds.WEIGHT.units == "1 / K2"
    assert ds.FLAG.values.tolist() == [False, False, True]
    xr.testing.assert_identical(xs.open(ds.ska.save(tmp_path / "sky.nc")), ds)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace(" [MHz]", ""), "'Frequency' needs a unit.*frequency='MHz'"),
        (CSV.replace("Tsky [K]", "Tsky"), "'Tsky' needs a unit.*units='K'"),
        (CSV.replace("MHz", "Hz"), "cannot be in Hz"),
        (CSV.replace("Tsky", "Night"), "each of 'Night .* temperature; name it with variable="),
        (CSV.replace("Model", "Tsky"), "each of 'Tsky"),
        ("# " + CSV, "none of .* frequency; put the headings in the first row, with no #"),
        (CSV.replace("3000.25", '"3,000.25"'), "holds '3,000.25' in row 1"),
        ("nu [MHz];T [K]\n60;3,000\n70;950\n", "holds '3,000'"),
        (CSV.replace("70,", ","), "row 2 .* has no frequency"),
        (CSV.replace("70,", "60.5,"), "both at 60.5 MHz"),
        (CSV.splitlines()[0], "no rows"),
    ],
)
def test_an_ambiguous_file_names_its_fault(tmp_path, text, message):
    with pytest.raises(xs.InputError, match=message):
        opened(tmp_path, text)
