import inspect
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import skies


@pytest.fixture(scope="module")
def sky():
    frequency, bright, signal = skies.bright_sky(shape=(24, 12, 12))
    return skies.as_cube(bright + signal, frequency)


def test_importing_loads_nothing_heavy():
    heavy = "astropy scipy numba ducc0 matplotlib distributed zarr"
    code = f"import sys, xska21; print([m for m in {heavy.split()} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_accessor_is_the_function(sky):
    xr.testing.assert_identical(sky.ska.clean(n_modes=3), xs.clean(sky, n_modes=3))
    assert "like" in inspect.signature(sky.ska.clean).parameters
    assert sky.ska.clean.__doc__ == xs.clean.__doc__


def test_a_dataarray_comes_back_as_one_and_keeps_its_flags(sky):
    array = sky.SKY.copy()
    array[4, 5, 6] += 1.0
    residual = array.ska.flag().ska.clean(n_modes=3)
    assert isinstance(residual, xr.DataArray)
    assert np.argwhere(residual.isnull().values).tolist() == [[4, 5, 6]]
    assert residual.ska.pspec().attrs["signal_loss"] == "uncorrected"


def test_a_tree_is_handled_node_by_node(sky):
    tree = xr.DataTree.from_dict(
        {"a": sky, "b/c": sky.isel(x=slice(8)), "notes": xr.Dataset({"n": 1})}
    )
    cleaned = tree.ska.clean(n_modes=3)
    xr.testing.assert_equal(cleaned["b/c"].SKY, sky.isel(x=slice(8)).ska.clean(n_modes=3).SKY)
    assert cleaned["notes"].n == 1
    loss = cleaned.ska.transfer_function("radial", n_mocks=2)
    assert cleaned.ska.pspec("radial", transfer=loss)["a"].attrs["signal_loss"] == "corrected"


def test_history_has_a_line_for_each_call(sky):
    lines = sky.ska.flag().ska.clean("pca", n_modes=3).attrs["history"].splitlines()
    assert [line.split(" [")[0] for line in lines] == ["flag()", "clean('pca', n_modes=3)"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: xs.clean(ds.SKY.values), "wrap an array"),
        (lambda ds: ds.isel(frequency=0).ska.clean(), "needs a cube"),
        (lambda ds: ds.drop_vars("frequency").ska.clean(), "no frequency coordinate"),
        (lambda ds: ds.sel(frequency=slice(1, 2)).ska.clean(), "empty along frequency"),
        (lambda ds: ds.ska.clean("pac"), "no method 'pac'; did you mean 'pca'"),
        (lambda ds: ds.ska.clean(nmodes=3), "no option 'nmodes'; it takes n_modes"),
        (lambda ds: ds.ska.pspec("spherial"), "use spherical"),
    ],
)
def test_faults_in_metadata_raise_at_the_call(sky, call, message):
    with pytest.raises(xs.InputError, match=message):
        call(sky.chunk())
