"""Visibilities and gains, written in the forms that pyuvdata reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import astropy.units as u
import dask.array as da
import h5py
import numpy as np
import xarray as xr

from xska21.core.backend import dataset_to_host
from xska21.core.celestial import local_axes
from xska21.core.errors import InputError
from xska21.core.graph import computed
from xska21.core.model import checked, extra_dims, good_values
from xska21.core.msv4 import only_dataset, with_labels
from xska21.core.timing import sampling_interval, seconds_of
from xska21.core.units import parse_unit
from xska21.core.visibilities import (
    PAIR,
    PHASE_CENTRE,
    POSITION,
    site_of,
    tracks,
    uvw_sign,
    with_uvw,
)
from xska21.io.formats import VERSION, format_of
from xska21.io.radio.extra import blaming, pyuvdata
from xska21.io.radio.headers import UNITS, WEIGHT_UNIT, codes_from, julian_date
from xska21.io.radio.products import STORED_DIMS
from xska21.io.radio.rows import DIMS
from xska21.io.radio.uvdata import UVH5_NAMES

_VERSION = {"XSKAFMT": VERSION}


def write_radio(data: xr.Dataset | xr.DataTree, path: Path) -> None:
    """Write ``data`` in the format that the name of ``path`` implies."""
    if format_of(path) == "ms":
        raise InputError("Measurement Sets are not written; use .uvfits, .uvh5 or .zarr")
    ds = dataset_to_host(only_dataset(data, path.suffix) if isinstance(data, xr.DataTree) else data)
    if path.suffix.lower() in (".calfits", ".calh5"):
        _write_gains(ds, path)
    else:
        _write_visibilities(with_labels(checked(ds, path.suffix, ("visibilities",))), path)


def _fitting(path: Path) -> Any:
    return blaming("the data", f"do not fit in a {path.suffix} file; use .zarr or .nc")


def _telescope(module: Any, ds: xr.Dataset, labels: np.ndarray) -> Any:
    from astropy.coordinates import EarthLocation

    site = site_of(ds)
    local = np.column_stack([ds[key].values for key in POSITION])
    name = str(ds.attrs.get("telescope_name", "unknown"))
    numbers = ds.antenna_number.values if "antenna_number" in ds else np.arange(len(local))
    return module.Telescope.new(
        name=name,
        instrument=name,
        location=EarthLocation.from_geodetic(*site),
        antenna_positions=local @ local_axes(*site[:2]),
        antenna_names=[*map(str, ds.antenna_name.values)],
        antenna_numbers=numbers,
        antenna_diameters=ds.antenna_diameter.values if "antenna_diameter" in ds else None,
        x_orientation=ds.attrs.get("x_orientation", "east"),
        feeds=["r", "l"] if str(labels[0])[0] in "RL" else ["x", "y"],
        mount_type="other",
        update_from_known=False,
    )


def _sampling(ds: xr.Dataset) -> dict[str, Any]:
    """What pyuvdata's two constructors share."""
    length = ds.attrs.get("integration_time") or sampling_interval(np.sort(seconds_of(ds)))
    width = ds.attrs.get("channel_width") or sampling_interval(np.sort(ds.frequency.values))
    return {
        "freq_array": ds.frequency.values.astype(float),
        "channel_width": float(width or 1),
        "integration_time": float(length or 1),
        "history": ds.attrs.get("history", "") + "\n",
        "update_telescope_from_known": False,
    }


def _unit_name(text: str) -> str:
    unit = parse_unit(text)
    if name := next((k for k, v in UNITS.items() if u.Unit(v) == unit), None):
        return name
    raise InputError(f"this format holds Jy, K sr or no unit, not {text}; use .zarr or .nc")


def _write_visibilities(ds: xr.Dataset, path: Path) -> None:
    if others := set(extra_dims(ds)) - {"polarization"}:
        raise InputError(f"this format has no axis for {others.pop()}; select along it")
    if "polarization" not in ds.coords:
        raise InputError('the data have no polarization; give them one, such as "XX" or "I"')
    ds = with_uvw(ds)
    ds["UVW"] = ds.UVW.variable.set_dims(
        {k: ds.sizes[k] for k in (*DIMS[:2], "uvw_label")}
    ).compute()
    if computed(uvw_sign(ds)) < 0:
        ds = ds.assign(
            UVW=-ds.UVW, VISIBILITY=ds.VISIBILITY.conj().assign_attrs(ds.VISIBILITY.attrs)
        )
    present = np.isfinite(ds.UVW.values).all(axis=-1)
    with pyuvdata() as module, _fitting(path):
        header = _header(module, ds, present)
    (_as_uvfits if format_of(path) == "uvfits" else _as_uvh5)(header, _columns(ds), present, path)


def _header(module: Any, ds: xr.Dataset, present: np.ndarray) -> Any:
    """A UVData without values, whose rows are the times and baselines that are ``present``."""
    time, baseline = np.nonzero(present)
    telescope = _telescope(module, ds, labels := np.ravel(ds.polarization))
    places = [ds.indexes["antenna_name"].get_indexer(ds[key].values.tolist()) for key in PAIR]
    extra = {WEIGHT_UNIT: ds.WEIGHT.attrs.get("units", "1")} if "WEIGHT" in ds else {}
    unit = _unit_name(ds.VISIBILITY.attrs.get("units", "1"))
    header = module.UVData.new(
        telescope=telescope,
        polarization_array=codes_from(labels),
        times=julian_date(seconds_of(ds))[time],
        antpairs=np.asarray(telescope.antenna_numbers)[np.column_stack(places)[baseline]],
        do_blt_outer=False,
        vis_units=unit,
        extra_keywords=_VERSION | extra,
        **_centres(ds, time),
        **_sampling(ds),
    )
    header.uvw_array = ds.UVW.values[present].astype(float)
    header.pol_convention = None if unit == "uncalib" else ds.attrs.get("pol_convention", "avg")
    if (lengths := ds.get("EFFECTIVE_INTEGRATION_TIME")) is not None:
        header.integration_time = lengths.transpose(*DIMS[:2]).values[present].astype(float)
    return header


def _centres(ds: xr.Dataset, time: np.ndarray) -> dict[str, Any]:
    if not tracks(ds):
        return {}
    angles = [np.broadcast_to(ds[key].values, ds.sizes["time"]) for key in PHASE_CENTRE]
    centres, index = np.unique(np.radians(angles).T, axis=0, return_inverse=True)
    fixed = {"cat_type": "sidereal", "cat_frame": "icrs", "cat_epoch": 2000.0}
    catalogue = {
        number: {
            "cat_name": f"field_{number}",
            "cat_lon": ra % (2 * np.pi),
            "cat_lat": dec,
            **fixed,
        }
        for number, (ra, dec) in enumerate(centres)
    }
    return {"phase_center_catalog": catalogue, "phase_center_id_array": index[time]}


def _columns(ds: xr.Dataset) -> list[da.Array]:
    """Values, flags and weights. Whatever is missing is flagged, and nothing is NaN."""
    values = ds.VISIBILITY.astype(np.result_type(ds.VISIBILITY.dtype, np.complex64), copy=False)
    weight = ds.get("WEIGHT", xr.DataArray(np.float32(1)))
    columns = (
        values.where(np.isfinite(values), 0),
        ~good_values(ds),
        weight.where((weight > 0) & (weight < np.inf), 0).astype(np.float32),
    )
    arrays = [da.asarray(each.variable.set_dims(DIMS).data) for each in columns]
    main = arrays[0].rechunk({2: -1, 3: -1})
    return [da.broadcast_to(array, main.shape).rechunk(main.chunks) for array in arrays]


@dataclass(frozen=True)
class _Sink:
    """A dataset of a UVH5 file as a target for `dask.array.store`, from any process."""

    path: Path
    key: str
    present: np.ndarray
    #: The row at which each time starts.
    starts: np.ndarray

    def __setitem__(self, place: tuple[slice, ...], values: np.ndarray) -> None:
        times, baselines = place[:2]
        with h5py.File(self.path, "r+") as file:
            stored = file[self.key]
            for present, start, part in zip(
                self.present[times], self.starts[times], values, strict=True
            ):
                first, rows = start + present[: baselines.start].sum(), part[present[baselines]]
                stored[first : first + len(rows)] = rows


def _as_uvh5(header: Any, columns: list[da.Array], present: np.ndarray, path: Path) -> None:
    header.initialize_uvh5_file(
        path,
        chunks=None,
        flags_compression=None,
        nsample_compression=None,
        data_write_dtype=f"c{columns[0].dtype.itemsize}",
    )
    starts = np.cumsum(counts := present.sum(axis=1)) - counts
    sinks: Any = [_Sink(path, key, present, starts) for key in UVH5_NAMES.values()]
    da.store(columns, sinks, lock=True)


def _as_uvfits(header: Any, columns: list[da.Array], present: np.ndarray, path: Path) -> None:
    """The format has no drift scans, and one number for the width and spacing of channels."""
    rows = (array[present] for array in da.compute(*columns))
    header.data_array, header.flag_array, header.nsample_array = rows
    header.channel_width[:] = sampling_interval(np.sort(header.freq_array)) or header.channel_width
    with pyuvdata(), _fitting(path):
        if header.phase_center_catalog[0]["cat_type"] == "unprojected":
            header.phase_to_time(float(np.median(header.time_array)), use_ant_pos=False)
        header.write_uvfits(str(path), check_autos=False, run_check_acceptability=False)


def _write_gains(ds: xr.Dataset, path: Path) -> None:
    if "gain" not in ds or set(ds.gain.dims) != set(STORED_DIMS):
        raise InputError(f"{path.suffix} holds a gain along {', '.join(STORED_DIMS)}, and no more")
    ds = ds.drop_dims(set(ds.dims) - set(STORED_DIMS)).compute()
    ds = ds.sortby(
        [ds.time, ds.frequency, xr.DataArray(-codes_from(ds.jones.values), dims="jones")]
    )
    gain = ds.gain.transpose(*STORED_DIMS)
    flag = (~np.isfinite(gain) | ds.get("FLAG", gain == 0).astype(bool)).values
    times = {"time_array": julian_date(seconds_of(ds))}
    if "time_lower" in ds and (path.suffix.lower() == ".calh5" or ds.sizes["time"] == 1):
        times = {"time_range": julian_date(np.column_stack([ds.time_lower, ds.time_upper]))}
    scale = ds.attrs.get("gain_scale")
    with pyuvdata() as module, _fitting(path):
        table = module.UVCal.new(
            telescope=_telescope(module, ds, ds.jones.values),
            jones_array=codes_from(ds.jones.values),
            cal_style="redundant",
            gain_convention="divide",
            gain_scale=scale and _unit_name(scale),
            pol_convention=scale and ds.attrs.get("pol_convention", "avg"),
            extra_keywords=dict(_VERSION),
            data={"gain_array": gain.fillna(1).values.astype(complex), "flag_array": flag},
            **times,
            **_sampling(ds),
        )
        getattr(table, f"write_{path.suffix.lower()[1:]}")(str(path))
