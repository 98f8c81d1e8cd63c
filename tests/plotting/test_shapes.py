import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import shapes


def boxes(*neutral):
    each = [
        xs.box(shapes.patchy((10, 10, 10), x, width=1)[1], size=20, redshift=9 - n)
        for n, x in enumerate(neutral)
    ]
    return xr.concat(each, "redshift")


@pytest.mark.parametrize(
    ("call", "label"),
    [
        (lambda ds: ds.ska.bispectrum(bins=3), "$k_2$"),
        (lambda ds: ds.ska.bispectrum("folded", bins=3), "$k$"),
        (lambda ds: ds.ska.bispectrum(k1=0.6, angles=3), "angle"),
        (lambda ds: ds.ska.betti(), "redshift"),
        (lambda ds: ds.ska.minkowski([0, 0.01]), "threshold [$\\mathrm{mK}$]"),
        (lambda ds: ds.ska.bubble_sizes("fof"), "$R$"),
        (lambda ds: ds.ska.scattering(max_ell=1), "scale"),
        (lambda ds: ds.ska.moments(), "redshift"),
        (lambda ds: ds.ska.segment(), "x ["),
    ],
)
def test_each_statistic_has_its_plot_even_of_one_phase(call, label):
    assert call(boxes(0, 0.5, 1)).ska.plot().axes[0].get_xlabel().startswith(label)


def test_one_set_of_betti_numbers_is_three_bars():
    found = boxes(0.5).isel(redshift=0).ska.betti()
    bars = found.ska.plot().axes[0].patches
    assert [bar.get_height() for bar in bars] == found.betti.values.tolist()


def test_a_segmented_light_cone_shows_its_history():
    found = shapes.light_cone().ska.segment()
    redshift, neutral = found.ska.plot().axes[1].lines[0].get_data()
    np.testing.assert_allclose([redshift, neutral], [found.redshift, found.neutral_fraction])
