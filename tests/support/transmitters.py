"""Waterfalls of fringes with known interference, and the raw HERA file."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

import xska21 as xs

#: Bands in MHz that are known to hold interference in the raw HERA file. There are more.
HERA_BANDS = [(100.5, 106.1), (120.2, 120.2), (125, 125), (137.5, 137.7), (149.9, 149.9)]
HERA_BANDS += [(191.1, 191.1)]


def visibilities(values, frequency=None, **companions):
    """From (time, frequency) or (time, baseline, frequency)."""
    dims = ("time", "baseline_id", "frequency")
    shape = (len(values), -1, values.shape[-1])
    frequency = 1e8 + 1e5 * np.arange(shape[-1]) if frequency is None else frequency
    arrays = {name: (dims, array.reshape(shape)) for name, array in companions.items()}
    arrays["VISIBILITY"] = (dims, values.reshape(shape), {"units": "Jy"})
    return xr.Dataset(arrays, {"time": 10.0 * np.arange(shape[0]), "frequency": frequency})


def scan_of(values, **options):
    time, frequency = 2.0 * np.arange(len(values)), 1e9 + 2e5 * np.arange(values.shape[-1])
    return xs.scan(values, time=time, frequency=frequency, ra=time / 20, dec=0 * time, **options)


def noise(rng, shape):
    """Of unit variance in each of the real and imaginary parts."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def fringes(rng, shape, fastest=0.02):
    """Three sources of 3 to 30 σ, that turn by up to ``fastest`` cycles a sample or a channel."""
    time, channel = np.ogrid[: shape[0], : shape[1]]
    total = np.zeros(shape, complex)
    for height in (30, 10, 3):
        rate, delay = rng.uniform(-fastest, fastest, 2)
        total += height * np.exp(2j * np.pi * (rate * time + delay * channel + rng.random()))
    return total * (1 + channel / shape[1]) ** -0.7


def _log_uniform(rng, low, high):
    return low * (high / low) ** rng.random()


def _run(rng, size, length):
    start = rng.integers(size - min(int(length), size) + 1)
    return slice(start, start + max(int(length), 1))


def transmitters(rng, shape):
    """Amplitudes in σ: bright lines, bursts, blocks and spikes; drifting lines; and faint ones."""
    times, channels = shape
    bright, drifting, faint = np.zeros((3, *shape), np.float32)
    for _ in range(max(channels // 100, 2)):
        length, width = times * rng.uniform(0.1, 1.2), rng.integers(1, 4)
        bright[_run(rng, times, length), _run(rng, channels, width)] = _log_uniform(rng, 10, 1e3)
    for _ in range(max(times // 200, 1)):
        length, width = rng.integers(1, 4), channels * rng.uniform(0.1, 1.2)
        bright[_run(rng, times, length), _run(rng, channels, width)] = _log_uniform(rng, 10, 1e3)
    for _ in range(1 + bright.size // 500_000):
        length, width = rng.integers(5, 40, 2)
        bright[_run(rng, times, length), _run(rng, channels, width)] = _log_uniform(rng, 10, 1e3)
    spikes = rng.random(shape) < 2e-4
    bright[spikes] = 10 * 100 ** rng.random(spikes.sum())
    for _ in range(max(channels // 200, 2)):
        when = np.arange(times)[_run(rng, times, times * rng.uniform(0.2, 1))]
        where = rng.integers(channels) + rng.uniform(-0.5, 0.5) * (when - when[0])
        drifting[when, where.astype(int) % channels] = _log_uniform(rng, 10, 100)
    for channel in rng.choice(channels, max(channels // 50, 4), replace=False):
        faint[_run(rng, times, times * rng.uniform(0.3, 1.2)), channel] = rng.uniform(1, 3)
    return bright, drifting, faint * (bright + drifting == 0)


@dataclass(frozen=True)
class Trial:
    values: np.ndarray
    bright: np.ndarray
    drifting: np.ndarray
    faint: np.ndarray

    @classmethod
    def of(cls, shape, seed, phase="own", fastest=0.02):
        """The interference has the sky's phase, a random one, or its ``own`` that turns slowly."""
        rng = np.random.default_rng(seed)
        sky, kinds = fringes(rng, shape, fastest), transmitters(rng, shape)
        time, channel = np.ogrid[: shape[0], : shape[1]]
        turns = {
            "sky": np.angle(sky) / (2 * np.pi),
            "random": rng.random(shape),
            "own": rng.uniform(0.005, 0.02) * time + rng.uniform(0, 0.02) * channel,
        }
        values = sky + noise(rng, shape) + sum(kinds) * np.exp(2j * np.pi * turns[phase])
        return cls(values.astype(np.complex64), *(kind > 0 for kind in kinds))

    def shares(self, flags):
        """Of each kind, and of the clean values, that are flagged."""
        clean = ~(self.bright | self.drifting | self.faint)
        kinds = {"bright": self.bright, "drifting": self.drifting, "faint": self.faint}
        flags = np.reshape(flags, clean.shape)
        return {name: flags[kind].mean() for name, kind in (kinds | {"false": clean}).items()}


def simulated_shares(method=None, **options):
    """What is flagged of a raw scan, and the rms of the interference that is left, in σ."""
    scan = xs.simulate.scan("meerklass-l", **options)
    parts = {n: scan.COMPONENTS.sel(component=n, drop=True) for n in ("rfi", "satellites")}
    scan = scan[["SPECTRUM", "WEIGHT", "RFI_MASK"]].assign(parts).compute()
    flags, clean = scan.ska.flag(method).FLAG.values, ~scan.RFI_MASK.values
    ground, orbit = ((scan[name] * scan.WEIGHT**0.5).values for name in parts)
    return {
        "bright": flags[ground > 3].mean(),
        "faint": flags[(ground > 0) & (ground <= 3)].mean(),
        "false": flags[clean].mean(),
        "false with the diode on": flags[clean & scan.noise_diode.values[:, None, None]].mean(),
        "ground left": np.sqrt(np.mean(ground[~flags] ** 2)),
        "satellites left": np.sqrt(np.mean(orbit[~flags] ** 2)),
    }


def hera_bands(ds):
    megahertz = ds.frequency.values / 1e6
    return [(megahertz > low - 0.1) & (megahertz < high + 0.1) for low, high in HERA_BANDS]


def hera(folder, name="zen.2458116.30448.HH.uvh5"):
    """The first polarisation, with its flags."""
    return xs.open(folder / "visibilities" / name).isel(polarization=0).compute()


def gappy_spectra(seed, rows, channels=1024, shared=False, delay=280e-9):
    """Waves of 10⁴ σ in all within ``delay``; those with noise; and flags on a tenth of them."""
    rng = np.random.default_rng(seed)
    delays = rng.uniform(-delay, delay, (40, 1))
    sky = (
        1e4 / 80**0.5 * noise(rng, (rows, 40)) @ np.exp(2e5j * np.pi * delays * np.arange(channels))
    )
    flags = rng.random((1 if shared else rows, channels)) < 0.1
    return sky, sky + noise(rng, sky.shape), np.broadcast_to(flags, sky.shape).copy()
