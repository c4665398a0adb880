from contextlib import ExitStack

from meshwatch.checks.base.holdings import registration
from meshwatch.checks.harness.catalogue import all_checks
from meshwatch.engine import clock
from meshwatch.engine.watch import housekeeping
from meshwatch.engine.watch.pacing import Pacer
from meshwatch.mesh.session import Session
from tests.support import target_of


async def test_leftovers_whose_keys_are_in_use_wait_for_the_next_turn(lab, monkeypatch):
    session, turns, notices = Session(target_of(lab)), [], []
    key = session.keyring.derive("left over")
    session.journal.add(registration.kind, session.keyring.seal(key), {}).abandon()
    remove = housekeeping.remove_leftovers
    monkeypatch.setattr(housekeeping, "remove_leftovers", lambda it: turns.append(1) or remove(it))
    keeper = housekeeping.Housekeeping(
        session, [all_checks()["c14"]], Pacer(session.target), notices.append
    )

    with ExitStack() as leases:
        assert session.keyring.lease(key.public, leases)
        await keeper.chores()
        await keeper.chores()
    assert (len(turns), [it for it in notices if getattr(it, "text", None)]) == (1, [])
    assert session.journal.held() == {registration.kind: 1}

    later = clock.now() + 61
    monkeypatch.setattr(clock, "now", lambda: later)
    await keeper.chores()
    assert notices[-1].text == "removed 1 thing that an earlier run left"
    assert session.journal.held() == {}
