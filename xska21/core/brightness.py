"""The mean radio sky, which is both a foreground and a part of the system temperature."""

import numpy as np

#: The microwave background, in K.
CMB_TEMPERATURE = 2.73


def galactic_temperature(frequency: np.ndarray) -> np.ndarray:
    """The Galaxy away from its plane: 25 (408 MHz / ν)^2.75 K."""
    return 25 * (408e6 / frequency) ** 2.75
