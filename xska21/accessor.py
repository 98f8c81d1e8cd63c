"""``ds.ska.*``: the verbs as methods of Datasets, DataArrays and DataTrees."""

from collections.abc import Callable
from importlib import import_module
from types import MethodType
from typing import Any

import xarray as xr


class _Forward:
    """A method that is the top-level function of the same name, imported at first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, accessor: "Accessor | None", owner: type) -> Callable[..., Any]:
        function = getattr(import_module("xska21"), self.name)
        return function if accessor is None else MethodType(function, accessor._data)


@xr.register_dataset_accessor("ska")
@xr.register_dataarray_accessor("ska")
@xr.register_datatree_accessor("ska")
class Accessor:
    """``data.ska.verb(...)`` is ``xska21.verb(data, ...)``."""

    def __init__(self, data: xr.Dataset | xr.DataArray | xr.DataTree) -> None:
        self._data = data

    observe = _Forward()
    flag = _Forward()
    occupancy = _Forward()
    inpaint = _Forward()
    calibrate = _Forward()
    fit_tec = _Forward()
    fit_screen = _Forward()
    subtract = _Forward()
    stokes = _Forward()
    average = _Forward()
    noise_spectrum = _Forward()
    fit_noise = _Forward()
    make_map = _Forward()
    deconvolve = _Forward()
    smooth = _Forward()
    to_box = _Forward()
    clean = _Forward()
    sources = _Forward()
    compare = _Forward()
    pspec = _Forward()
    subtract_foregrounds = _Forward()
    to_cylindrical = _Forward()
    transfer_function = _Forward()
    window_functions = _Forward()
    covariance = _Forward()
    predict = _Forward()
    fit_amplitude = _Forward()
    fit_signal = _Forward()
    null_test = _Forward()
    bispectrum = _Forward()
    betti = _Forward()
    minkowski = _Forward()
    bubble_sizes = _Forward()
    scattering = _Forward()
    moments = _Forward()
    segment = _Forward()
    stack = _Forward()
    coadd = _Forward()
    overdensity = _Forward()
    convert = _Forward()
    sky_positions = _Forward()
    plot = _Forward()
    save = _Forward()
