import pickle
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import Planck15

import xska21 as xs
from tests.support.scheduling import computing_forbidden
from xska21.core.cosmology import cosmology_of

COSMOLOGY = {"hlittle": 0.7, "OMm": 0.3, "OMb": 0.05, "SIGMA_8": 0.78, "POWER_INDEX": 0.95}
FIELD = np.arange(96, dtype="f4").reshape(4, 4, 6)


def write(path, version, redshift=8.0, light_cone=False):
    """In the layout of the files that 21cmFAST 3.3 and 4.3 save."""
    with h5py.File(path, "w") as file:
        new = version == 4
        holder = file.create_group("lightcones" if light_cone else "BrightnessTemp")
        inputs = holder.create_group("InputParameters") if new else file
        options = inputs.create_group("simulation_options" if new else "user_params")
        options.attrs.update(BOX_LEN=12, HII_DIM=4)
        inputs.create_group("cosmo_params").attrs.update(COSMOLOGY)
        (holder if new else file).attrs["redshift"] = redshift
        file.attrs["21cmFAST-version" if new else "version"] = f"{version}.3.1"
        holder["OutputFields/brightness_temp" if new else "brightness_temp"] = FIELD
        name = "OutputFields/neutral_fraction" if new else "xH_box"
        file[f"{'lightcones' if light_cone else 'IonizedBox'}/{name}"] = FIELD / 100
    return path


@pytest.fixture
def real(public_data, tmp_path):
    return shutil.copyfile(public_data / "reionization/lightcone_32.h5", tmp_path / "cone.h5")


def test_a_real_light_cone_opens_lazily_with_its_redshifts(real, public_data, tmp_path):
    with computing_forbidden():
        cone = xs.open(real)
    distance, redshift = np.loadtxt(public_data / "reionization/lightcone_32_redshifts.txt").T
    np.testing.assert_allclose(cone.z, distance)
    np.testing.assert_allclose(cone.redshift, redshift, atol=2e-5)
    np.testing.assert_allclose(cosmology_of(cone).comoving_distance(redshift).value, distance, 1e-6)
    assert float(cone.x[1] - cone.x[0]) == 3
    assert float(pickle.loads(pickle.dumps(cone)).SKY.mean()) == pytest.approx(10.3458e-3, 1e-5)
    assert float(cone.neutral_fraction.mean()) == pytest.approx(0.4680, abs=1e-4)
    xr.testing.assert_identical(xs.open(cone.ska.save(tmp_path / "cone.zarr")), cone)
    xr.testing.assert_equal(xr.open_dataset(real, engine="xska21"), cone)
    assert cone.ska.plot().axes[1].get_xlabel() == "redshift"


def test_buffer_slices_are_left_out_and_a_checkpoint_is_refused(real):
    whole = xs.open(real).compute()
    with h5py.File(real, "a") as file:
        file.attrs.update(lowz_buffer_pixels=3, highz_buffer_pixels=5, last_completed_node=9)
    xr.testing.assert_equal(xs.open(real), whole.isel(z=slice(3, -5)))
    with h5py.File(real, "a") as file:
        file.attrs["last_completed_node"] = 4
    with pytest.raises(xs.InputError, match="checkpoint"):
        xs.open(real)


@pytest.mark.parametrize("version", [3, 4])
def test_boxes_open_in_kelvin_with_their_cosmology(version, tmp_path):
    paths = [write(tmp_path / f"{n}.h5", version, z) for n, z in enumerate((9.0, 7.5))]
    boxes = xs.open(paths)
    assert boxes.redshift.values.tolist() == [7.5, 9.0]
    np.testing.assert_allclose(boxes.SKY[0], FIELD / 1000, rtol=1e-6)
    np.testing.assert_allclose(boxes.neutral_fraction[1], FIELD / 100)
    np.testing.assert_allclose(boxes.z, 1.5 + 3 * np.arange(6))
    cosmology = cosmology_of(boxes)
    assert (cosmology.h, cosmology.Om0, cosmology.meta["sigma8"]) == (0.7, 0.3, 0.78)
    with pytest.raises(xs.InputError, match="same redshift"):
        xs.open([paths[0], write(tmp_path / "again.h5", version, 9.0)])


def test_an_old_light_cone_has_the_distances_that_it_was_made_at(tmp_path):
    cone = xs.open(write(tmp_path / "old.h5", 3, light_cone=True))
    distance = Planck15.clone(H0=70, Om0=0.3, Ob0=0.05).comoving_distance(cone.redshift.values)
    assert float(cone.redshift[0]) == pytest.approx(8)
    np.testing.assert_allclose(np.diff(distance.value), 18 / 5, rtol=1e-4)


def test_files_without_a_signal_are_refused(tmp_path):
    path = write(tmp_path / "box.h5", 4)
    with h5py.File(path, "a") as file:
        del file["BrightnessTemp"]
    with pytest.raises(xs.InputError, match="no brightness_temp"):
        xs.open(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(xs.InputError, match="truncated"):
        xs.open(path)
