"""Science studies over many seeds. The tests run them briefly, and the benchmarks at length."""

import subprocess
import sys
from dataclasses import dataclass

import astropy.units as u
import h5py
import healpy
import numpy as np
from astropy.cosmology import Planck18

import xska21 as xs
from tests.support import skies


@dataclass
class Study:
    """Measured and true power, and quoted errors, as (realisation, bin)."""

    measured: np.ndarray
    truth: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, spectra, truth, keep=slice(None)):
        power, errors = (np.array([p[k].values for p in spectra]) for k in ("power", "error"))
        return cls(power[:, keep], np.broadcast_to(truth, power.shape)[:, keep], errors[:, keep])

    @property
    def bias(self):
        return self.measured.mean(axis=0) / self.truth.mean(axis=0) - 1

    @property
    def bias_error(self):
        scatter = (self.measured - self.truth).std(axis=0, ddof=1)
        return scatter / self.truth.mean(axis=0) / np.sqrt(len(self.measured))

    @property
    def error_over_scatter(self):
        return np.sqrt((self.errors**2).mean(axis=0)) / self.measured.std(axis=0, ddof=1)


PEER_FAILURES = (
    "0.01% flagged",
    "1% flagged",
    "voxel weights",
    "channel weights",
    "float32",
    "dask",
    "all",
)


def peer_failure(case, n_modes=4):
    """The residual's rms over the signal's and their correlation, on input that misleads a peer."""
    rng, shape = np.random.default_rng(3), (128, 64, 64)
    frequency, bright, signal = skies.bright_sky(shape=shape, rank=4)
    share = {"0.01% flagged": 1e-4, "1% flagged": 0.01, "all": 0.01}.get(case)
    by_voxel, by_channel = rng.uniform(0.8, 1.2, shape), rng.uniform(0.3, 3, (128, 1, 1))
    weights = {
        "voxel weights": by_voxel,
        "channel weights": by_channel,
        "all": by_voxel * by_channel,
    }
    data = (bright + signal).astype(np.float32 if case in ("float32", "all") else np.float64)
    flag = None if share is None else rng.random(shape) < share
    cube = skies.as_cube(data, frequency, flag=flag, weight=weights.get(case))
    cube = cube.chunk(frequency=50, y=20) if case in ("dask", "all") else cube
    return skies.recovery(cube.ska.clean(n_modes=n_modes), signal)


def red_power(k):
    return 1e-3 / (1 + (k / 0.03) ** 2)


def ragged_mask(rng, shape):
    """An oval footprint with a hole, 9% of channels lost, and 5% of voxels at random."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[1:]), indexing="ij")
    flag = (np.hypot(x, y) > 1.05) | (np.hypot(2 * x + 0.7, y + 0.2) < 0.25)
    flag = flag | (rng.random(shape) < 0.05)
    flag[(np.array([0.08, 0.31, 0.33, 0.34, 0.62, 0.86]) * shape[0]).astype(int)] = True
    return flag, rng.uniform(0.8, 1.2, shape) * (1 + 0.5 * np.sin(5 * x))


def curved_survey(realisations, shape=(64, 48, 96), **options):
    """A known P(k) on a masked, weighted field of 34° by 17°, up to half the Nyquist wavenumber."""
    rng = np.random.default_rng(1)
    frequency, wcs = np.linspace(940e6, 1020e6, shape[0]), skies.sky_wcs(shape[1:])
    flag, weight = ragged_mask(rng, shape)

    def measure(field):
        cube = xs.cube(field.reshape(shape), frequency=frequency, wcs=wcs, flag=flag, weight=weight)
        return cube.ska.pspec(**options)

    first = measure(np.zeros(shape))
    directions = skies.wcs_directions(wcs, shape[1:])
    fields = skies.fields_on_sky(rng, directions, frequency, red_power, first.nyquist)
    spectra = [measure(next(fields)) for _ in range(realisations)]
    keep = first.k.values <= first.nyquist / 2
    return Study.of(spectra, skies.shell_average(first, red_power), keep)


def signal_loss(seeds, n_modes, n_mocks=10, noise=0.0, shape=(48, 40, 40)):
    """Corrected power after cleaning, in the bins where more than half of it survives."""
    rng = np.random.default_rng(2)
    frequency, wcs = np.linspace(940e6, 1020e6, shape[0]), skies.sky_wcs(shape[1:], 0.4)
    flag = rng.random(shape) < 0.01
    flag[7], flag[:, :8, :8] = True, True
    bright = skies.foregrounds(rng, frequency, shape[1:])
    fields = skies.fields_on_sky(
        rng, skies.wcs_directions(wcs, shape[1:]), frequency, red_power, 0.5
    )
    spectra, truths, transfers = [], [], []
    for seed in range(seeds):
        signal = next(fields).reshape(shape)
        data = bright + signal + noise * rng.standard_normal(shape)
        sky, truth = (xs.cube(d, frequency=frequency, wcs=wcs, flag=flag) for d in (data, signal))
        cleaned = sky.ska.clean(n_modes=n_modes)
        loss = cleaned.ska.transfer_function(n_mocks=n_mocks, seed=seed, signal=red_power, bins=10)
        spectra.append(cleaned.ska.pspec(bins=10, transfer=loss, noise=noise * u.K))
        truths.append(truth.ska.pspec(bins=10).power.values)
        transfers.append(loss.transfer.fillna(0).values)
    transfer = np.mean(transfers, axis=0)
    return Study.of(spectra, np.array(truths), transfer > 0.5), transfer[transfer > 0.5]


def _hi_roots(data, frequency, lmax):
    """Roots of C_l(nu, nu') for HI, from CAMB's linear spectrum, by direct integration."""
    with h5py.File(data / "sky/cora_pk_planck18_z1_linear.h5") as file:
        table = file["index_map/x_powerspectrum"][:] * Planck18.h, file["powerspectrum"][0]
    z, r = (skies.REST / frequency - 1)[:, None], skies.distances(frequency)[:, None]
    k_par = np.arange(0.0002, 0.8, 0.0004)
    waves = np.sinc(np.gradient(r, axis=0) * k_par / (2 * np.pi)) * np.exp(1j * r * k_par) / r
    waves *= (
        (4.8 + 3.9 * z - 0.65 * z**2) * (1 + z) * Planck18.inv_efunc(z) * Planck18.Om(z) ** 0.23
    )
    for ell in range(lmax + 1):
        k = np.hypot((ell + 0.5) / r, k_par)
        kaiser = 0.667 + 0.178 * z + 0.0502 * z**2 + Planck18.Om(z) ** 0.55 * (k_par / k) ** 2
        factor = waves * kaiser * np.sqrt(np.interp(k, *table))
        yield np.linalg.cholesky((factor @ factor.conj().T).real)


def global_sky_model(data, folder, seeds, bins=4, n_mocks=40):
    """The Global Sky Model with 0.1 mK of HI, a 7.5 m dish and noise, through ``xska21 run``."""
    paths = sorted((data / "sky/gsm_nside32").glob("*.fits"), key=lambda p: float(p.stem[4:]))
    frequency = np.array([float(path.stem[4:]) for path in paths]) * 1e6
    ell, m = healpy.Alm.getlm(95)
    beam = np.array([healpy.gauss_beam(1.16 * 299792458 / (nu * 7.5), 95) for nu in frequency])
    bright = np.array([healpy.map2alm(healpy.read_map(path, dtype=float)) for path in paths])
    roots = list(_hi_roots(data, frequency, 95))
    measured, truth = [], []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        hi = rng.standard_normal((len(paths), 2 * len(ell))).view(complex)
        hi = np.where(m == 0, hi.real, hi / np.sqrt(2)) * (ell > 0)
        for order, root in enumerate(roots):
            hi[:, ell == order] = root @ hi[:, ell == order]
        hi *= 1e-4 / np.std([healpy.alm2map(alm, 32) for alm in hi])
        for path, alm in zip(paths, (bright + hi) * beam[:, ell], strict=True):
            sky = healpy.alm2map(alm, 32) + 3e-5 * rng.standard_normal(12288)
            healpy.write_map(folder / path.name, sky, dtype=np.float32, overwrite=True)
        command = [sys.executable, "-m", "xska21.cli.main", "run", str(folder / "gsm_*.fits")]
        command += ["--frequency", "gsm_{MHz}.fits", "--dish-diameter", "7.5", "--noise", "0.03 mK"]
        command += ["--bins", str(bins), "--n-mocks", str(n_mocks), "--seed", str(seed)]
        subprocess.run(
            [*command, "-o", folder / "out", "--overwrite"], check=True, capture_output=True
        )
        spectrum = xs.open(folder / "out/pspec.nc")
        true = np.mean([healpy.alm2cl(alm) for alm in hi * beam[:, ell]], axis=0)
        member = np.digitize(
            np.arange(96) + 1e-6, [*spectrum.ell_lower.values, spectrum.ell_upper[-1]]
        )
        counts = (2 * np.arange(96) + 1) * (member == np.arange(1, bins + 1)[:, None])
        truth.append(counts @ true / counts.sum(axis=1))
        measured.append(spectrum.power.mean("frequency", skipna=False).values)
    return Study(np.array(measured), np.array(truth), np.nan)
