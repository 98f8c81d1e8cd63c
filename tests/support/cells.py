"""Comparisons of the simulator of reionization with 21cmFAST, and with observed galaxies."""

import numpy as np
from astropy.cosmology import FlatLambdaCDM, Planck18

import xska21 as xs
from xska21.sky.early.sources import Sources

REDSHIFTS = (7, 8, 9)


def peer_cosmology(sigma8=0.8102):
    """21cmFAST's default, whose neutrinos have no mass."""
    return FlatLambdaCDM(67.66, 0.30964144, 2.7255, Ob0=0.04897468, meta={"sigma8": sigma8})


def stored_run(data):
    folder = data / "reionization"
    initial = np.load(folder / "coeval_64_ics.npz")["lowres_density"]
    return initial, [dict(np.load(folder / f"coeval_64_z{z}.npz")) for z in REDSHIFTS]


def compared(initial, size, theirs, redshifts=REDSHIFTS, **options):
    """By redshift: our neutral fraction less theirs, the correlation, and the ratio of spectra.

    The ratio is given for the bins from 0.1 to 0.7 / Mpc that hold any modes.
    """
    options = {"saturated": True, "redshift_space": False, "cosmology": peer_cosmology()} | options
    ours = xs.simulate.reionization(
        initial_density=initial, size=size, redshift=redshifts, **options
    )
    bins, rows = np.geomspace(0.1, 0.7, 7), []
    for index, other in enumerate(theirs):
        box, neutral = ours.isel(redshift=index), other["neutral_fraction"]
        wanted = xs.box(other["brightness_temp"] / 1e3, size=size).ska.pspec(bins=bins).power
        ratio = (box.ska.pspec(bins=bins).power.values / wanted.values)[wanted.notnull()]
        own = box.neutral_fraction.values
        rows.append((own.mean() - neutral.mean(), np.corrcoef(own.flat, neutral.flat)[0, 1], ratio))
    return tuple(map(np.array, zip(*rows, strict=True)))


def luminosity_errors(data):
    """In dex, against 100 runs of 21cmFAST, at z = 6, 7, 8 and 10 from magnitude -20 to -12."""
    runs = np.load(data / "inference/Test_data_sample.npz")
    magnitudes = np.load(data / "inference/emulator_constants.npz")["UVLFs_MUVs"]
    kept, (low, high) = (magnitudes >= -20) & (magnitudes <= -12), runs["limits"].T
    found = []
    for row in low + runs["X_test"] * (high - low):
        model = xs.sky.Astrophysics(
            10 ** row[0], row[1], turnover_mass=10 ** row[4], star_formation_time=row[5]
        )
        found.append(
            Sources(model, Planck18).luminosity_function(magnitudes[kept], np.c_[[6, 7, 8, 10]])
        )
    return np.log10(found) - runs["UVLFs"][..., kept]


def observed_luminosity_pulls(data):
    """The default model against Hubble's counts fainter than -20, where dust is slight."""
    sources, pulls = Sources(xs.sky.Astrophysics(), Planck18), []
    for z in (6, 7, 8, 10):
        seen = np.load(data / f"inference/LF_lfuncs_z{z}.npz")
        error = np.load(data / f"inference/LF_sigmas_z{z}.npz")["sigma"]
        pull = (sources.luminosity_function(seen["Muv"], z) - seen["lfunc"]) / error
        pulls.extend(pull[seen["Muv"] > -20])
    return np.array(pulls)


def gridded(galaxies, box):
    """The count in each cell."""
    faces = [
        np.r_[a - (a[1] - a[0]) / 2, a[-1] + (a[1] - a[0]) / 2]
        for a in (box[d].values for d in "xyz")
    ]
    return np.histogramdd([galaxies[dim].values for dim in "xyz"], faces)[0]


def galaxy_bias_ratio(box, faintest):
    """The catalogue's bias against the box's density below 0.1 / Mpc, over that of its halos."""
    galaxies = xs.simulate.first_galaxies(box, faintest=faintest)
    counts = gridded(galaxies, box)
    matter = box.density.rename("SKY")
    both = matter.ska.pspec(bins=[0.01, 0.1], cross=matter.copy(data=counts / counts.mean() - 1))
    halos = Sources(xs.sky.Astrophysics(), Planck18).collapse
    wanted = halos.bias(galaxies.halo_mass.values, float(box.redshift)).mean()
    return (both.power / matter.ska.pspec(bins=[0.01, 0.1]).power.values).item() / wanted
