"""How a long run tells its caller which stage it is in."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

#: Takes the name of a stage, and gives the context to run it in.
Progress = Callable[[str], AbstractContextManager[Any]]
