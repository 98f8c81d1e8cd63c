"""The amplitude and the phase of each antenna's gain."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from xska21.core.gains import gains_in
from xska21.core.timing import seconds_of
from xska21.plotting.style import first_plane, plain

_MOST_NAMED = 12


def draw_gains(left: Axes, right: Axes, ds: xr.Dataset, note: str) -> None:
    """Along the band at the middle time; or along time, if there is only one channel."""
    gain = gains_in(ds)
    along = "time" if gain.sizes.get("frequency", 1) == 1 and "time" in gain.dims else "frequency"
    if along not in gain.dims:
        gain = gain.expand_dims(along)
    if along == "frequency" and "time" in gain.dims:
        note += f", time {gain.sizes['time'] // 2 + 1} of {gain.sizes['time']}" * (
            len(gain.time) > 1
        )
        gain = gain.isel(time=gain.sizes["time"] // 2)
    others = [dim for dim in gain.dims if dim not in (along, "antenna_name")]
    more, table = first_plane(gain.to_dataset(name="gain").sortby(along), others)
    values = table.gain.transpose(along, "antenna_name").values
    if along == "time":
        places, label = seconds_of(table) - seconds_of(table)[0], "time [s]"
    else:
        places, label = table.frequency.values / 1e6, "frequency [MHz]"
    few = values.shape[1] <= _MOST_NAMED
    lines = left.plot(
        places, np.abs(values), ".-" if len(places) == 1 else "-", lw=1 if few else 0.4
    )
    right.plot(places, np.angle(values, deg=True), ".", markersize=3 if few else 1)
    flagged = np.isnan(values).mean()
    left.set(xlabel=label, ylabel="amplitude", title=f"Gains{note}{more}")
    right.set(xlabel=label, ylabel="phase [deg]", title=f"{flagged:.1%} flagged")
    if few:
        left.legend(lines, map(plain, table.antenna_name.values), fontsize="small", ncols=2)
