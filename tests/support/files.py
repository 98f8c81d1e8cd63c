"""One small cube, written to FITS by astropy as other programs would write it."""

import numpy as np
from astropy.io import fits

HERTZ = 1000e6 + 1e6 * np.arange(12)
BEAM = 1.5
CARDS = {
    **{"CTYPE1": "RA---SIN", "CRVAL1": 0.5, "CRPIX1": 4.0, "CDELT1": -0.5, "CUNIT1": "deg"},
    **{"CTYPE2": "DEC--SIN", "CRVAL2": -30.0, "CRPIX2": 3.0, "CDELT2": 0.5, "CUNIT2": "deg"},
    **{"CTYPE3": "FREQ", "CRVAL3": 1000e6, "CRPIX3": 1.0, "CDELT3": 1e6, "CUNIT3": "Hz"},
    **{"BUNIT": "K", "BMAJ": BEAM, "BMIN": BEAM},
}
NO_FREQUENCY = dict.fromkeys(["CTYPE3", "CRVAL3", "CRPIX3", "CDELT3", "CUNIT3"])


def kelvin(shape=(12, 6, 8)):
    """Multiples of 1 mK, so that scaled integers hold them; one spectrum is blank."""
    values = np.random.default_rng(0).integers(1000, 9000, shape) / 1000
    values.reshape(shape[0], -1)[:, 10] = np.nan
    return values


def header(**changes):
    """The standard cards with ``changes``; None removes one."""
    return fits.Header(
        {key: value for key, value in (CARDS | changes).items() if value is not None}
    )


def write(path, data=None, **changes):
    fits.PrimaryHDU(kelvin() if data is None else data, header(**changes)).writeto(path)
    return path
