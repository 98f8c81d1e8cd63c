"""What is still in a spectrum besides the signal: noise, the beam, and the loss from cleaning."""

import numpy as np
import xarray as xr

from xska21.core.epochs import periodic_axes
from xska21.geometry.modes import Harmonics
from xska21.instrument.record import response_of
from xska21.stats.filters import is_sole_cleaning
from xska21.stats.plan import Plan

_BEAM_CHANNELS = 32

_PHRASES = {
    ("noise", "included"): "noise included",
    ("noise", "only if shared"): "any shared noise included",
    ("noise", "subtracted"): "noise subtracted",
    ("beam", "included"): "beam not removed",
    ("beam", "primary unknown"): "beam not removed, and no primary beam in its window",
    ("beam", "unknown"): "any beam not removed",
    ("signal_loss", "corrected"): "signal loss corrected",
    ("signal_loss", "partly corrected"): "signal loss corrected for the last cleaning alone",
    ("signal_loss", "uncorrected"): "signal loss not corrected",
    ("signal_loss", "not cleaned"): "foregrounds not cleaned",
}


def contents(
    fields: list[xr.Dataset], *, crossed: bool, less_noise: bool, transfer: bool, restored: bool
) -> dict[str, str]:
    """The attributes ``noise``, ``beam`` and ``signal_loss``, and all three in ``contents``.

    Any ``correction`` of the loss, by a ``transfer`` function or ``restored``, is named too.
    """
    state = {"noise": "included", "beam": "unknown", "signal_loss": "not cleaned"}
    if "z" in fields[0].dims:
        state |= {
            "beam": "none" if periodic_axes(fields[0])[0] else "unknown",
            "signal_loss": "none",
        }
    if less_noise or crossed:
        state["noise"] = "subtracted" if less_noise else "only if shared"
    if any("beam_fwhm" in ds.coords for ds in fields):
        state["beam"] = "included"
    if dirty := [ds for ds in fields if "uv_sampling" in ds]:
        known = all("primary_beam_fwhm" in ds.coords for ds in dirty)
        state["beam"] = "included" if known else "primary unknown"
    as_scan = any("scan_cleaning" in ds.attrs for ds in fields)
    if as_scan or any(ds.attrs.keys() & {"cleaning", "avoided"} for ds in fields):
        state["signal_loss"] = "uncorrected"
    if transfer:
        state |= {"signal_loss": "corrected", "correction": "transfer function"}
    if restored:
        extent = "corrected" if is_sole_cleaning(fields) else "partly corrected"
        state |= {"signal_loss": extent, "correction": "quadratic estimator"}
    if as_scan and state["signal_loss"] == "corrected":
        state["signal_loss"] = "partly corrected"
    return state | {"contents": ", ".join(_PHRASES[i] for i in state.items() if i in _PHRASES)}


def beam_window(plan: Plan, fields: list[xr.Dataset], once: bool = False) -> np.ndarray:
    """The factor by which the beams damp isotropic power in each bin of each spectrum.

    With ``once``, the other field is one that has no beam.
    """
    beams = [
        beam
        for ds in (fields[:1] if once else (fields[0], fields[-1]))
        if (beam := response_of(ds))
    ]
    if not beams:
        spectra = fields[0].sizes["frequency"] if plan.space.per_channel else 1
        return np.tile(1.0 * plan.is_monopole, (spectra, 1))
    if plan.scale is None:
        # A radial spectrum sums over k⊥, so its damping depends on the signal.
        return np.full(len(plan.bins), np.nan)
    every = 1 if plan.space.per_channel else max(1, len(plan.scale) // _BEAM_CHANNELS)
    channels = slice(every // 2, None, every)
    k = plan.modes.k_perp
    k = np.outer(
        plan.scale[channels], np.sqrt(k * (k + 1)) if isinstance(plan.modes, Harmonics) else k
    )
    damping = np.prod([beam[channels].window(k) for beam in beams], axis=0)
    if not plan.space.per_channel:
        damping = damping.mean(axis=0).repeat(len(plan.modes.k_par))
    return np.where(plan.bins.norm > 0, plan.bins.mean(damping), np.nan)
