"""A name leads to the operator's agent, and never to a stranger's that has taken it."""

import json
import re

import pytest

from meshwatch.fleet.names import UnclearName, holders_of
from meshwatch.lab.services.fleet import LabFleet
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.stage import Lab
from meshwatch.model.roll_call import Registration
from meshwatch.model.target import Target
from meshwatch.protocol.keys import KeyPair
from meshwatch.store.names import names_path
from tests.cli.test_own_checks import MANUAL
from tests.fleet.test_roll_call import Caller
from tests.support import meshwatch_beside

OURS = Registration("UOURS", "orders", "UNODE", owner="UOWNER")
THEIRS = Registration("UTHEIRS", "Orders", "UELSEWHERE")


@pytest.fixture
def target(tmp_path):
    return Target(lab_state=tmp_path)


def keys(target, *agents, all_seen=True):
    return [it.key for it in holders_of(" ORDERS", agents, target, all_seen=all_seen)]


def test_a_name_stays_with_the_node_or_owner_that_had_it_first(target):
    with pytest.raises(UnclearName, match=r"2 agents are called.*UOURS.*UTHEIRS"):
        keys(target, OURS, THEIRS)
    assert keys(target, THEIRS, all_seen=False) == ["UTHEIRS"]  # And is not remembered.
    assert keys(target, OURS) == keys(target, THEIRS, OURS) == ["UOURS"]
    with pytest.raises(UnclearName, match=r"was UOURS.*only UTHEIRS"):
        keys(target, THEIRS)
    moved, replica = (
        Registration("UA", "orders", "UB", owner="UOWNER"),
        Registration("UC", "orders", "UNODE"),
    )
    assert keys(target, moved, replica, THEIRS) == ["UA", "UC"]


@pytest.mark.parametrize("content", ["{", "[]", '{"names": {"orders": 1}}'])
def test_a_damaged_memory_is_named_and_not_replaced(target, content):
    names_path(target).write_text(content)
    with pytest.raises(UnclearName, match=r"names\.json"):
        keys(target, OURS)
    assert names_path(target).read_text() == content


def take_the_name(lab, name):
    key = KeyPair.generate()
    listed = lab.part(LabFleet).manifest_of(key, KeyPair.generate(), name)
    lab.part(Registry).manifests[key.public] = listed
    return key.public


async def test_a_namesake_is_not_asked_in_place_of_one_that_must_answer():
    async with Lab(agents=2) as lab:
        caller = Caller(lab, must_answer=("billing",))
        await caller.take()
        stranger = take_the_name(lab, "billing")
        await caller.take()
        ours = lab.part(LabFleet).agents[0].public
        assert ([it.key for it in caller.roll.replies], caller.roll.blind) == ([ours], None)

        names_path(caller.session.target).unlink()
        await caller.take()
    assert caller.roll.replies == ()
    assert ours in caller.roll.blind.detail and stranger in caller.roll.blind.detail


async def test_send_and_the_manuals_check_call_an_agent_by_its_name(tmp_path):
    (folder := tmp_path / "checks").mkdir()
    (folder / "orders.py").write_text(
        re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
    )
    async with Lab(agents=6) as lab:
        given, orders = lab.variables(), lab.part(LabFleet).agents[5].public
        mesh = ["--url", given["MESH_WS_URL"], "--creds", given["MESH_CREDS_FILE"]]

        async def check():
            own = ["--checks", folder, "--suite", "own", "--format", "json"]
            return json.loads((await meshwatch_beside("run", *mesh, *own)).stdout)["results"][0]

        async def send(name):
            return await meshwatch_beside("send", "request", "--to", name, *mesh, "--live")

        sent, mistyped = await send("Orders"), await send("odrers")
        assert (sent.returncode, f"Orders is {orders}" in sent.stdout) == (0, True), sent
        assert (mistyped.returncode, "did you mean 'orders'" in mistyped.stderr) == (2, True)

        stranger = take_the_name(lab, "orders")
        refused = await send("orders")
        assert refused.returncode == 2
        assert orders in refused.stderr and stranger in refused.stderr
        assert (await check())["detail"] == "orders answered"

        (folder / "orders.py").write_text(
            (folder / "orders.py").read_text().replace("7}})", "8}})")
        )
        said = "it is not so that orders knows the order: `output.ok.order` is 7, not 8"
        assert (await check())["detail"] == said
