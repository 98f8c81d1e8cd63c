"""Foregrounds with flat priors: a few spectra in each pixel, and a few maps in each channel.

The spectra are PCA's, which has fitted some signal by chance. The maps are the amplitudes of those
spectra, and a constant. Freeing them frees the spectra to first order, and so restores that signal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth
from scipy.ndimage import distance_transform_edt

from xska21.core.backend import Array, beside


@dataclass(frozen=True)
class Foregrounds:
    """Arrays of voxels are (pixel, channel)."""

    #: On the host. Its product with its transpose is `weigh` for a pixel of the mean weights.
    mean_root: np.ndarray
    weight: Array
    #: (channel, mode); and for each pixel, a root of the covariance of the modes' amplitudes.
    spectra: Array
    roots: Array
    #: (pixel, map), and (channel, shape): the other spectra that a map may have.
    maps: Array
    shapes: Array

    @classmethod
    def of(
        cls,
        weight: np.ndarray,
        spectra: np.ndarray,
        fitted: np.ndarray,
        margin: np.ndarray,
        like: Array,
    ) -> "Foregrounds":
        """From the ``fitted`` sum of ``spectra``; with the type and on the device of ``like``.

        The map ``margin`` is the share of the mean weight that each pixel outside the cube gets.
        """
        seen, rows = weight.sum(axis=1) > 0, len(margin)
        root, count = np.sqrt(weight[seen].mean(axis=0)), spectra.shape[1]
        live = root > 0
        basis = np.zeros((len(root), live.sum()))
        basis[live] = np.linalg.qr((spectra * root[:, None])[live], "complete")[0]
        plain = basis / np.where(live, root, 1)[:, None]
        spectra, shapes = plain[:, :count], plain[:, count:]
        weight = np.where(margin.reshape(-1, 1), margin.reshape(-1, 1) * root**2, weight)
        products = (spectra[:, :, None] * spectra[:, None]).reshape(len(root), -1)
        gram = (weight @ products).reshape(len(weight), count, count)
        gram += np.eye(count) * (
            1e-12 * gram.max(initial=0) + (weight.sum(axis=1) == 0)[:, None, None]
        )
        roots = np.linalg.inv(np.linalg.cholesky(gram)).mT
        amplitudes = (roots @ (roots.mT @ ((weight * fitted) @ spectra)[..., None]))[..., 0]
        # No data see the blank pixels, but smooth values there make a better preconditioner.
        nearest = distance_transform_edt(~seen.reshape(rows, -1), None, False, True)
        maps = (
            np.column_stack([seen, amplitudes])
            .reshape(rows, -1, count + 1)[*nearest]
            .reshape(len(seen), -1)
        )
        maps = orth(maps / np.linalg.norm(maps, axis=0).clip(1e-150), 1e-9)
        arrays = (
            beside(a.astype(like.dtype), like) for a in (weight, spectra, roots, maps, shapes)
        )
        return cls(basis[:, count:] * root[:, None], *arrays)

    def fit(self, voxels: Array, noise: Array = 0.0) -> Array:
        """The best fit of the spectra; or a draw, given a standard normal for each amplitude."""
        whitened = self.roots.swapaxes(1, 2) @ ((self.weight * voxels) @ self.spectra)[..., None]
        return (self.roots @ (whitened + noise))[..., 0] @ self.spectra.T

    def weigh(self, voxels: Array) -> Array:
        """Times the inverse covariance of the noise, which is infinite along the spectra."""
        left = self.fit(voxels)
        left -= voxels
        left *= self.weight
        left *= -1
        return left

    def seen(self, coefficients: Array) -> Array:
        """The voxels of the maps, from (map, shape) coefficients."""
        return self.maps @ (coefficients @ self.shapes.T)

    def gathered(self, voxels: Array) -> Array:
        """The transpose of `seen`."""
        return self.maps.T @ voxels @ self.shapes
