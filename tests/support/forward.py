"""Small arrays whose every parameter is known, for the differentiable forward model."""

import numpy as np
import xarray as xr

import xska21 as xs

CENTRE = (0.0, -30.7)
SOURCES = xs.sky.point_sources(
    ra=[0.5, 3.0, -5.0, 7.0, -2.0],
    dec=[-30.0, -34.0, -28.0, -25.0, -38.0],
    flux=[20.0, 12.0, 9.0, 15.0, 25.0],
    spectral_index=[-0.7, -0.9, -0.5, -0.8, -0.6],
)
ECHOES = xs.instrument.Reflections(0.03, (3e-7, 7e-7))


def band(channels, step=500e3):
    return 150e6 + step * np.arange(channels)


def haze(frequency, factor=1.0, index=0.0):
    """Nine diffuse pixels, of a few Jy each."""
    sky = np.random.default_rng(1).uniform(1500, 4500, (3, 3)) * np.resize(factor, (3, 3))
    ratio = frequency[:, None, None] / frequency.mean()
    values = sky * ratio ** (index - 2.6)
    return xs.cube(values, frequency=frequency, pixel_size=1.8, center=CENTRE)


def simulated(sky, frequency, side=2, **options):
    options = {"n_times": 3, "interval": 600, "sefd": 3e3, "centre": CENTRE} | options
    array = xs.instrument.hexagon(side)
    return xs.simulate.visibilities(array, sky=sky, frequency=frequency, **options).compute()


def joint_problem(seed, channels=16, diffuse=True, reflections=ECHOES):
    """The model of seven dishes, the data and the truth, which the simulator is given.

    The truth is drawn from the default priors, but the first source is a known calibrator. A
    tenth of the data are flagged, and hold rubbish.
    """
    rng, frequency, others = np.random.default_rng(seed), band(channels), 0.2 * np.sign(range(5))
    truth = {"flux": SOURCES.flux.values * np.exp(others * rng.normal(size=5))}
    truth["spectral_index"] = SOURCES.spectral_index.values + others * rng.normal(size=5)
    real, believed = [SOURCES.assign({k: ("source", v) for k, v in truth.items()})], [SOURCES]
    truth["beam_width"] = np.exp(0.1 * rng.normal())
    if diffuse:
        truth["pixel_factor"] = np.exp(0.2 * rng.normal(size=9))
        real, believed = [*real, haze(frequency, truth["pixel_factor"])], [SOURCES, haze(frequency)]
    beam = xs.instrument.Beam(factor=1.16 * truth["beam_width"])
    effects = {"gains": True, "reflections": reflections}
    vis = simulated(real, frequency, polarization="XX", beam=beam, seed=seed, **effects)
    flag = vis.FLAG.copy(data=rng.random(vis.FLAG.shape) < 0.1)
    vis = vis.assign(FLAG=flag, VISIBILITY=vis.VISIBILITY.where(~flag, 1e6))
    vis = vis.assign_coords(beam_fwhm=vis.beam_fwhm / truth["beam_width"])
    priors = {"flux": xs.inference.LogNormal(SOURCES.flux, others)}
    priors["spectral_index"] = xs.inference.Normal(SOURCES.spectral_index, others)
    return xs.inference.ForwardModel(vis, believed, priors=priors, **effects), vis, truth


def scores(model, vis, truth, posterior, every=5):
    """Each posterior mean's error, over the posterior's width; for gains, of their products."""
    draws = posterior.stack(sample=("chain", "draw")).transpose("sample", ...)
    found = {name: (draws[name].values, true) for name, true in truth.items()}
    named = {name: values.values for name, values in draws.items()}
    tables = [
        model.gains({name: values[n] for name, values in named.items()}).gain
        for n in range(0, draws.sizes["sample"], every)
    ]
    true = vis.true_gain.sel(antenna_name=tables[0].antenna_name)
    gains = np.stack([*tables, true])
    products = gains[:, :, 1:] * gains[:, :, :-1].conj()
    products = np.stack([products.real, products.imag], axis=-1)
    found["gain"] = products[:-1], products[-1]
    spread = {name: values.std(axis=0) for name, (values, _) in found.items()}
    return {
        name: np.atleast_1d(values.mean(axis=0) - true)[free] / np.atleast_1d(spread[name])[free]
        for name, (values, true) in found.items()
        for free in [np.atleast_1d(spread[name] > 1e-9)]
    }


def rippled(seed=0, side=3, channels=64, ripple=0.01, **options):
    """Visibilities of 200 sources with ripples in every channel's gain, and those without."""
    frequency, rng = band(channels, 250e3), np.random.default_rng(seed)
    options = {"n_times": 2, "polarization": "XX", "signal": None, "seed": seed} | options
    clean = simulated(None, frequency, side, **options)
    shape = clean.sizes["antenna_name"], channels
    gain = np.exp(ripple * (rng.normal(size=shape) + 1j * rng.normal(size=shape)))
    gain = xr.DataArray(gain, {"antenna_name": clean.antenna_name.values, "frequency": frequency})
    return clean.ska.calibrate(gains=1 / gain).drop_vars(["gain", "jones"]), clean


def window_power(vis, least=6e-7):
    """The mean power past a delay, under a Blackman-Harris taper."""
    from scipy.signal.windows import blackmanharris

    values = vis.VISIBILITY.transpose(..., "frequency").values
    power = np.abs(np.fft.fft(values * blackmanharris(values.shape[-1]))) ** 2
    delays = np.fft.fftfreq(values.shape[-1], float(vis.frequency.diff("frequency")[0]))
    return power[..., np.abs(delays) > least].mean()


def smooth_parameters(model, gains):
    """Those that give some smooth ``gains``, by least squares on their logarithm."""
    gains = gains.transpose("time", "frequency", "antenna_name", "jones").values.astype(complex)
    phase = np.angle(gains / gains[:1]) + np.unwrap(np.angle(gains[:1]), axis=1)
    wanted = (np.log(np.abs(gains)) + 1j * phase).reshape(-1, gains[0, 0].size)
    steps = {"gain_amplitude": 1, "gain_phase": 1, "gain_delay": 1e-9}
    steps |= {"gain_ripple": 0.1, "gain_drift": 0.1}
    found = {name: np.zeros(model.parameters[name].shape) for name in steps}
    places = [(name, index) for name in steps for index in np.ndindex(found[name].shape[2:])]
    columns = []
    for name, index in places:
        moved = 0 * found[name]
        moved[:, :, *index] = steps[name]
        columns.append(np.log(model.gains({name: moved}).gain.values[:, 0, :, 0]).ravel())
    real = [np.vstack([each.real, each.imag]) for each in (np.transpose(columns), wanted)]
    for (name, index), row in zip(places, np.linalg.lstsq(*real)[0], strict=True):
        found[name][:, :, *index] = steps[name] * row.reshape(gains.shape[2:])
    return found


def gradient_error(beam):
    """The worst of JAX's slopes along each parameter, against differences of NumPy's χ²."""
    import jax

    rng, sky = np.random.default_rng(0), [SOURCES, haze(band(6))]
    vis = simulated(sky, band(6), beam=beam, gains=True, reflections=True)
    model, worst = xs.inference.ForwardModel(vis, sky, reflections=True), 0
    sizes = {k: {"delay": 1e-8, "phase": 10}.get(k[-5:], 0.05) for k in model.parameters}
    ways = {k: sizes[k] * rng.normal(size=v.shape) for k, v in model.parameters.items()}
    point = {k: v + sizes[k] * rng.normal(size=v.shape) for k, v in model.parameters.items()}
    with jax.enable_x64():
        slopes = jax.device_get(jax.jit(jax.grad(model.log_likelihood))(point))

    def level(name, step):
        found = model.visibilities(point | {name: point[name] + step * ways[name]})
        return -float((abs(found - vis.VISIBILITY) ** 2 * vis.WEIGHT).sum())

    for name, way in ways.items():
        near, far = (level(name, step) - level(name, -step) for step in (0.01, 0.02))
        worst = max(worst, abs(np.sum(slopes[name] * way) * 0.12 / (8 * near - far) - 1))
    return worst
