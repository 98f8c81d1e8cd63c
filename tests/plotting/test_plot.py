from typing import get_args

import astropy.units as u
import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import device, skies
from xska21.stats.plan import SpectrumKind


@pytest.fixture(scope="module")
def cleaned():
    frequency, bright, signal = skies.bright_sky(shape=(24, 16, 20))
    return skies.as_cube(bright + signal, frequency, flag=np.arange(24) == 12).ska.clean()


def labels(figure):
    figure.canvas.draw()
    return " | ".join(
        f"{ax.get_title()} | {ax.get_xlabel()} | {ax.get_ylabel()}" for ax in figure.axes
    )


@pytest.mark.parametrize("kind", get_args(SpectrumKind))
def test_a_spectrum_has_units_and_says_what_is_in_it(cleaned, kind):
    raw = labels(cleaned.ska.pspec(kind).ska.plot())
    assert "noise included, any beam not removed, signal loss not corrected" in raw
    assert "mK^{2}" in raw
    assert (r"$\ell$" if kind == "angular" else "Mpc^{-1}") in raw
    loss = cleaned.ska.transfer_function(kind, n_mocks=2)
    assert "3 modes removed" in labels(loss.ska.plot())
    final = cleaned.ska.pspec(kind, transfer=loss, noise=0.1 * u.mK)
    assert "noise subtracted" in labels(final.ska.plot(truth=final))


def test_the_points_are_the_power_in_millikelvin(cleaned):
    spectrum = cleaned.chunk().ska.pspec("radial", bins=4)
    drawn = spectrum.ska.plot().axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn.T, [spectrum.k, 1e6 * spectrum.power])


def test_a_map_is_the_right_way_round_and_skips_a_flagged_channel():
    data = np.zeros((5, 9, 9))
    data[:, 7, 1], data[2] = 1, np.nan
    cube = xs.cube(
        data, frequency=np.arange(5) * 1e6 + 1e9, wcs=skies.sky_wcs((9, 9), 1.0, (1.0, 0.0))
    )
    ax = cube.ska.plot().axes[0]
    mesh = ax.collections[0]
    row, column = np.unravel_index(mesh.get_array().argmax(), (9, 9))
    np.testing.assert_allclose(
        mesh.get_coordinates()[row : row + 2, column : column + 2].mean(axis=(0, 1)),
        [4, 3],
        atol=0.02,
    )
    assert ax.xaxis_inverted()
    assert not ax.yaxis_inverted()


@pytest.mark.parametrize(
    ("view", "text"), [(None, "residual"), ("flags", "flagged [%]"), ("eigenvalues", "K^{2}")]
)
def test_the_views_of_a_cube_on_a_device(cleaned, view, text):
    moved = cleaned.copy(data={name: device.xp.asarray(v.values) for name, v in cleaned.items()})
    assert text in labels(moved.ska.plot(view))


def test_eigenvalues_alone(cleaned):
    drawn = cleaned.eigenvalues.ska.plot().axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, cleaned.eigenvalues[: len(drawn)])


def test_healpix_boxes_and_further_dimensions(rng, cleaned):
    sky = xs.cube(rng.random((4, 768)), frequency=np.arange(4) * 1e6 + 1e9).assign_attrs(
        frame="galactic"
    )
    assert "Galactic longitude [deg]" in labels(sky.ska.plot())
    assert "Galactic latitude [deg]" in labels(sky.isel(cell=slice(300, 340)).ska.plot())
    assert "z [Mpc]" in labels(xs.box(rng.random((4, 5, 6)), size=9).ska.plot())
    both = xr.concat(
        [cleaned[["SKY"]]] * 2, xr.DataArray(["$a^", "b$"], dims="split", name="split")
    )
    assert r"split \$a^" in labels(both.ska.plot())
    assert len(both.ska.pspec().ska.plot().axes[0].get_legend().texts) >= 2


def test_a_view_that_does_not_exist_is_refused(cleaned):
    with pytest.raises(xs.InputError, match="no 'modes' view"):
        cleaned.ska.plot("modes")
    with pytest.raises(xs.InputError, match="no eigenvalues"):
        cleaned[["SKY"]].ska.plot("eigenvalues")


def test_a_converted_spectrum_is_labelled_as_it_is(cleaned):
    converted = cleaned.ska.pspec(bins=4).ska.convert("mK", h=True, delta2=True)
    figure = converted.ska.plot()
    assert r"$\Delta^2$ [$\mathrm{mK^{2}}$]" in labels(figure)
    assert "h" in figure.axes[0].get_xlabel().replace("mathrm", "")
    converted = converted.isel(k=converted.power > 0)
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_xydata().T, [converted.k, converted.power]
    )


def test_several_n_modes_are_told_apart(cleaned):
    several = cleaned[["FLAG"]].assign(SKY=cleaned.SKY + cleaned.FOREGROUND).drop_attrs()
    several = several.ska.clean(n_modes=[3, 5])
    assert "n_modes 3" in labels(several.ska.plot())
    assert "K^{2}" in labels(several.ska.plot("eigenvalues"))
    assert "K^{2}" in labels(several.eigenvalues.ska.plot())
    names = ["n_modes 3", "n_modes 5"]
    for result in (several.ska.pspec(bins=3), several.ska.transfer_function(bins=3, n_mocks=2)):
        texts = result.ska.plot().axes[0].get_legend().texts
        assert sorted(t.get_text() for t in texts) in (names, [*names, "negative"])
