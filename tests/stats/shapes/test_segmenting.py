from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import xska21 as xs
from tests.support import shapes

SHAPE = (40, 40, 40)


def imaged(values, noise, rng):
    values = values + rng.normal(0, noise, values.shape)
    return values - values.mean(axis=(0, 1))


def segment(values, **options):
    return xs.box(values, size=2 * np.array(values.shape), **options).ska.segment()


@pytest.mark.parametrize("change", [lambda t: t, lambda t: -4 * t, lambda t: t - t.mean((0, 1))])
def test_true_boxes_in_emission_in_absorption_and_with_no_mean(change):
    ionized, values = shapes.patchy(SHAPE, 0.7)
    found = segment(change(values))
    assert (found.ionized != ionized).mean() < 1e-4
    assert found.neutral_fraction == pytest.approx(1 - ionized.mean(), abs=1e-4)


@pytest.mark.parametrize("redshift", [7, 8, 9])
def test_noisy_images_of_21cmfast_beat_a_threshold_at_zero(redshift, public_data, rng):
    box = shapes.fast_box(public_data, redshift)
    truth, images = box.neutral_fraction < 0.5, imaged(box.SKY.values, 0.015, rng)
    found, plain = segment(images), xs.box(images, size=128).ska.segment("threshold")
    assert shapes.matthews(found.ionized, truth) > shapes.matthews(plain.ionized, truth) + 0.25
    assert found.neutral_fraction == pytest.approx(1 - float(truth.mean()), abs=0.06)
    assert shapes.matthews(box.ska.segment().ionized, truth) > 0.9


def test_noisy_data_that_keep_their_mean(rng):
    ionized, values = shapes.patchy(SHAPE, 0.2)
    found = segment(values + rng.normal(0, 0.008, SHAPE))
    assert shapes.matthews(found.ionized, ionized) > 0.85


def test_the_history_of_an_observed_light_cone():
    cone = xs.simulate.reionization(40, size=160, light_cone=(6.3, 9), saturated=True, seed=5)
    seen = cone.ska.observe("ska-low-aastar", hours=3000)
    truth, found = seen.neutral_fraction < 0.5, seen.ska.segment()
    assert shapes.matthews(found.ionized, truth) > shapes.matthews(seen.SKY < 0, truth) + 0.15
    assert found.neutral_fraction.dims == found.redshift.dims == ("frequency",)
    assert abs(found.neutral_fraction - (1 - truth.mean(["x", "y"]))).mean() < 0.08
    # The truth that came with the images is never used.
    blind = seen.drop_vars("neutral_fraction").ska.bubble_sizes("fof")
    xr.testing.assert_equal(seen.ska.bubble_sizes("fof"), blind)
    xr.testing.assert_equal(found.ska.bubble_sizes("fof"), blind)


@pytest.mark.parametrize("neutral", [0, 1])
@pytest.mark.parametrize("kind", ["true", "noisy", "imaged", "flagged cone"])
def test_one_phase_is_not_split(neutral, kind, rng):
    values = neutral * 0.025 * np.exp(0.15 * shapes.smooth_noise(SHAPE, 1.5))
    options = {}
    if kind == "noisy":
        values = values + rng.normal(0, 0.005, SHAPE)
    elif kind != "true":
        values = imaged(values, 0.005, rng)
    if kind == "flagged cone":
        flag = (rng.random(SHAPE) < 0.05) | (np.arange(40) % 13 == 5)
        options = {"flag": flag, "redshift": np.linspace(7, 8, 40)}
    np.testing.assert_allclose(segment(values, **options).ionized.mean(), 1 - neutral, atol=1e-3)


def test_noise_that_would_hide_neutral_gas_gives_no_verdict(rng):
    found = segment(imaged(np.zeros(SHAPE), 0.2, rng))
    assert found.ionized.isnull().all()
    assert found.neutral_fraction.isnull()


def test_missing_voxels_have_no_phase(rng):
    ionized, values = shapes.patchy(SHAPE, 0.4)
    flag = (rng.random(SHAPE) < 0.05) | (shapes.offsets(SHAPE)[0] > 10)
    found = segment(imaged(values, 0.008, rng), flag=flag)
    np.testing.assert_array_equal(found.ionized.isnull(), flag)
    assert shapes.matthews(found.ionized.values[~flag], ionized[~flag]) > 0.8


def test_any_segmenter_serves_and_a_dataarray_gets_a_dataset():
    @dataclass
    class Faint:
        rows: int | None = None

        def segment(self, data):
            return (1 - data.SKY / data.SKY.max())[: self.rows].T

    sky = xs.box(np.arange(24.0).reshape(2, 3, 4), size=5).SKY
    assert sky.ska.segment(Faint()).neutral_fraction == pytest.approx(0.5)
    with pytest.raises(xs.InputError, match="on the grid of SKY"):
        sky.ska.segment(Faint(1))


def test_a_mask_is_not_taken_for_a_brightness():
    with pytest.raises(xs.InputError, match=r"give threshold=0\.5"):
        xs.box(shapes.ball((9, 9, 9), 3), size=9).ska.bubble_sizes()


def test_a_brief_observation_of_a_patchy_cone_is_not_called_neutral():
    cone = xs.simulate.reionization(64, size=192, light_cone=(7, 9), saturated=True, seed=3)
    found = cone.ska.observe(hours=20, seed=3).ska.segment().neutral_fraction
    assert found.isnull().mean() > 0.8
