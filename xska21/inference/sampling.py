"""The `gibbs` function."""

from typing import Any

import xarray as xr

from xska21.core.errors import InputError
from xska21.core.model import as_dataset, checked, extra_dims
from xska21.core.options import field_names, options_for, require_known
from xska21.core.provenance import with_history
from xska21.inference.chains import Chains
from xska21.inference.cubes.posterior import sample_cube
from xska21.inference.posteriors import posterior_tree

_CUBE_OPTIONS = ("n_modes", "bins", "noise", "signal")


def gibbs(data: xr.Dataset | xr.DataArray, /, **options: Any) -> xr.DataTree:
    """The joint posterior of a cube's signal, band powers and foregrounds. It runs at once.

    Parameters
    ----------
    data
        A flat cube with its foregrounds in it, and ``WEIGHT`` as the inverse variance of its noise.
    **options
        Those of `Chains`, such as ``draws`` and ``seed``; and

        - ``n_modes``: how many foreground spectra each pixel has; by default as many as PCA finds.
        - ``bins``: the number of bands, or their edges in 1/Mpc, which are extended to every mode.
        - ``noise``: the rms of a voxel, or of one in each channel, in place of ``WEIGHT``.
        - ``signal``: P(k), whose shape holds within each band; by default a curve through the data.

    Returns
    -------
    xarray.DataTree
        ``posterior`` holds ``power(chain, draw, k)``, free of the noise, the beam and signal loss.
        ``maps`` holds ``signal_mean`` and ``signal_std``, as seen through the beam and in the gaps
        too, and ``foreground_mean`` and ``foreground_std``. ``converged`` sums up the
        ``diagnostics``; a `~xska21.ConvergenceWarning` says when it is false.
    """
    ds = checked(as_dataset(data), "gibbs", ("flat",))
    if extra := extra_dims(ds):
        raise InputError(f"gibbs takes one cube; select along {extra[0]}, or coadd along it")
    require_known(options, [*field_names(Chains), *_CUBE_OPTIONS], "option of gibbs")
    own = {name: options[name] for name in _CUBE_OPTIONS if name in options}
    groups = sample_cube(ds, Chains(**options_for(Chains, options)), **own)
    return posterior_tree(groups, with_history(xr.Dataset(), ds, "inference.gibbs", [], options))
