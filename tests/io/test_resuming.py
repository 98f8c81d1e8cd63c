import dask
import pytest
import xarray as xr
import zarr

import xska21 as xs
from xska21.simulate.early import simulating

FRACTIONS = [0.05, 0.1, 0.15, 0.2]


def runs(fractions=FRACTIONS, **options):
    return xs.simulate.reionization(
        6, table={"escape_fraction": fractions}, saturated=True, **options
    )


def files(path):
    return {p.relative_to(path): p.read_bytes() for p in path.rglob("*") if p.is_file()}


@pytest.fixture
def computed(monkeypatch):
    seen, realize = [], simulating.realize

    def counted(plan, initial, row):
        seen.append(row["escape_fraction"])
        return realize(plan, initial, row)

    monkeypatch.setattr(simulating, "realize", counted)
    with dask.config.set(scheduler="synchronous"):
        yield seen


def interrupt(path, monkeypatch):
    """Stop in the middle of the third realization's variables."""
    writes, write = iter(range(2 * len(runs().data_vars) + 2)), zarr.Array.__setitem__

    def limited(array, key, value):
        if array.basename in runs().data_vars and next(writes, None) is None:
            raise KeyboardInterrupt
        write(array, key, value)

    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__setitem__", limited)
        with pytest.raises(KeyboardInterrupt):
            runs().ska.save(path, resume=True)


def test_a_stopped_run_computes_only_what_is_missing(tmp_path, computed, monkeypatch):
    path = tmp_path / "runs.zarr"
    interrupt(path, monkeypatch)
    assert not path.exists()
    finished = computed[:2]
    computed.clear()
    runs().ska.save(path, resume=True)
    assert sorted(computed + finished) == FRACTIONS
    computed.clear()
    runs().ska.save(path, resume=True)
    assert not computed
    assert list(tmp_path.iterdir()) == [path]
    assert files(path) == files(runs().ska.save(tmp_path / "whole.zarr", resume=True))
    xr.testing.assert_identical(xs.open(path), runs())


@pytest.mark.parametrize("is_finished", [False, True])
def test_another_run_is_refused(tmp_path, computed, monkeypatch, is_finished):
    path = tmp_path / "runs.zarr"
    runs().ska.save(path, resume=True) if is_finished else interrupt(path, monkeypatch)
    before = files(tmp_path)
    for other, cause in [
        (runs(FRACTIONS[::-1]), "escape_fraction"),
        (runs(seed=1), "seed"),
        (runs(redshift_space=False), "history"),
        (runs(fields="density"), "neutral_fraction"),
    ]:
        with pytest.raises(xs.InputError, match=f"whose {cause} differs"):
            other.ska.save(path, resume=True)
    assert files(tmp_path) == before
    runs(seed=1).ska.save(path, resume=True, overwrite=True)
    xr.testing.assert_identical(xs.open(path), runs(seed=1))


def test_what_is_measured_from_realizations_resumes_too(tmp_path, computed):
    spectra = runs().ska.pspec(bins=2).transpose()
    path = spectra.ska.save(tmp_path / "spectra.zarr", resume=True)
    assert sorted(computed) == FRACTIONS
    xr.testing.assert_identical(xs.open(path), spectra)


def test_only_realizations_in_zarr_resume(tmp_path):
    for ds, name in [(runs(), "runs.nc"), (runs().isel(realization=0), "one.zarr")]:
        with pytest.raises(xs.InputError, match="resume=True needs"):
            ds.ska.save(tmp_path / name, resume=True)
