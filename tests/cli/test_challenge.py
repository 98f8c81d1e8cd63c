import csv
import json
import re

import numpy as np
import pytest

import xska21 as xs
from tests.support.boards import survey
from xska21.cli.challenge import parse_methods, parse_options, parse_seeds

SMALL = ("--set", "channels=24,ra=330,338", "--set", "dec=[-34, -26]", "--set", "hours=50")


def test_a_scenario_is_changed_repeated_ranked_and_written(command, tmp_path):
    methods = ("-m", "pca,polynomial", "-m", "pca:n_modes=30", "--n-modes", 4)
    changes = (*SMALL, "--set", "point_sources.flux_cut=100 mJy", "--set", "strategy=uniform")
    printed = command("challenge", "ripple", *changes, *methods, "--seeds", "2-3")
    assert re.search(r"^1 +pca n_modes=4 +[\d.]+%", printed, re.MULTILINE)
    assert re.search(r"^pca n_modes=30 +30 modes leave nothing", printed, re.MULTILINE)
    folder = tmp_path / "xska21-challenge"
    board = xs.open(folder / "scoreboard.nc")
    design = xs.simulate.SCENARIOS["ripple"].but(
        **{"channels": 24, "ra": (330, 338), "dec": (-34, -26), "hours": 50, "strategy": "uniform"},
        point_sources=xs.sky.PointSources(flux_cut=0.1),
    )
    wanted = xs.compare(xs.simulate.survey(design, seed=3), "pca", n_modes=4)
    assert list(board.seed) == [2, 3]
    np.testing.assert_allclose(board.error[1, 0], wanted.error[0], rtol=1e-6)
    best, _, last = csv.DictReader((folder / "scoreboard.csv").read_text().splitlines())
    np.testing.assert_allclose(float(best["error"]), board.error[:, 0].mean(), rtol=1e-5)
    assert (last["ranking"], json.loads(last["options"])["n_modes"]) == ("", 30)
    assert all((folder / f"{n}.png").read_bytes()[1:4] == b"PNG" for n in ("radar", "residuals"))
    assert re.search(r"Ranking +1 pca n_modes=4", command("info", folder / "scoreboard.nc"))
    assert "--overwrite" in command("challenge")


def test_a_saved_survey(command, tmp_path):
    survey().ska.save(tmp_path / "survey.zarr")
    assert "omit --set" in command("challenge", "survey.zarr", "--seeds", 1)
    failed = command("challenge", "survey.zarr", "-m", "pca", "--n-modes", 40, "-o", "out")
    assert "no method could clean the survey (pca: 40 modes" in failed
    assert not (tmp_path / "out").exists()
    assert "out/radar.png" in command("challenge", "survey.zarr", "-m", "pca", "-o", "out")
    assert xs.open(tmp_path / "out/scoreboard.nc").n_modes == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["riple"], "did you mean 'ripple'"),
        (["missing.zarr"], "missing.zarr"),
        (["--set", "hours"], "name=value"),
        (["--set", "hour=3"], "did you mean 'hours'"),
        (["--set", "hours=many"], "hours must be"),
        (["--set", "leakage.fracton=0.1"], "did you mean 'fraction'"),
        (["--set", "beam.factor=1"], "no part of the sky"),
        (["-m", "pac"], "no method 'pac'"),
        (["-m", "pca,n_modes=4"], "pca:n_modes=4"),
        (["-m", "polynomial:n_modes=4"], "takes degree"),
        (["--seeds", "3-1"], "0,3,7 or 0-4"),
        (["--seeds", "0-99999999999"], "over 1,000"),
        (["--seeds", "1,1"], "twice"),
    ],
)
def test_a_fault_is_one_line_and_leaves_nothing(command, tmp_path, arguments, message):
    line = command("challenge", *arguments)
    assert re.fullmatch(f"error: .*{re.escape(message)}.*", line)
    assert not list(tmp_path.iterdir())


def test_options_as_people_type_them():
    assert parse_seeds(" 0, 4-6") == [0, 4, 5, 6]
    assert parse_methods("a, b+c") == [[("a", {})], [("b", {}), ("c", {})]]
    assert parse_methods("a:x=1e+3,y=2+b") == [[("a", {"x": 1e3, "y": 2}), ("b", {})]]
    typed = "band=900 MHz,1 GHz, pixel-size = .5,ripple=True,leakage=None,beam='airy',n=[1,2]"
    assert parse_options(typed) == {
        **{"band": ["900 MHz", "1 GHz"], "pixel_size": 0.5, "ripple": True},
        **{"leakage": None, "beam": "airy", "n": [1, 2]},
    }
