"""An option that takes one value keeps the last of several, and says so."""

import shlex

import pytest
from typer.testing import CliRunner

from hf_pretrain.cli import inference_commands
from hf_pretrain.cli.main import app


@pytest.fixture
def parse(monkeypatch):
    """Return a function that runs `embed` with more options, and gives the options that reach the function."""
    calls = []
    monkeypatch.setattr(inference_commands, "call", lambda name, given: calls.append(given))

    def run(line):
        result = CliRunner().invoke(app, shlex.split(f"embed model --data a.xlsx --out a.npy {line}"))
        assert result.exit_code == 0, result.output
        return calls[-1]

    return run


@pytest.mark.parametrize("line", ["--sheet May --sheet June", "--sheet=May --documents --sheet June"])
def test_a_replaced_value_is_named(line, parse, caplog):
    assert parse(line)["sheet"] == "June"
    assert caplog.messages == ["--sheet takes one value, but was given 'May', 'June'. Using only the last."]


def test_so_is_a_flag_that_its_opposite_replaces(parse, caplog):
    assert parse("--header --no-header")["header"] is False
    assert "'--header', '--no-header'" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "--sheet May --sheet=May",
        "--text-column title --text-column body",
        "--overwrite --overwrite",
        "--separator --sheet --sheet May",
    ],
)
def test_there_is_no_warning_if_nothing_is_lost(line, parse, caplog):
    parse(line)
    assert caplog.messages == []
