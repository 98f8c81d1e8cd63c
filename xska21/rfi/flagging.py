"""The `flag` verb."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from xska21.core.model import CUBES, WATERFALLS, ascending, in_order_of, kind_of, layout_of
from xska21.core.verb import verb
from xska21.rfi.method import METHODS, Flagger
from xska21.rfi.navigation import Navigation
from xska21.rfi.packing import with_flags

_DEFAULTS = {"scan": "combined", "visibilities": "sumthreshold"}


@verb(*CUBES, *WATERFALLS)
def flag(
    data: xr.Dataset,
    /,
    method: str | Flagger | Sequence[str | Flagger] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Find bad data, and add them to ``FLAG``. No value is changed, and no flag is cleared.

    Parameters
    ----------
    data
        A cube, a scan or visibilities.
    method
        A method's name, any `~xska21.rfi.Flagger`, or a list of them to run in turn. The default
        is `~xska21.rfi.Outliers` for a cube, `~xska21.rfi.SumThreshold` for visibilities, and
        `~xska21.rfi.Combined` and then `~xska21.rfi.Navigation` for a scan.
    **options
        Options of the named method, such as ``threshold``.
    """
    kind = str(kind_of(data))
    chosen = _DEFAULTS.get(kind, "outliers") if method is None else method
    last = [Navigation()] if method is None and kind == "scan" else []
    for step in [*METHODS.chain(chosen, options, data), *last]:
        data = _flagged(data, step)
    return data


def _flagged(data: xr.Dataset, method: Flagger) -> xr.Dataset:
    if kind_of(data) in WATERFALLS:
        found = in_order_of(method.flag(ascending(data))[["FLAG"]], data)
        data = with_flags(data, found.FLAG.variable)
    else:
        data = method.flag(data)
    flags = data.FLAG.transpose(*data[layout_of(data)[0]].dims, missing_dims="ignore")
    return data.assign(FLAG=(flags.dims, flags.data, {"units": "1"}))
