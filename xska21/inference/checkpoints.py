"""A chain so far, and the file from which chains resume."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from xska21.core.backend import Array, to_host
from xska21.core.errors import InputError
from xska21.io.atomic import staged
from xska21.io.formats import VERSION, VERSION_KEY, pop_version

_PARTS = ("state", "posterior", "sample_stats", "sums")


@dataclass(frozen=True)
class Record:
    """One chain after so many ``steps``. The ``sums`` are of each map, and of its square."""

    steps: int
    state: dict[str, Array]
    posterior: dict[str, np.ndarray] = field(default_factory=dict)
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    sums: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    """A file that belongs to one run, which its ``identity`` stands for."""

    path: Path
    identity: str

    @classmethod
    def of(cls, path: Path, *inputs: Any) -> Self:
        """For the run that these arrays, numbers and words define."""
        digest = hashlib.sha256()
        for item in inputs:
            is_array = getattr(item, "ndim", 0)
            digest.update(to_host(item).tobytes() if is_array else str(item).encode())
        return cls(path, digest.hexdigest())

    def load(self) -> list[Record] | None:
        """The chains, on the host, if there is a file yet."""
        if not self.path.exists():
            return None
        try:
            with np.load(self.path) as file:
                header, arrays = json.loads(file["header"].item()), dict(file)
        except (BadZipFile, EOFError, IsADirectoryError, KeyError, TypeError, ValueError):
            raise InputError(f"{self.path} is not a checkpoint; choose another name") from None
        pop_version(header, self.path)
        if header["identity"] != self.identity:
            raise InputError(
                f"{self.path} is of other data or options; repeat those, or choose another name"
            )

        def within(prefix: str) -> dict[str, np.ndarray]:
            return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

        return [
            Record(header["steps"], *(within(f"{chain}/{part}/") for part in _PARTS))
            for chain in range(header["chains"])
        ]

    def save(self, records: Sequence[Record]) -> None:
        """Replace the file, so that it is whole whenever the process is killed."""
        header = {"identity": self.identity, "steps": records[0].steps, "chains": len(records)}
        arrays = {
            f"{chain}/{part}/{name}": to_host(values)
            for chain, record in enumerate(records)
            for part in _PARTS
            for name, values in getattr(record, part).items()
        }
        with staged(self.path.parent, [], overwrite=True) as folder:
            with (folder / "chains").open("wb") as file:
                np.savez(file, header=json.dumps(header | {VERSION_KEY: VERSION}), **arrays)
            (folder / "chains").replace(self.path)
