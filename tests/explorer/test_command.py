"""`posteriori explore` when it cannot start."""

import socket
import sys

import pytest

from posteriori.cli import main


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    assert main(["explore", "--no-browser"]) == 1
    assert "pip install 'posteriori[explorer]'" in capsys.readouterr().err


def test_by_default_a_second_explorer_takes_another_port():
    pytest.importorskip("bokeh")
    from posteriori.explorer.server import _listening

    with _listening(None)[0] as first, _listening(None)[0] as second:
        assert first.getsockname() != second.getsockname()


def test_a_taken_port_is_named(capsys):
    pytest.importorskip("bokeh")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["explore", "--no-browser", "--port", str(port)]) == 2
    assert f"Port {port} is taken" in capsys.readouterr().err
