import pytest

from meshwatch.model.status import Status
from meshwatch.protocol import subjects
from tests.support import run_check, target_of


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("REGISTER", "registry.register"),
        ("DISCOVER", "mesh.peer.registry.discover"),
        ("to_peer", lambda subject, instance: subject),
        ("to_peer", lambda subject, instance: f"mesh.peer.{instance}.{subject[5:]}"),
        ("from_peer", lambda relayed: (relayed.split(".", 3)[3], "acme")),
    ],
)
async def test_a_wrong_table_or_rewrite_is_our_own_failure(lab, monkeypatch, name, wrong):
    monkeypatch.setattr(subjects, name, wrong)
    result = await run_check(target_of(lab), "t04")
    assert (result.status, result.part) == (Status.FAIL, "meshwatch"), result.detail
