import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support.arrays import hexagon, observation
from tests.support.scheduling import computing_forbidden
from xska21.core.timing import stretches
from xska21.core.visibilities import baseline_vectors, pairs_of, phase_centre, uvw_sign, with_uvw
from xska21.core.waterfalls import Tiling, map_tiles

DATA = observation(hexagon(), [(0.1, 0.05, 2.0)], noise=0.1)


def test_baselines_survive_selection_and_reordering():
    part = DATA.isel(baseline_id=[20, 3], antenna_name=slice(None, None, -1))
    assert list(pairs_of(part).names) == ["a000", "a004", "a005", "a006"]
    np.testing.assert_allclose(baseline_vectors(part), hexagon()[[6, 4]] - hexagon()[[5, 0]])
    assert list(with_uvw(DATA.isel(uvw_label=[2, 1, 0])).uvw_label) == ["u", "v", "w"]


def test_what_is_lacking_is_named():
    with pytest.raises(xs.InputError, match="antenna a000 has baselines but no position"):
        baseline_vectors(DATA.isel(antenna_name=slice(1, None)))
    with pytest.raises(xs.InputError, match="antenna_up"):
        baseline_vectors(DATA.drop_vars("antenna_up"))
    with pytest.raises(xs.InputError, match="several phase centres"):
        phase_centre(DATA.assign_coords(phase_ra=DATA.time.variable))


def scaled(block, tile, out):
    out[...] = (block.values * tile.arrays["UVW"][..., :1])[tile.own]


@pytest.mark.parametrize("lazy", [False, True])
def test_tiles_carry_whole_polarisations_and_other_variables(lazy):
    ds = DATA.chunk(time=3, polarization=1, uvw_label=1) if lazy else DATA
    tiling = Tiling.of(ds, stretches(ds), times=4, rows=8, channels=5, halo=1)
    found = map_tiles(ds.transpose(), tiling, scaled, outputs={"out": complex}, also=["UVW"])
    xr.testing.assert_allclose(found["out"], (DATA.VISIBILITY * DATA.UVW[..., 0]).variable)


@pytest.mark.parametrize("centre", [(351.0, -30.0), (40.0, -70.0), (170.0, 10.0)])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_sign_of_uvw_is_found(centre, sign):
    ds = observation(hexagon(), centre=centre)
    ds["UVW"] = sign * ds.UVW.where(ds.baseline_id > 4)
    assert uvw_sign(ds.transpose()) == sign
    with computing_forbidden():
        lazy = uvw_sign(ds.assign(UVW=ds.UVW.variable.chunk({"time": 3})))
    assert lazy.compute() == sign
