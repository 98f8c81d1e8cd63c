"""A sample of a scan, of bounded size, that depends on its coordinates and flags alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xska21.mapmaking.series import Series, nonzero
from xska21.numerics.random import stream

_SAMPLE_VALUES, _FEWEST_SERIES, _MOST_SERIES = 2**22, 4, 64
_CHANGE_VALUES, _FEWEST_CHANGES, _MOST_CHANGES = 2**19, 256, 2048


@dataclass(frozen=True)
class Sample:
    """Differences between spectra from all over a scan, and a few whole series, each ranked."""

    ranks: np.ndarray
    changes: np.ndarray
    weight: np.ndarray
    series: dict[tuple[int, ...], Series]

    @classmethod
    def of(cls, series: Series, index: tuple[int, int], share: float) -> Self:
        """Of the series at that ``index`` of time and dish, about that ``share`` of the scan."""
        rng, times = stream(0, "changes", *index), len(series.values)
        # Twice its share, in case others have none to give.
        count = min(times // 2, int(np.ceil(2 * share * _change_count(series.values))))
        first, second = rng.permutation(times)[: 2 * count].reshape(2, count)
        one, other = series.weight[first], series.weight[second]
        weight = 2 * one * other / nonzero(one + other)
        changes = (series.values[first] - series.values[second]) * (weight > 0)
        # The fullest come first; then two dishes in each stretch, which see the same sky.
        fullness = -int(np.count_nonzero(series.weight)).bit_length() // 2
        rank: tuple[int, ...] = (fullness, index[1] // 2, *index)
        whole = {rank: series.centred().astype(np.float32)} if times else {}
        return cls(rng.random(count), changes, weight, whole)

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """The best ranked of all."""
        ranks = np.concatenate([part.ranks for part in parts])
        best = ranks.argsort()[: _change_count(parts[0].changes)]
        changes = np.concatenate([part.changes for part in parts])[best]
        weight = np.concatenate([part.weight for part in parts])[best]
        series = sorted(item for part in parts for item in part.series.items())
        fitting = np.sum(np.cumsum([each.values.size for _, each in series]) <= _SAMPLE_VALUES)
        kept = series[: int(np.clip(fitting, _FEWEST_SERIES, _MOST_SERIES))]
        return cls(ranks[best], changes, weight, dict(kept))


def _change_count(spectra: np.ndarray) -> int:
    return int(np.clip(_CHANGE_VALUES // spectra.shape[1], _FEWEST_CHANGES, _MOST_CHANGES))
