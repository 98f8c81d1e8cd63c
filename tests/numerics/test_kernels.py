import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.device import xp
from xska21.core.block import Block
from xska21.numerics import primitives
from xska21.numerics.eigen import count_bright_modes
from xska21.numerics.projection import SpectralModel, fit_spectra

shapes = st.tuples(st.integers(1, 11), st.integers(1, 40), st.integers(0, 9))


@given(shapes, st.sampled_from("CF"), st.sampled_from([np.float32, np.float64]))
def test_both_bodies_of_each_primitive_agree(shape, order, dtype):
    channels, pixels, rank = shape
    rng = np.random.default_rng(shape)
    values, weight = rng.random((2, channels, pixels)).astype(dtype)
    values, good = values.copy(order), weight > 0.3
    mean, basis, amplitudes = (
        rng.random(channels),
        rng.random((channels, rank)),
        rng.random((rank, pixels)),
    )

    def run(put):
        outputs = {name: put(np.zeros(values.shape)) for name in ("residual", "fitted")}
        primitives.subtract(
            put(values), mean, basis, put(amplitudes), scale=mean, gain=put(good), **outputs
        )
        weighed = primitives.weigh(put(values), put(good), put(weight), mean)
        return [*outputs.values(), *weighed, primitives.project(basis.T, put(values))]

    for host, device in zip(run(np.asarray), run(xp.asarray), strict=True):
        np.testing.assert_allclose(host, device.get(), rtol=1e-12, atol=1e-13)


def test_each_spectrum_gets_its_own_weighted_least_squares(rng):
    values, weight = rng.standard_normal((20, 7)), rng.random((20, 7)) * (rng.random((20, 7)) > 0.3)
    model = SpectralModel(rng.random(20), np.linalg.qr(rng.random((20, 3)))[0], np.ones(20))
    found = fit_spectra(Block(np.where(weight > 0, values, np.nan), weight), model).amplitudes
    for pixel, root in enumerate(np.sqrt(weight).T):
        wanted = np.linalg.lstsq(
            model.basis * root[:, None], (values[:, pixel] - model.mean) * root
        )
        np.testing.assert_allclose(found[:, pixel], wanted[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("bright", "floor", "count"),
    [
        ([], np.linspace(1.2, 0.8, 40), 0),
        ([1e10, 1e6, 1e2], np.linspace(1.2, 0.8, 40), 3),
        ([1e10, 1e6, 9e5, 8e5, 7e5, 6e5], np.linspace(1.2, 0.8, 40), 6),
        ([1e9, 300, 100, 35, 12, 5, 2], np.linspace(1.2, 0.8, 40), 7),
        ([1e10, 1e6], np.repeat([4.0, 1.0], [12, 28]), 2),
        ([1e10, 1e6], 1 / (1 + (np.arange(40) / 8) ** 2), 2),
    ],
    ids=["no foreground", "cliff", "plateau", "slope", "two noise levels", "red signal"],
)
def test_the_count_of_bright_modes(bright, floor, count):
    assert count_bright_modes(np.r_[bright, floor], 20) == count
