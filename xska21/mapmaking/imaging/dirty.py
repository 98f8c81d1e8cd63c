"""The dirty image of visibilities."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import astropy.units as u
import numpy as np
import xarray as xr
from scipy.constants import speed_of_light

from xska21.core.errors import InputError
from xska21.core.graph import Solution, part_of, solve
from xska21.core.model import Kind
from xska21.core.options import Model, Number, Whole, by_name
from xska21.core.threads import in_parallel, shares
from xska21.core.units import kelvin_per, label, parse_unit
from xska21.geometry.planes import Planes, Sums
from xska21.instrument.aperture import flux_unit, is_steady, middle_pointing, primary_fwhm
from xska21.instrument.rotation import Aim
from xska21.mapmaking.imaging.beams import Gaussians, psf_of
from xska21.mapmaking.imaging.fields import seen_by_gridder
from xska21.mapmaking.imaging.sums import Gridder, reweighting
from xska21.mapmaking.method import METHODS

_WEIGHTINGS = {name: name for name in ("natural", "uniform", "briggs")}
# In degrees from the middle of the map.
_FURTHEST_POINTING = 60.0


def _uv_range(value: Any, name: str) -> tuple[float, float]:
    least, most = Number(least=0, pair=True)(value, name)
    if least >= most:
        raise InputError(f"{name} must rise from the least to the most wavelengths")
    return least, most


@METHODS.register("dirty")
@dataclass(frozen=True, kw_only=True)
class Dirty(Model):
    """The weighted Fourier sum of the cross-correlations, with the w-term.

    The cube has ``SKY``, the ``PSF`` and its transform ``uv_sampling``. Each channel has the
    ``beam_major``, ``beam_minor`` and ``beam_angle`` of the main lobe, its ``weight_sum`` and
    ``sample_count``, and the ``noise_rms`` if ``WEIGHT`` is an inverse variance.

    Parameters
    ----------
    weighting
        ``"natural"``, ``"uniform"`` or ``"briggs"``, for each channel on its own.
    robust
        From -2, nearly uniform, to 2, nearly natural. It implies Briggs's weights; 0 by default.
    units
        Such as ``"K"``, the default, or ``"Jy/beam"``. Data that are not in Jy keep their unit.
    channels
        The number of channels to make, each from a run of the data's. By default, all.
    uv_range
        The least and the most wavelengths that a projected baseline may span. Those that are too
        long for the pixels in the highest channel are always left out.
    accuracy
        Of the gridding. Single-precision data are gridded as such from 2e-5 up, which is faster.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("visibilities",)

    weighting: Annotated[str | None, lambda given, _: by_name(given, _WEIGHTINGS, "weighting")] = (
        None
    )
    robust: Annotated[float | None, Number(least=-5, most=5)] = None
    units: Annotated[str | None, lambda given, _: label(parse_unit(given))] = None
    channels: Annotated[int | None, Whole(1)] = None
    uv_range: Annotated[tuple[float, float] | None, _uv_range] = None
    accuracy: Annotated[float, Number(least=1e-12, most=1e-2)] = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.robust is not None and self.weighting not in (None, "briggs"):
            raise InputError(f"robust= is for Briggs's weights, not {self.weighting} ones")

    def make(self, data: xr.Dataset, pixels: xr.Dataset) -> xr.Dataset:
        """The dirty cube of each split."""
        imager = Imager.of(self, data, pixels)
        return imager.labelled(solve(imager.recipe.scaled, imager.images()))


@dataclass(frozen=True)
class Images:
    """Arrays are (split, plane, ...), and NaN for a plane with no data."""

    sky: np.ndarray
    psf: np.ndarray
    #: The transform of the PSF on twice the field, as `sampling_of` gives it.
    sampling: np.ndarray
    noise_rms: np.ndarray
    weight_sum: np.ndarray
    sample_count: np.ndarray
    beam: Gaussians


@dataclass(frozen=True)
class Brightness:
    """From ``flux`` in a beam to a cube's ``unit``."""

    flux: u.UnitBase
    unit: u.UnitBase
    #: For each plane; it is still to be divided by the beam's area if ``per_steradian``.
    factor: np.ndarray
    per_steradian: bool

    @classmethod
    def of(cls, flux: u.UnitBase, units: str | None, frequency: np.ndarray) -> Self:
        """For visibilities in ``flux``."""
        is_sky = flux.is_equivalent((u.Jy, u.K * u.sr))
        unit = parse_unit(units) if units else u.K if is_sky else flux / u.beam
        if unit.is_equivalent(flux / u.beam):
            return cls(flux, unit, np.full(len(frequency), (flux / u.beam).to(unit)), False)
        if not (is_sky and unit.is_equivalent((u.K, u.Jy / u.sr))):
            raise InputError(
                f"visibilities in {label(flux)!r} give no map in {label(unit)}; "
                "ask for K or Jy/beam, of data that are calibrated to Jy"
            )
        given, wanted = (kelvin_per(each, frequency, None) for each in (flux / u.sr, unit))
        return cls(flux, unit, given / wanted, True)

    def __call__(self, beam: Gaussians) -> np.ndarray:
        """The factor for each plane."""
        return self.factor / beam.area if self.per_steradian else self.factor


@dataclass(frozen=True)
class _Cube:
    SKY: np.ndarray
    PSF: np.ndarray
    uv_sampling: np.ndarray
    noise_rms: np.ndarray
    weight_sum: np.ndarray
    sample_count: np.ndarray
    beam_major: np.ndarray
    beam_minor: np.ndarray
    beam_angle: np.ndarray


@dataclass(frozen=True)
class Recipe:
    """What turns sums into a cube. Unlike an `Imager`, it holds no data, so tasks may take it."""

    frequency: np.ndarray
    step: tuple[float, float]
    scale: Brightness
    dtype: np.dtype
    #: The variance of a visibility times its weight.
    variance: float

    def images(self, sums: Sums) -> Images:
        """In flux per beam."""
        image, sampling, (total, variance, count) = sums[0], sums[1], np.moveaxis(sums[2], -1, 0)
        inverse = 1 / np.where(total > 0, total, np.nan)
        image, sampling = (
            np.multiply(a, inverse[..., None, None], dtype=self.dtype) for a in (image, sampling)
        )
        psf = np.reshape(
            in_parallel(psf_of, [*sampling.reshape(-1, *sampling.shape[2:])]), image.shape
        )
        noise = np.sqrt(self.variance * variance / 2) * inverse
        beam = Gaussians.fitted(psf, self.frequency, self.step)
        return Images(image, psf, sampling, noise, total, count, beam)

    def scaled(self, images: Images) -> _Cube:
        """The variables of the cube."""
        beam, factor = images.beam, self.scale(images.beam)
        return _Cube(
            images.sky * factor[:, None, None].astype(self.dtype),
            images.psf,
            np.fft.fftshift(images.sampling, -2) * (self.step[0] * self.step[1]),
            images.noise_rms * factor,
            images.weight_sum,
            images.sample_count,
            *np.degrees([beam.major, beam.minor, np.full(len(factor), beam.angle)]),
        )


@dataclass(frozen=True)
class Imager:
    """Passes over some visibilities, with their weights settled."""

    ds: xr.Dataset
    planes: Planes
    gridder: Gridder
    recipe: Recipe
    factors: Solution
    coords: dict[str, xr.Variable]

    @classmethod
    def of(cls, method: Dirty, ds: xr.Dataset, pixels: xr.Dataset) -> Self:
        """For ascending visibilities and pixels."""
        (field, axes), held, channels = (
            seen_by_gridder(pixels),
            Aim.of(ds).field,
            ds.frequency.values,
        )
        if np.min(held[:, 2] @ axes[2]) < np.cos(np.radians(_FURTHEST_POINTING)):
            raise InputError(
                f"the array points over {_FURTHEST_POINTING:g}° from the map; "
                "select fewer times, or check the place of like="
            )
        if (method.channels or 0) > len(channels):
            raise InputError(f"channels must be at most the data's {len(channels)}")
        planes = Planes(
            shares(len(channels), method.channels or len(channels)),
            field.shape[0] * field.shape[1],
            axes @ held.mT,
            method.uv_range or (0.0, np.inf),
            speed_of_light / (2 * max(field.step) * channels.max()),
        )
        frequency, flux = planes.means(channels), flux_unit(ds)
        scale, real = (
            Brightness.of(flux, method.units, frequency),
            np.finfo(ds.VISIBILITY.dtype).dtype,
        )
        recipe = Recipe(frequency, field.step, scale, real, _variance(ds, flux))
        gridder, factors = Gridder(field, method.accuracy), None
        if method.robust is not None or method.weighting not in (None, "natural"):
            robust = None if method.weighting == "uniform" else method.robust or 0.0
            factors = solve(reweighting, planes.sum(ds, gridder.density), robust)
        coords = _primary_beam(ds, planes, held @ axes.T) | {
            "frequency": xr.Variable("frequency", frequency, {"units": "Hz"}),
            "v": _axis("v", np.fft.fftshift(np.fft.fftfreq(2 * field.shape[0], field.step[0]))),
            "u": _axis("u", np.fft.rfftfreq(2 * field.shape[1], field.step[1])),
        }
        return cls(ds, planes, gridder, recipe, factors, coords)

    def images(self) -> Solution:
        """The `Images`, from one pass."""
        return solve(self.recipe.images, self.planes.sum(self.ds, self.gridder.dirty, self.factors))

    def residuals(self, state: Solution) -> Solution:
        """The `Sums` of what the models of ``state`` leave, from another."""
        return self.planes.sum(self.ds, self.gridder.residual, self.factors, state)

    def labelled(self, cube: Solution) -> xr.Dataset:
        """What `Recipe.scaled` returned, as a Dataset."""
        ds, recipe, each = self.ds, self.recipe, ("split", "frequency")
        weight = ds.WEIGHT.attrs.get("units", "1") if "WEIGHT" in ds else "1"
        layout = {
            "SKY": ((*each, "y", "x"), label(recipe.scale.unit)),
            "PSF": ((*each, "y", "x"), "1"),
            "uv_sampling": ((*each, "v", "u"), "sr"),
            **dict.fromkeys(("beam_major", "beam_minor", "beam_angle"), (("frequency",), "deg")),
            "weight_sum": (each, weight),
            "sample_count": (each, "1"),
            **({"noise_rms": (each, label(recipe.scale.unit))} if recipe.variance > 0 else {}),
        }
        sizes = {dim: len(self.coords[dim]) for dim in ("frequency", "v", "u")}
        sizes |= dict(zip("yx", self.gridder.field.shape, strict=True))
        sizes["split"] = int(ds.split_number.max()) + 1

        def variable(name: str, dims: tuple[str, ...], units: str) -> xr.Variable:
            dtype = recipe.dtype if len(dims) > 2 else int if name == "sample_count" else float
            data = part_of(cube, name, [sizes[dim] for dim in dims], ds.VISIBILITY.data, dtype)
            return xr.Variable(dims, data, {"units": units})

        return xr.Dataset(
            {name: variable(name, *form) for name, form in layout.items()}, self.coords
        )


def _axis(name: str, wavelengths: np.ndarray) -> xr.Variable:
    return xr.Variable(name, wavelengths, {"units": "1"})


def _variance(ds: xr.Dataset, flux: u.UnitBase) -> float:
    """Of a visibility of unit weight; zero if weights are only relative."""
    unit = parse_unit(ds.WEIGHT.attrs.get("units", "1")) if "WEIGHT" in ds else u.one
    return 1 / unit.to(flux**-2) if unit != u.one and unit.is_equivalent(flux**-2) else 0.0


def _primary_beam(ds: xr.Dataset, planes: Planes, axes: np.ndarray) -> dict[str, xr.Variable]:
    """Its width and its place on the map, if it is known and stays there."""
    if (fwhm := primary_fwhm(ds)) is None or not is_steady(axes, fwhm):
        return {}
    x, y = np.degrees(middle_pointing(axes)[:2]).round(9) + 0.0
    found = {"fwhm": ("frequency", planes.means(fwhm)), "x": ((), x), "y": ((), y)}
    coords = {f"primary_beam_{k}": xr.Variable(*v, {"units": "deg"}) for k, v in found.items()}
    return coords | {f"primary_{k}": ds[k].variable for k in ["beam_shape"] if k in ds.coords}
