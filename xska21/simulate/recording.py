"""The graph of a simulated scan, and its labels.

Tasks are shared only between the dishes of one pass and one slab. Were a slab of sky shared by
all passes, dask would hold every slab at once; so it is made again for each.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from xska21.core import constructors
from xska21.core.errors import InputError
from xska21.core.graph import Solution, refer_to, shared
from xska21.core.model import LAYOUTS
from xska21.core.threads import as_task
from xska21.instrument.record import beam_coords
from xska21.simulate.receiver import Receiver, Tile

_MOST_TILES = 2**20
_DIMS = LAYOUTS["scan"][1]


def record(
    receiver: Receiver, slab_of: Callable[..., Any], inputs: Sequence[Sequence[Solution]]
) -> xr.Dataset:
    """The scan, with all of its truth. Slab n of its sky is ``slab_of(channels, *inputs[n])``."""
    line, names = receiver.line, receiver.names()
    diode = xr.Variable("time", receiver.firing(slice(None)), {"units": "1"})
    output = _Tiles(receiver, slab_of, inputs).output
    weight = np.nan_to_num([line.rms(dish) ** -2 for dish in range(len(line.designs))])
    ds = constructors.scan(
        output(Tile.spectrum, float), frequency=line.frequency, weight=weight, **line.pointing()
    )
    ds = ds.assign(
        COMPONENTS=(
            ("component", *_DIMS),
            output(Tile.components, float, len(names)),
            {"units": "K"},
        ),
        GAIN=(_DIMS, output(Tile.gain, float), {"units": "1"}),
        RFI_MASK=(_DIMS, output(Tile.mask, bool), {"units": "1"}),
    )
    ds = ds.assign_coords(
        line.coords() | {"noise_diode": diode, "component": np.array(names, object)}
    )
    ds = ds.assign_coords(beam_coords(line.schedule.telescope, line.frequency))
    ds.attrs = {
        "telescope": line.schedule.telescope.name,
        "integration_time": line.schedule.interval,
    }
    if receiver.effects.diode:
        ds.attrs["diode_temperature"] = receiver.effects.diode.temperature
    return ds


class _Tiles:
    """The tasks that make a `Tile` for each pass, dish and slab."""

    def __init__(
        self, receiver: Receiver, slab_of: Callable[..., Any], inputs: Sequence[Sequence[Solution]]
    ) -> None:
        line = self._line = receiver.line
        self._counts = len(line.passes), len(line.designs), len(line.slabs)
        if (count := np.prod(self._counts)) > _MOST_TILES:
            raise InputError(
                f"the scan needs {count:,} tiles, over the limit of {_MOST_TILES:,}; "
                "simulate fewer passes, dishes or channels at a time"
            )
        self._token = uuid4().hex
        self._tasks: dict[Any, Any] = {}
        (made,), collections = refer_to([shared(receiver)])
        skies = [refer_to(slab) for slab in inputs]
        for number in range(len(line.passes)):
            one_pass = self._add("pass", (number,), Receiver.one_pass, made, number)
            for n, channels in enumerate(line.slabs):
                sky = self._add("sky", (number, n), slab_of, channels, *skies[n][0])
                pickups = [
                    self._add(
                        "pickup",
                        (number, dish, n),
                        Receiver.pickup,
                        made,
                        one_pass,
                        dish,
                        channels,
                        sky,
                    )
                    for dish in line.beams.tolist()
                ]
                for dish in range(len(line.designs)):
                    pickup = pickups[line.beam_of(dish)]
                    self._add(
                        "tile",
                        (number, dish, n),
                        Receiver.tile,
                        made,
                        one_pass,
                        dish,
                        channels,
                        pickup,
                    )
        collections += [item for _, items in skies for item in items]
        self._name = f"tile-{self._token}"
        self._graph = HighLevelGraph.from_collections(self._name, self._tasks, collections)

    def _add(self, step: str, index: tuple[int, ...], *call: Any) -> TaskRef:
        key: Any = (f"{step}-{self._token}", *index)
        self._tasks[key] = Task(key, as_task, *call)
        return TaskRef(key)

    def output(self, method: Callable[[Tile], np.ndarray], dtype: type, *stacked: int) -> da.Array:
        """The array of which ``method`` gives each tile, with any ``stacked`` axis first."""
        name = f"{method.__name__}-{self._token}"
        tasks: dict[Any, Any] = {}
        for index in itertools.product(*map(range, self._counts)):
            key = (name, *(0,) * len(stacked), *index)
            tasks[key] = Task(key, method, TaskRef((self._name, *index)))
        layers, dependencies = self._graph.layers, self._graph.dependencies
        graph = HighLevelGraph({**layers, name: tasks}, {**dependencies, name: {self._name}})
        time, band = (
            [r.stop - r.start for r in runs] for runs in (self._line.passes, self._line.slabs)
        )
        chunks = (*((size,) for size in stacked), tuple(time), (1,) * self._counts[1], tuple(band))
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
