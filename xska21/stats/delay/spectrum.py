"""The delay spectrum of visibilities: its options, its pass over the data, and its labels."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import astropy.units as u
import xarray as xr
from dask.base import is_dask_collection

from xska21.core.celestial import sidereal_time
from xska21.core.errors import InputError
from xska21.core.folding import fold
from xska21.core.graph import Solution, part_of, shared, solve
from xska21.core.model import ascending
from xska21.core.options import Model, Number, Switch, built
from xska21.core.timing import seconds_of
from xska21.core.units import label
from xska21.core.visibilities import PAIR, PHASE_CENTRE, SITE, pointings, tile_shape, with_uvw
from xska21.core.waterfalls import Tiling, reduce_tiles
from xska21.instrument.beam import SPEED_OF_LIGHT
from xska21.instrument.wedge import edge_of
from xska21.stats.delay.band import Band
from xska21.stats.delay.binning import Binning
from xska21.stats.delay.cells import sampled_uvw
from xska21.stats.delay.estimate import Observed, estimate
from xska21.stats.delay.sums import Correlator, merged, sum_tile
from xska21.stats.delay.transform import Filler
from xska21.stats.setup import kept_range

#: The kinds of `pspec` that are made from delays.
KINDS = ("delay", "cylindrical", "spherical")

# Real instruments carry foregrounds about this far past the horizon, in seconds.
_MARGIN = 300e-9


@dataclass(frozen=True)
class _Options(Model):
    bins: Any = None
    k_perp: Any = None
    k_par: Any = None
    wedge: Any = None
    cross: Any = None
    weighted: Switch = True
    taper: Any = "blackmanharris"
    dpss: Switch = True
    margin: Annotated[float | None, Number("s", least=0, most=1e-3)] = None
    rephase: Switch = True
    by_baseline: Switch = False


def delay_spectrum(data: xr.Dataset, kind: str, **given: Any) -> xr.Dataset:
    """`xska21.pspec` of visibilities, for one of the `KINDS`."""
    options = built(_Options, given, "the delay spectrum")
    shape = "baselines" if options.by_baseline else "cylindrical" if kind == "delay" else kind
    if options.by_baseline and (kind == "spherical" or options.bins is not None):
        raise InputError(
            "by_baseline gives every delay of every baseline; use 'delay', and no bins"
        )
    ds = ascending(with_uvw(data))
    if "INPAINTED" in ds:
        # What was filled holds no signal, so it is filled again here, and allowed for.
        ds = ds.assign(FLAG=ds.INPAINTED | ds.get("FLAG", False))
    band, uvw = Band.of(ds, options.taper), sampled_uvw(ds)
    cuts = {k: kept_range(v, k) for k in ("k_perp", "k_par") if (v := given.get(k)) is not None}
    wedge = shape == "spherical" if options.wedge is None else options.wedge
    binning = Binning.of(
        shape, band, uvw, options.bins, cuts, None if wedge is False else edge_of(wedge)
    )
    drifts = PHASE_CENTRE[0] not in ds.variables and set(SITE) <= ds.variables.keys()
    margin = (
        min(_MARGIN, band.size * band.resolution / 8) if options.margin is None else options.margin
    )
    how = Correlator(
        Filler(band, margin if options.dpss else None, with_wedge=wedge is False),
        binning.cells,
        (ds.sizes["time"], ds.sizes["baseline_id"]),
        options.weighted,
        options.rephase,
        float(ds.site_latitude) if drifts else None,
    )
    sidereal = sidereal_time(seconds_of(ds), float(ds.site_longitude)) if drifts else None
    observed = Observed(uvw, sidereal, _splits(ds, options.cross))
    solution = _measure(ds, how, binning, observed, options.cross is None)
    return _labelled(ds, solution, band, binning, shape)


def _splits(ds: xr.Dataset, cross: Any) -> int:
    if cross is None:
        if all(run.stop - run.start < 2 for run in pointings(ds)):
            raise InputError(
                "a delay spectrum needs two consecutive times; select more, or give cross= the "
                "name of a dimension of splits"
            )
        return 2
    if not isinstance(cross, str) or cross in ("time", "baseline_id", "frequency"):
        raise InputError("for visibilities, cross= names a dimension of splits; concatenate them")
    if ds.VISIBILITY.sizes.get(cross, 0) < 2:
        raise InputError(f"the data need two steps or more along {cross}; check cross=")
    return ds.sizes[cross]


def _measure(
    ds: xr.Dataset, how: Correlator, binning: Binning, observed: Observed, in_pairs: bool
) -> Solution:
    times, rows = tile_shape(ds)
    times += times % 2 if in_pairs else 0
    runs = [
        slice(start, min(start + times, whole.stop))
        for whole in pointings(ds)
        for start in range(whole.start, whole.stop, times)
    ]
    tiling = Tiling.of(ds, runs, rows=rows)
    fixed: list[Any] = [how, binning, observed]
    parts = reduce_tiles(ds, tiling, partial(sum_tile, how=how), also=["UVW"])
    if any(map(is_dask_collection, parts.values())):
        fixed = [*map(shared, fixed)]
    return solve(estimate, fold(partial(merged, how), parts.values()), *fixed)


def _labelled(
    ds: xr.Dataset, solution: Solution, band: Band, binning: Binning, shape: str
) -> xr.Dataset:
    units = dict.fromkeys(("power", "error", "noise_error", "upper_limit"), band.unit)
    layouts = {name: dict(binning.sizes) for name in (*units, "mode_count")}
    coords = dict(binning.coords)
    if binning.source is not None:
        *_, (along, size) = binning.sizes.items()
        layouts["window"] = {**binning.sizes, f"{along}_2": size}
        coords[f"{along}_2"] = xr.Variable(f"{along}_2", coords[along].values, coords[along].attrs)
    variables = {
        name: (
            tuple(sizes),
            part_of(solution, name, tuple(sizes.values()), ds.VISIBILITY.data),
            {"units": label(units.get(name, u.one))},
        )
        for name, sizes in layouts.items()
    }
    kept = {"polarization", "cosmology", *(("baseline_id", *PAIR) if shape == "baselines" else ())}
    coords |= {
        k: ds[k].variable for k in kept & ds.coords.keys() if set(ds[k].dims) <= {"baseline_id"}
    }
    loss = "uncorrected" if "cleaning" in ds.attrs else "not cleaned"
    contents = [
        f"redshift {band.redshift:.2f}" if u.K in band.unit.bases else "uncalibrated",
        "no noise bias",
        "signal loss not corrected" if "cleaning" in ds.attrs else "foregrounds not cleaned",
    ]
    attrs = {
        "kind": shape,
        "redshift": band.redshift,
        "horizon_slope": band.k_per_second / (band.k_per_metre * SPEED_OF_LIGHT),
        "beam_area": band.beam_area,
        "noise": "only if shared",
        "beam": "removed",
        "signal_loss": loss,
        "contents": ", ".join(contents),
    }
    return xr.Dataset(variables, coords, attrs)
