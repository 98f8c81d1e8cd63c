"""Names for dask's tasks."""

from itertools import count
from uuid import uuid4

_made = count()


def fresh_token() -> str:
    """32 hex digits that no other call gives, and that sort in the order of the calls.

    Dask breaks ties in its order of work by name. With random names it would visit the parts of
    a reduction at random, holding the chunks on all their borders, and differently in each run.
    """
    return f"{next(_made):08x}{uuid4().hex[:24]}"
