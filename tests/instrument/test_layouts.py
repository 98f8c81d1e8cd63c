import pickle

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import EarthLocation
from scipy.spatial.distance import pdist
from scipy.stats import ks_2samp

from xska21.core.errors import InputError
from xska21.instrument.layouts import Layout, layout

PLACES = np.array([[1.5, -20.0, 0.5], [30.25, 4.0, 0.0], [-7.0, 8.5, 1.0], [3.0, 90.5, 2.0]])


def written(tmp_path, head, row):
    path = tmp_path / "array.txt"
    rows = [row.format(*place, n=n) for n, place in enumerate(PLACES)]
    path.write_text("\r\n".join([head, *rows, ""]), "utf-8-sig")
    return path


@pytest.mark.parametrize(("name", "count"), [("AA4", 512), ("AAstar", 307)])
def test_ska_low_has_the_baselines_of_the_surveyed_array(public_data, name, count):
    ours, real = (
        layout(f"ska-low-{name}"),
        layout(public_data / f"layouts/skalow_{name}_layout.txt"),
    )
    assert len(ours) == len(real) == count
    found, expected = pdist(ours.positions), pdist(real.positions)
    assert ks_2samp(found, expected).statistic < 0.06
    shares = [1, 5, 10, 25, 50, 75, 90, 99, 100]
    assert np.percentile(found, shares) == pytest.approx(np.percentile(expected, shares), rel=0.16)
    assert len(ours.within(500)) == pytest.approx(len(real.within(500)), rel=0.05)


def test_aastar_is_part_of_aa4_and_no_stations_overlap():
    whole, part = layout("ska-low-aa4"), layout("SKA-Low-AAstar")
    np.testing.assert_array_equal(whole.select(part.names).positions, part.positions)
    assert pdist(whole.positions).min() > whole.diameter
    assert pickle.loads(pickle.dumps(part)).names == part.names


def test_ska_mid_is_read_from_geodetic_positions(public_data):
    mid = layout(public_data / "layouts/skamid.geodetic.yaml")
    assert (len(mid), mid.names[0], mid.diameter) == (197, "M000", 15)
    assert mid.site == pytest.approx((21.4438, -30.7129, 1096), abs=0.1)
    assert pdist(mid.positions[:64]).max() == pytest.approx(7698, abs=2)


@pytest.mark.parametrize(
    ("head", "row", "first"),
    [
        ("", "{} {} {}", "0"),
        ("# comment, 1 2 3", "{}, {}, {},", "0"),
        ("", "{n}7 {} {} {}", "07"),
        ("Stations of 2024\n\nName\tNumber\tBeamID\tE\tN\tU", "A{n}\t{n}\t0\t{}\t{}\t{}", "A0"),
        ('"Up (m)";"North [m]";East_m;Station', '{2};{1};{0};"A {n}"', "A 0"),
        ("# coordsys=LOC\n# x y z diam name", "{} {} {} 12. A{n}", "A0"),
        ("# coordsys=LOC", "{} {} {} 12. A{n}", "A0"),
    ],
)
def test_tables_as_people_save_them(tmp_path, head, row, first):
    found = layout(written(tmp_path, head, row), site=(10, -20 * u.deg))
    np.testing.assert_array_equal(found.positions, PLACES)
    assert (found.names[0], found.site) == (first, (10, -20, 0))


def test_geocentric_positions_give_the_site(tmp_path):
    places = EarthLocation.from_geodetic([30, 30.001, 30], [-45, -45, -44.999], [100, 100, 105])
    np.savetxt(tmp_path / "array.cfg", np.transpose([x.value for x in places.geocentric]))
    found = layout(str(tmp_path / "array.cfg"))
    expected = np.array([[78.85, 0, 0], [0, 111.13, 5]])
    assert found.positions[1:] - found.positions[0] == pytest.approx(expected, abs=0.02)
    assert found.site[:2] == pytest.approx((30, -45), abs=1e-3)


@pytest.mark.parametrize(
    ("head", "row", "message"),
    [
        ("e;n;u", "1,234;{};{}", "line 2 has '1,234'"),
        ("e,n,u", "{},#N/A,{}", "line 2 has .#N/A"),
        ("e n u", "{} {}", "line 2 has 2 values"),
        ("", "{} {} {} {n}.5 1.5", "5 columns"),
        ("", "A {} {} {}", "both named A"),
        ("# coordsys=UTM", "{} {} {}", "UTM"),
        ("", "nothing", "no rows"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, head, row, message):
    with pytest.raises(InputError, match=message):
        layout(written(tmp_path, head, row))


def test_bad_options_are_refused():
    with pytest.raises(InputError, match="did you mean 'ska-low-aa4'"):
        layout("ska-low-a4")
    with pytest.raises(InputError, match="latitude"):
        Layout(PLACES, site=(-26.8, 116.8))
    with pytest.raises(InputError, match="cannot be read"):
        layout("absent.txt")
