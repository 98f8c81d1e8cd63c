import re
import socket
import subprocess
import sys

import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from distributed import LocalCluster

import xska21 as xs
from tests.support import detections, files, skies

HOSTILE = "<script>alert(1)</script> {{ 7*7 }} $\\x$"


@pytest.fixture
def cube(tmp_path):
    _, bright, signal = skies.bright_sky(shape=(24, 16, 16))
    return files.write(tmp_path / "cube.fits", bright + signal, OBJECT=HOSTILE)


@pytest.mark.slow
def test_the_demo_recovers_its_true_spectrum(command, tmp_path):
    assert "report.html" in command("demo", "--n-mocks", 10)
    found, survey = xs.open(tmp_path / "xska21-demo/pspec.nc"), xs.simulate.demo_survey()
    truth = survey.assign(SKY=survey.HI).ska.pspec(bins=14)
    assert found.power.count() >= 12
    assert (np.abs(found.power - truth.power) / found.error).max() < 3


def test_run_writes_its_results_once_and_keeps_header_text_as_text(command, cube, tmp_path):
    assert "3 modes, chosen" in command("run", cube, "-o", "out", "--n-mocks", 2)
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7*7 }}" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert xs.open(tmp_path / "out/pspec.nc").attrs["noise"] == "included"
    assert "--overwrite" in command("run", cube, "-o", "out", "--n-modes", 5)
    assert (tmp_path / "out/report.html").read_text() == page
    assert "5 modes, as asked" in command(
        "run", cube, "-o", "out", "--n-modes", 5, "--n-mocks", 1, "--overwrite"
    )
    assert re.search(r"Modes removed +5", command("info", "out/cleaned.zarr"))


def test_a_signal_file_and_a_noise_level_reach_the_verbs(command, cube, tmp_path):
    (tmp_path / "pk.txt").write_text("# k P\n0.001 1e-5\n10 1e-5\n")
    command(
        "run",
        cube,
        "-o",
        "out",
        "--signal",
        "pk.txt",
        "--noise",
        "0.1mk",
        "--n-mocks",
        2,
        "--bins",
        3,
        "--no-flag",
    )
    cleaned = xs.open(cube).ska.clean()
    loss = cleaned.ska.transfer_function(n_mocks=2, bins=3, signal=lambda k: 1e-5)
    wanted = cleaned.ska.pspec(bins=3, transfer=loss, noise=1e-4 * u.K)
    xr.testing.assert_allclose(
        xs.open(tmp_path / "out/pspec.nc").power, wanted.power.compute(), rtol=1e-3, atol=0
    )


@pytest.mark.slow
def test_workers_and_a_scheduler_give_the_same_spectrum(command, cube, tmp_path):
    arguments = ["run", str(cube), "--n-mocks", "2", "-o"]
    command(*arguments, "threads")
    subprocess.run(
        [sys.executable, "-m", "xska21.cli.main", *arguments, "local", "--workers", "2"], check=True
    )
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster:
        command(*arguments, "remote", "--scheduler", cluster.scheduler_address)
    first, *others = (
        xs.open(tmp_path / name / "pspec.nc").power for name in ("threads", "local", "remote")
    )
    for other in others:
        xr.testing.assert_allclose(other, first, rtol=1e-4, atol=0)


@pytest.mark.gpu
def test_the_gpu_gives_the_same_spectrum(command, cube, tmp_path):
    for name, extra in (("cpu", []), ("gpu", ["--gpu"])):
        command("run", cube, "--n-mocks", 2, "-o", name, *extra)
    cpu, gpu = (xs.open(tmp_path / name / "pspec.nc").power for name in ("cpu", "gpu"))
    xr.testing.assert_allclose(gpu, cpu, rtol=1e-3, atol=0)


def test_info_describes_a_file_and_cannot_be_made_to_drive_the_terminal(command, cube):
    text = command("info", cube)
    assert "24 frequency × 16 y × 16 x" in text
    assert "1000 to 1023 MHz" in text
    xs.open(cube).assign_attrs(note="\x1b[2Jgone").ska.save("x.nc")
    assert "\\x1b[2Jgone" in command("info", "x.nc")


@pytest.mark.parametrize(
    ("prepare", "options", "message"),
    [
        (lambda p: files.write(p, **files.NO_FREQUENCY), [], "no frequency axis.*give --frequency"),
        (lambda p: p.write_bytes(files.write(p).read_bytes()[:5000]), [], "truncated"),
        (lambda p: files.write(p, np.zeros((12, 6, 8))), [], "every voxel is flagged"),
        (files.write, ["--n-modes", 40], "40 modes leave nothing of 12 channels"),
        (files.write, ["--noise", "0.5"], "with its unit"),
        (files.write, ["--noise", "weight"], "inverse variance"),
        (files.write, ["--workers", 1, "--scheduler", "x"], "exclude each other"),
        (files.write, ["-o", "cube.fits"], "is a file, not a folder"),
        (lambda p: None, [], "there is no file"),
    ],
)
def test_a_fault_is_one_line_and_leaves_nothing(
    command, capsys, tmp_path, prepare, options, message
):
    prepare(tmp_path / "cube.fits")
    assert re.fullmatch(f"error: .*{message}.*", command("run", "cube.fits", "-o", "out", *options))
    assert not capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_scheduler_that_does_not_answer(command, cube, monkeypatch):
    monkeypatch.setattr("xska21.cli.cluster._CONNECT_SECONDS", 0.5)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert "no dask scheduler answers" in command(
            "run", cube, "-o", "out", "--scheduler", address
        )


@pytest.mark.slow
def test_a_fault_on_a_worker_exits_non_zero_with_no_traceback(tmp_path):
    data = files.kelvin()
    data[4:] = np.nan
    arguments = [
        "run",
        files.write(tmp_path / "cube.fits", data),
        "-o",
        tmp_path / "out",
        "--n-modes",
        "6",
        "--workers",
        "1",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "xska21.cli.main", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: 6 modes leave nothing")


@pytest.mark.slow
def test_run_crosses_splits_and_galaxies_and_reports_every_check(command, tmp_path):
    survey, galaxies = detections.survey(0, 1), detections.galaxies(0)
    for number in range(2):
        survey.isel(split=number, drop=True).ska.save(f"half{number}.fits")
    rows = galaxies[["ra", "dec", "redshift"]].to_pandas().set_axis(["RA", "Dec", "Z"], axis=1)
    rows.loc[0, "Z"] = -9999
    rows.to_csv("g.csv")
    options = [
        "--galaxies",
        "g.csv",
        "--randoms",
        "uniform",
        "--galaxy-bias",
        1.3,
        "--n-modes",
        "4,5",
    ]
    options += ["--noise", "weight", "--n-mocks", 25, "--bins", 4, "--k-par", "0.03:", "--no-flag"]
    text = command("run", "half*.fits", "-o", "out", *options)
    assert "left out by crossing 2 splits" in text
    assert f"{len(rows) - 1:,} used, 0 outside the cube, 1 rows dropped" in text
    for name in ("pspec", "pspec_galaxies"):
        fit = xs.open(tmp_path / f"out/{name}.nc")
        assert fit.covariance.dims == ("n_modes", "k", "k_2")
        assert (np.abs(fit.amplitude - 1) < 4 * fit.amplitude_error).all()
        assert (fit.significance > 5).all()
    assert len(xr.open_datatree(tmp_path / "out/nulls.nc", engine="h5netcdf").children) == 3
    page = (tmp_path / "out/report.html").read_text()
    wanted = (
        "of splits",
        "with galaxies",
        "Ω_HI b r",
        "Null tests",
        "Stack on",
        "Hartlap",
        "k_par from 0.03",
        "k [h / Mpc]",
        "Δ² [mK2]",
    )
    assert [words for words in wanted if words not in page] == []


@pytest.mark.slow
def test_splits_with_no_noise_level_get_a_jackknife_and_must_share_a_grid(command, cube):
    other = xs.open(cube)
    other.assign(
        SKY=other.SKY + 1e-4 * np.sin(np.arange(other.SKY.size) ** 2).reshape(24, 16, 16)
    ).ska.save("b.zarr")
    assert "32 jackknife patches" in command(
        "run", cube, "b.zarr", "-o", "out", "--n-mocks", 2, "--bins", 3
    )
    other.isel(x=slice(12)).ska.save("c.nc")
    assert "split c.nc is on another grid than the first" in command("run", cube, "c.nc", "-o", "x")
    assert "named twice" in command("run", cube, cube, "-o", "x")
