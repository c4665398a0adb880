"""The built-in adapter's commands, given bad input. c12, c13 and c15 cover the rest."""

import pytest

from meshwatch.agent import adapter
from meshwatch.agent.adapter_state import State


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "usage:"),
        (["contacts", "allow", "../identity.json"], "is not an agent's key"),
        (["ack", "nothing"], "no pending message"),
        (["start", "--inbox", "--name", "a"], "identity.json"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(tmp_path, monkeypatch, capsys, arguments, said):
    monkeypatch.setenv("MESH_ADAPTER_STATE", str(tmp_path))
    State(tmp_path).file({"id": "kept"})
    with pytest.raises(SystemExit, match="2"):
        adapter.main(arguments)
    assert said in capsys.readouterr().err
    assert State(tmp_path).pending() == [{"id": "kept"}]


def test_it_needs_a_state_folder(monkeypatch, capsys):
    monkeypatch.delenv("MESH_ADAPTER_STATE", raising=False)
    with pytest.raises(SystemExit, match="2"):
        adapter.main(["inbox", "--json"])
    assert "MESH_ADAPTER_STATE must be set" in capsys.readouterr().err
