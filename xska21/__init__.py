"""21-cm cosmology on labelled, lazy arrays.

Importing the package registers the ``.ska`` accessor. Everything else, listed in
``__init__.pyi``, is imported at first use.
"""

import lazy_loader

from xska21 import accessor  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
