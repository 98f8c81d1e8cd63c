import astropy.units as u
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.table import MaskedColumn, Table

import xska21 as xs

ROWS = {"ra": [10.5, -20.25, 30.0], "dec": [-5.0, 6.5, 7.0], "z": [0.4, 0.5, 0.6]}
CSV = "Name,RA,Dec,Z\na,10.5,-5,0.4\nb,-20.25,6.5,0.5\nc,30,7,0.6\n"


def assert_rows(catalogue):
    np.testing.assert_allclose(catalogue.ra, [10.5, 339.75, 30])
    np.testing.assert_allclose([catalogue.dec, catalogue.redshift], [ROWS["dec"], ROWS["z"]])


@pytest.mark.parametrize(
    "make",
    [
        lambda: xs.catalogue(ROWS),
        lambda: xs.catalogue(
            pd.DataFrame(ROWS).rename(columns={"z": " Redshift", "ra": "RAJ2000"})
        ),
        lambda: xs.catalogue(Table(ROWS).as_array()),
        lambda: xs.catalogue(
            ra=np.radians(ROWS["ra"]) * u.rad, dec=ROWS["dec"], redshift=ROWS["z"]
        ),
        lambda: xs.catalogue(ROWS | {"Zbest": ROWS["z"], "z": [1, 2, 3]}, redshift="ZBEST"),
        lambda: xs.catalogue(xs.catalogue(ROWS)),
    ],
)
def test_tables_and_arrays_give_the_same_catalogue(make):
    assert_rows(make())


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "# from a query\n\n" + CSV.replace(",", ", "),
        CSV.replace("\n", ",\n"),
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "g.CSV").write_bytes(text.encode())
    assert_rows(xs.catalogue(tmp_path / "g.CSV"))


@pytest.mark.parametrize("name", ["g.fits", "g.fits.gz", "g.ecsv"])
def test_files_keep_their_units_and_blanks(tmp_path, name):
    table = Table(
        {"RA": np.r_[np.radians(ROWS["ra"]), 1] * u.rad, "DEC": [*ROWS["dec"], 1] * u.deg}
    )
    table["Z"] = MaskedColumn([*ROWS["z"], 0.7], mask=[0, 0, 0, 1])
    table.write(tmp_path / name)
    assert_rows(found := xs.catalogue(tmp_path / name))
    assert found.dropped_redshift == 1


def test_every_dropped_row_is_counted_once():
    table = {
        "ra": [1, -9999, np.nan, 1, 1, 1, 1, 1, 1, 2],
        "dec": [1, 1, 1, 99, 1, 1, 1, 1, 1, 2],
        "z": [0.4, -9999, 0.4, 0.4, 99, -8888, 0, 0.4, 0.4, 0.5],
        "w": [2, 1, 1, 1, 1, 1, 1, 0, 1, 3],
        "NQ": np.array([4, 4, 4, 4, 4, 4, 4, 4, 1, 3]),
    }
    found = xs.catalogue(table, weight="W", where=lambda t: t["NQ"] > 2)
    counts = [
        found.attrs[f"dropped_{cause}"] for cause in ("where", "position", "redshift", "weight")
    ]
    assert counts == [1, 3, 3, 1]
    np.testing.assert_array_equal([found.ra, found.weight], [[1, 2], [2, 3]])


@pytest.mark.parametrize("extension", ["zarr", "nc", "fits"])
def test_a_catalogue_survives_files(tmp_path, extension):
    for selection in ({"randoms": ROWS}, {"selection": lambda z: 1 / z}):
        made = xs.catalogue(ROWS, bias=1.5, **selection)
        path = made.ska.save(tmp_path / f"c.{extension}", overwrite=True)
        xr.testing.assert_identical(xs.open(path), made)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace(",", ";").replace(".", ","), "RA must hold decimal numbers.*10,5"),
        (CSV.replace("Name", "redshift"), "redshift and Z could each be the redshift"),
        (CSV.replace("10.5", "00:42:00"), "RA must hold decimal numbers.*00:42:00"),
        (CSV.replace("10.5", '"10,5"'), "RA must hold decimal numbers"),
        (CSV.replace("10.5", "10,5"), "more values than"),
        ("RA,Dec,Z\n-30,340,0.4\n", "swapped"),
        ("RA,Dec,Z\n340,-30,12000\n", "no galaxy is left"),
        ("", "not CSV"),
    ],
)
def test_an_ambiguous_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "g.csv").write_text(text)
    with pytest.raises(xs.InputError, match=message):
        xs.catalogue(tmp_path / "g.csv")


@pytest.mark.parametrize("separator", [";", "\t"])
def test_other_separators_give_the_same_galaxies(tmp_path, separator):
    (tmp_path / "g.csv").write_text("# a comment, first\n" + CSV.replace(",", separator))
    found = xs.catalogue(tmp_path / "g.csv")
    assert found.dec.values.tolist() == [-5, 6.5, 7]
    assert found.redshift.values.tolist() == [0.4, 0.5, 0.6]
