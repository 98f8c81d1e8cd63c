"""Visibilities of point sources by a direct sum that shares no code with the library."""

import numpy as np
import xarray as xr

LIGHT, LONGITUDE, LATITUDE = 299792458.0, 116.764448, -26.824722
TIME, FREQUENCY = 1.8e9 + 10.0 * np.arange(8), np.linspace(150e6, 160e6, 16)


def hexagon(side=2, spacing=14.6):
    steps = range(1 - side, side)
    places = [(i + j / 2, j * 0.75**0.5, 0) for i in steps for j in steps if abs(i + j) < side]
    return spacing * np.array(places)


def projected(vectors, time, ra, dec):
    """(time, baseline, 3) by Thompson, Moran and Swenson's equation 4.1, without precession."""
    rotation = 360 * (0.7790572732640 + 1.00273781191135448 * (time / 86400 - 10957.5))
    hour, dec, lat = np.radians(rotation + LONGITUDE - ra)[:, None], *np.radians([dec, LATITUDE])
    east, north, up = vectors.T
    x, y, z = up * np.cos(lat) - north * np.sin(lat), east, north * np.cos(lat) + up * np.sin(lat)
    inward = x * np.cos(hour) - y * np.sin(hour)
    u = x * np.sin(hour) + y * np.cos(hour)
    v, w = z * np.cos(dec) - inward * np.sin(dec), z * np.sin(dec) + inward * np.cos(dec)
    return np.stack([u, v, w], axis=-1)


def observation(
    positions,
    sources=((0.0, 0.0, 1.0),),
    *,
    time=TIME,
    frequency=FREQUENCY,
    centre=(351.0, -30.0),
    noise=0.0,
    autos=False,
    seed=0,
):
    """Unpolarised ``sources`` of (l, m, Jy); ``noise`` is the rms of a complex visibility."""
    first, second = np.triu_indices(len(positions), 0 if autos else 1)
    uvw = projected(positions[second] - positions[first], time, *centre)
    sky = 0
    for east, north, flux in sources:
        path = uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1]
        sky = sky + flux * np.exp(2j * np.pi * path[..., None] * frequency / LIGHT)
    values = sky[..., None] * np.array([1, 0, 0, 1])
    draws = np.random.default_rng(seed).normal(size=(*values.shape, 2))
    values = values + noise * draws @ [1, 1j] / 2**0.5
    names = np.array([f"a{number:03}" for number in range(len(positions))], object)
    dims = ("time", "baseline_id", "frequency", "polarization")
    return xr.Dataset(
        {
            "VISIBILITY": (dims, values, {"units": "Jy"}),
            "WEIGHT": (dims, np.full(values.shape, (noise or 1.0) ** -2), {"units": "Jy-2"}),
            "FLAG": (dims, np.zeros(values.shape, bool), {"units": "1"}),
            "UVW": ((*dims[:2], "uvw_label"), uvw, {"units": "m"}),
        },
        {
            "time": time,
            "baseline_id": np.arange(len(first)),
            "frequency": frequency,
            "polarization": np.array(["XX", "XY", "YX", "YY"], object),
            "uvw_label": np.array(["u", "v", "w"], object),
            "antenna_name": names,
            "baseline_antenna1_name": ("baseline_id", names[first]),
            "baseline_antenna2_name": ("baseline_id", names[second]),
            "antenna_east": ("antenna_name", positions[:, 0]),
            "antenna_north": ("antenna_name", positions[:, 1]),
            "antenna_up": ("antenna_name", positions[:, 2]),
            "site_longitude": LONGITUDE,
            "site_latitude": LATITUDE,
            "site_height": 365.0,
            "phase_ra": centre[0],
            "phase_dec": centre[1],
        },
    )
