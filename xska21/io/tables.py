"""CSV files as DataFrames."""

import warnings
from functools import partial
from pathlib import Path

import pandas as pd

from xska21.core.errors import InputError


def is_csv(path: Path) -> bool:
    """Whether the name is that of a CSV file, compressed or not."""
    return ".csv" in map(str.lower, path.suffixes)


def read_csv(path: Path) -> pd.DataFrame:
    """The table under the first row, whose headings commas, semicolons or tabs separate."""
    try:
        read = partial(pd.read_csv, path, encoding="utf-8-sig", comment="#", index_col=False)
        separator = max(",;\t", key=read(sep="\0", nrows=0).columns[0].count)
        # pandas would only warn of a row with too many values, and drop the last of them.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return read(sep=separator, skipinitialspace=True)
    except pd.errors.ParserWarning:
        raise InputError(
            f"{path} has more values than headings; use decimal points, and put the headings first"
        ) from None
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{path} is not CSV in UTF-8, with its headings first: {cause}") from None
