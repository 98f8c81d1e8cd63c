import sys

import pytest

from xska21.cli.main import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process; gives its output, or the line that it exits with."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["xska21", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return call
