"""Single-dish files as other programs write them: SDFITS tables and MSv4 trees."""

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.table import Table

START = 1798761600.0  # 2027-01-01 00:00 UTC
SITE = np.array([5109224.0, 2006790.0, -3239100.0])


def dates(seconds):
    return np.datetime_as_string((1e3 * (START + seconds)).astype("datetime64[ms]"))


def table(data, seconds, header=None, **changes):
    """Rows in the layout of the GBT's. A column that is None is left out."""
    columns = {
        **{"DATA": data, "DATE-OBS": dates(seconds), "TELESCOP": "dish", "TCAL": 2.0},
        **{"CTYPE1": "FREQ-OBS", "CRVAL1": 1e9, "CRPIX1": 1.0, "CDELT1": 1e6},
        **{"CTYPE2": "RA", "CRVAL2": 10 + seconds / 100, "CTYPE3": "DEC", "CRVAL3": -30.0},
        **{"CRVAL4": -5, "SCAN": 1, "CAL": "F", "FDNUM": 0, "IFNUM": 0, "EXPOSURE": 1.0},
    } | changes
    rows = {k: v if np.ndim(v) else [v] * len(data) for k, v in columns.items() if v is not None}
    hdu = fits.table_to_hdu(Table(rows))
    hdu.header.update({"EXTNAME": "SINGLE DISH", "CTYPE4": "STOKES"} | (header or {}))
    return hdu


def write(path, *tables):
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(path)
    return path


def measurement_set(values, beam, frame="altaz"):
    """A node as xradio 1.3 converts it, from (time, dish, channel, 2) values at 1 s.

    ``beam`` gives the pointing in degrees from the seconds since the start.
    """
    times, dishes, channels, _ = values.shape
    dims, names = ("time", "antenna_name", "frequency", "polarization"), [*"abcd"[:dishes]]
    second = {"data": 1.0, "dims": [], "attrs": {"units": "s", "type": "quantity"}}
    clock = {"type": "time", "units": "s", "scale": "utc", "format": "unix"}
    main = xr.Dataset(
        {
            "SPECTRUM": (dims, values.astype(np.float32), {"units": ""}),
            "FLAG": (dims, np.zeros(values.shape, bool)),
            "WEIGHT": (dims, np.ones(values.shape, np.float16)),
        },
        {
            "time": ("time", START + np.arange(times), clock | {"integration_time": second}),
            "antenna_name": names,
            "frequency": ("frequency", 1.1e9 - 1e6 * np.arange(channels), {"doppler": None}),
            "polarization": ["XX", "YY"],
            "scan_name": ("time", np.where(np.arange(times) < times // 2, "9", "10")),
            "field_name": ("time", ["deep_0"] * times),
        },
        {"type": "spectrum", "creator": {"software_name": "xradio", "build": np.arange(2)}},
    )
    children = _children(names, np.arange(-1, times + 1, 0.4), beam, frame)
    return xr.DataTree.from_dict({"/": main} | children)


def _children(names, seconds, beam, frame):
    angles = (
        np.radians(np.broadcast_arrays(*beam(seconds), seconds)[:2])
        .T[:, None]
        .repeat(len(names), 1)
    )
    sky = {"type": "sky_coord", "units": "rad"}
    along = ("time_pointing", "antenna_name", "local_sky_dir_label")
    pointing = {"POINTING_BEAM": (along, angles, sky | {"frame": frame})}
    position = (("antenna_name", "cartesian_pos_label"), [SITE] * len(names), {"units": "m"})
    centre = (("field_name", "sky_dir_label"), np.radians([[50.0, -20]]), sky | {"frame": "icrs"})
    kelvin = np.tile([4.0, 2.0], (len(names), 3, 1))
    return {
        "pointing_xds": xr.Dataset(pointing, {"time_pointing": START + seconds}),
        "antenna_xds": xr.Dataset({"ANTENNA_POSITION": position}, attrs={"relocatable": False}),
        "field_and_source_base_xds": xr.Dataset(
            {"FIELD_REFERENCE_CENTER_DIRECTION": centre}, {"field_name": ["deep_0"]}
        ),
        "system_calibration_xds": xr.Dataset(
            {"TCAL": (("antenna_name", "time_system_cal", "receptor_label"), kelvin)},
            {"polarization_type": (("antenna_name", "receptor_label"), [["Y", "X"]] * len(names))},
        ),
    }
