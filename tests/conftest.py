import os
from importlib.util import find_spec
from pathlib import Path

import hypothesis
import matplotlib as mpl
import numpy as np
import pytest

mpl.use("agg")
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("cupy").is_available():
        pytest.skip("there is no GPU")
    if item.get_closest_marker("ml") and not find_spec("numpyro"):
        pytest.skip("the ml extra is not installed")
    if item.get_closest_marker("radio") and not find_spec("pyuvdata"):
        pytest.skip("the radio extra is not installed")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def public_data():
    if "XSKA21_TEST_DATA" not in os.environ:
        pytest.skip("XSKA21_TEST_DATA does not name the folder of public data")
    return Path(os.environ["XSKA21_TEST_DATA"])
