from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import dblquad, quad

import xska21 as xs
from tests.support import skies
from xska21.stats import AnisotropicLoss, BrokenLoss, PowerLawLoss

EDGES = np.geomspace(0.02, 0.3, 9)


def as_transfer(values, kind, dims):
    coords = {f"{dim}_lower": (dim, EDGES[:-1]) for dim in dims}
    coords |= {f"{dim}_upper": (dim, EDGES[1:]) for dim in dims}
    variables = {"transfer": (dims, np.array(values)), "scatter": (dims, 0 * np.array(values))}
    return xr.Dataset(variables, coords, {"kind": kind, "n_mocks": 10})


def in_shells(model):
    sums = [quad(lambda k: 3 * k**2 * model(k), *ends)[0] for ends in pairwise(EDGES)]
    means = sums / np.diff(EDGES**3)
    return as_transfer([np.nan, *means[1:]], "spherical", ("k",))


def test_models_are_their_formulas():
    assert PowerLawLoss(0.5, "0.1 / Mpc")(0.4, 0.3) == pytest.approx(2)
    np.testing.assert_allclose(BrokenLoss(2, 0.1, level=0.8)(np.array([0.05, 0.3])), [0.2, 0.8])
    wanted = (1 - np.exp(-4)) * (1 - np.exp(-0.5))
    assert AnisotropicLoss(0.03, 0.16, perp_slope=1)(0.1, 0.6) == pytest.approx(wanted)


@pytest.mark.parametrize("model", [PowerLawLoss(0.3, 0.25), BrokenLoss(0.8, 0.09, 0.05, 0.9)])
def test_isotropic_models_are_recovered_from_their_means(model):
    assert vars(type(model).fit(in_shells(model))) == pytest.approx(vars(model), rel=0.01)


def test_the_anisotropic_model_is_recovered_with_some_parameters_held():
    def mean(a, b, c, d):
        def share(along, across):
            return across * (1 - np.exp(-((along / 0.05) ** 1.5))) * (1 - np.exp(-across / 0.02))

        return dblquad(share, a, b, c, d)[0] / ((b**2 - a**2) / 2 * (d - c))

    bins = list(pairwise(EDGES))
    transfer = as_transfer(
        [[mean(*u, *v) for v in bins] for u in bins], "cylindrical", ("k_perp", "k_par")
    )
    found = AnisotropicLoss.fit(transfer.transpose(), level=1)
    assert vars(found) == pytest.approx(vars(AnisotropicLoss(0.05, 0.02, 1.5, 1)), rel=0.01)


def test_what_cannot_be_fitted_is_refused():
    transfer = in_shells(PowerLawLoss(0.3, 0.25))
    with pytest.raises(xs.InputError, match="cylindrical"):
        AnisotropicLoss.fit(transfer)
    with pytest.raises(xs.InputError, match="2 bins cannot fix 4"):
        BrokenLoss.fit(transfer.isel(k=slice(3)))
    with pytest.raises(xs.InputError, match="did you mean 'slope'"):
        BrokenLoss.fit(transfer, slop=1)


def test_predict_multiplies_the_model_by_the_loss():
    frequency, _, signal = skies.bright_sky(0, (24, 24, 24))
    cube, loss = skies.as_cube(signal, frequency), AnisotropicLoss(0.02)
    found = cube.ska.predict(signal=lambda k: 1 / (k + 0.1), loss=loss, bins=4)
    wanted = cube.ska.predict(signal=lambda k, mu: loss(k, mu) / (k + 0.1), bins=4)
    np.testing.assert_allclose(found.power, wanted.power)
    assert found.signal_loss == "modelled"
    with pytest.raises(xs.InputError, match="loss= must be a function"):
        cube.ska.predict(loss=BrokenLoss)
