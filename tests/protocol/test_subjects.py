import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol import subjects

TOKENS = st.text("abXY09_-", min_size=1, max_size=6)


@given(st.lists(TOKENS, min_size=1, max_size=5), TOKENS)
def test_a_subject_comes_back_from_the_relay_path(tokens, instance):
    subject = ".".join(["mesh", *tokens])
    relayed = subjects.to_peer(subject, instance)
    assert subjects.covers(f"mesh.peer.{instance}.>", relayed)
    assert subjects.from_peer(relayed) == (subject, instance)


@pytest.mark.parametrize(
    "subject", ["mesh", "mesh.", "_INBOX.a", "meshy.a", "mesh.peer.b.a", "mesh.*.a", "mesh.a b", ""]
)
def test_a_foreign_reserved_or_malformed_subject_does_not_map(subject):
    with pytest.raises(subjects.Unmappable):
        subjects.to_peer(subject, "acme")


@pytest.mark.parametrize("instance", ["", "a.b", "*", ">", "a b"])
def test_an_instance_is_one_token(instance):
    with pytest.raises(subjects.Unmappable, match="one token"):
        subjects.to_peer("mesh.event.a.b", instance)


@pytest.mark.parametrize("relayed", ["mesh.peer.acme", "mesh.event.a.b"])
def test_only_the_relay_path_maps_back(relayed):
    with pytest.raises(subjects.Unmappable):
        subjects.from_peer(relayed)


@pytest.mark.parametrize(
    ("pattern", "subject", "covered"),
    [
        ("a.*", "a.b", True),
        ("a.*", "a.b.c", False),
        ("a.>", "a.b.c", True),
        ("a.>", "a", False),
        ("a.*", "a.>", False),
        ("a.b", "a.*", False),
    ],
)
def test_wildcards(pattern, subject, covered):
    assert subjects.covers(pattern, subject) is covered


def test_subjects_are_spelled_as_the_specification_has_them():
    assert subjects.inbox("A") == "mesh.agent.A.inbox"
    assert subjects.guarded_inbox("A") == "mesh.agent.A.inbox.guarded"
    assert subjects.event("d", "t") == "mesh.event.d.t"
    assert subjects.to_peer("mesh.agent.A.inbox", "acme") == "mesh.peer.acme.agent.A.inbox"
    assert set(subjects.table()) >= {
        "mesh.registry.register",
        "mesh.registry.register.*",
        "mesh.registry.deregister",
        "mesh.registry.discover",
        "mesh.registry.get.*",
        "mesh.presence.get",
        "mesh.task.*.update",
        "mesh.task.*.stream",
        "mesh.task.get.*",
        "mesh.feed.*.*",
        "mesh.feed.get",
        "mesh.heartbeat.*",
        "mesh.admission.guard",
        "mesh.admission.unguard",
        "mesh.rooms.*",
    }
