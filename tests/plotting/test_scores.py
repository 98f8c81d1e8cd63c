import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest

import xska21 as xs
from tests.support.boards import Refusing, survey


@pytest.fixture(scope="module")
def board():
    return xs.compare(survey(), {"$x^": "pca", "no": Refusing(1)}, n_modes=range(1, 15))


def test_the_curves_are_the_residuals_best_first(board):
    _, axes = plt.subplots(1, 2)
    board.ska.plot("residuals", ax=axes).canvas.draw()
    best = board.sel({"method": "$x^ n_modes=3"})
    np.testing.assert_array_equal(axes[0].lines[0].get_xydata().T, [best.k, best.radial_residual])
    np.testing.assert_array_equal(axes[1].lines[0].get_ydata(), best.angular_residual)
    assert axes[1].get_legend().texts[0].get_text() == r"1. \$x^ n_modes=3"
    assert len({(line.get_color(), line.get_linestyle()) for line in axes[0].lines[:14]}) == 14


def test_a_better_method_reaches_further_on_the_radar_and_no_titles_collide(board):
    figure = board.ska.plot()
    figure.canvas.draw()
    whole, *own = (ax for ax in figure.axes if ax.name == "polar")
    assert len(own) == len(whole.lines) == 14
    radial = np.array([ax.lines[0].get_ydata()[0] for ax in own])
    errors = board.radial_error.sortby(board.ranking).values[:14]
    np.testing.assert_array_equal(radial.argsort(), (-errors).argsort())
    assert radial.max() == 1
    boxes = [ax.title.get_window_extent() for ax in own]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_one_method_is_drawn_and_none_is_refused(board):
    assert len(board.isel(method=2).ska.plot("radar").axes) == 2
    with pytest.raises(xs.InputError, match="no method could"):
        board.sel({"method": ["no"]}).ska.plot()
    with pytest.raises(xs.InputError, match="'residuals' or 'radar'"):
        board.ska.plot("flags")
