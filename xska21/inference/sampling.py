"""The `gibbs` function."""

from typing import Any

import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import as_dataset, checked, extra_dims, kind_of
from xska21.core.options import field_names, options_for, require_known
from xska21.core.provenance import with_history
from xska21.inference.chains import Chains
from xska21.inference.cubes.posterior import sample_cube
from xska21.inference.posteriors import posterior_tree
from xska21.inference.scans.posterior import ScanOptions, sample_scan

_CUBE_OPTIONS = ("n_modes", "bins", "noise", "signal")


def gibbs(data: xr.Dataset | xr.DataArray, /, **options: Any) -> xr.DataTree:
    """The joint posterior of a cube or of a scan. It runs at once.

    That of a cube is of its signal, band powers and foregrounds. That of a scan is of its sky,
    smooth gains and 1/f noise, under d = g T (1 + n).

    Parameters
    ----------
    data
        A flat cube with its foregrounds in it, and ``WEIGHT`` as the inverse variance of its noise.
        Or a flagged scan of total power: raw with its noise diode, or in K.
    **options
        Those of `Chains`, such as ``draws`` and ``seed``. For a cube also

        - ``n_modes``: how many foreground spectra each pixel has; by default as many as PCA finds.
        - ``bins``: the number of bands, or their edges in 1/Mpc, which are extended to every mode.
        - ``noise``: the rms of a voxel, or of one in each channel, in place of ``WEIGHT``.
        - ``signal``: P(k), whose shape holds within each band; by default a curve through the data.

        For a scan also

        - ``like``, ``pixel_size`` or ``nside``: the grid, as for `~xska21.make_map`.
        - ``reference``: a cube of the sky through the beam, to compare with; by default its grid.
        - ``degree``: of each stretch's polynomial gain; 3 by default.
        - ``gain_error``: the prior's rms of each term of a gain of about 1, in place of a diode.
          By default 0.01; after `~xska21.calibrate`, 0.002 for the mean and 0.0005 for drifts.
        - ``smooth``: whether the sky is smooth between pixels, or level in each. By default it is
          smooth if ``beam_fwhm`` spans two pixels, and otherwise the data decide.

    Returns
    -------
    xarray.DataTree
        For a cube, ``posterior`` holds ``power(chain, draw, k)``, free of the noise, the beam and
        signal loss. ``maps`` holds ``signal_mean`` and ``signal_std``, as seen through the beam and
        in the gaps too, and ``foreground_mean`` and ``foreground_std``.

        For a scan, ``posterior`` holds ``gain``, ``system_temperature``, ``knee``, ``alpha`` and
        ``white``. ``maps`` holds ``sky_mean`` and ``sky_std``; and with a ``reference``,
        ``residual`` and ``z_score``.

        ``converged`` sums up the ``diagnostics``; a `~xska21.ConvergenceWarning` says when it is
        false.
    """
    ds = checked(as_dataset(data), "gibbs", ("flat", "scan"))
    is_scan = kind_of(ds) == "scan"
    if extra := extra_dims(ds):
        noun, join = ("scan", "average") if is_scan else ("cube", "coadd")
        raise InputError(f"gibbs takes one {noun}; select along {extra[0]}, or {join} along it")
    names = field_names(ScanOptions) if is_scan else _CUBE_OPTIONS
    require_known(options, [*field_names(Chains), *names], "option of gibbs")
    own = {name: options[name] for name in names if name in options}
    chains = Chains(**options_for(Chains, options))
    groups = (
        sample_scan(ds, chains, ScanOptions(**own)) if is_scan else sample_cube(ds, chains, **own)
    )
    return posterior_tree(groups, with_history(xr.Dataset(), ds, "inference.gibbs", [], options))
