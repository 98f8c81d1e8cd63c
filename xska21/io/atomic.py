"""Output that appears whole or not at all, and replaces nothing unasked."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xska21.core.errors import InputError

_ZARR_MARKERS = ("zarr.json", ".zgroup")


def require_free(target: Path, overwrite: bool) -> None:
    """Refuse a target that is taken, unless it may be replaced."""
    if not (target.exists() or target.is_symlink()):
        return
    if not overwrite:
        raise InputError(f"{target} exists; choose another name, or give overwrite=True")
    if target.is_dir() and not any((target / name).exists() for name in _ZARR_MARKERS):
        raise InputError(f"{target} is a directory but not a zarr store; remove it yourself")


@contextmanager
def staged(directory: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """A hidden folder to write ``names`` in. On success they move into ``directory`` together.

    A name that was not written is cleared there too, so that no stale result stays beside new ones.
    """
    if directory.exists() and not directory.is_dir():
        raise InputError(
            f"{directory} is a file, not a folder; choose another place for the output"
        )
    for name in names:
        require_free(directory / name, overwrite)
    created = [folder for folder in (directory, *directory.parents) if not folder.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".xska21-", dir=directory)).absolute()
    try:
        (scratch / "new").mkdir()
        yield scratch / "new"
        _swap(scratch, directory, names, overwrite)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        for folder in created:
            if not any(folder.iterdir()):
                folder.rmdir()


def _swap(scratch: Path, directory: Path, names: Sequence[str], overwrite: bool) -> None:
    for name in names:
        require_free(directory / name, overwrite)
    moves = [(directory / name, scratch / f"old-{name}") for name in names]
    moves += [(scratch / "new" / name, directory / name) for name in names]
    done = []
    try:
        for source, target in moves:
            if source.exists() or source.is_symlink():
                source.rename(target)
                done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
