"""How faults are switched on a running lab, and how they are listed."""

import json
from collections import Counter
from functools import cached_property

import pytest
from click.testing import CliRunner

from meshwatch.cli.lab import list_faults
from meshwatch.lab.catalogue import all_faults, matching_faults
from meshwatch.lab.services.presence import Presence
from meshwatch.model.errors import InputError
from meshwatch.protocol import subjects
from meshwatch.protocol.keys import KeyPair
from tests.lab.services.clients import registered


async def test_faults_of_each_form_combine_and_are_mended_one_by_one(lab):
    agent, unknown = await registered(lab), KeyPair.generate().public

    async def report():
        return (await agent.call(subjects.PRESENCE_GET, {"node": unknown}))["payload"]

    healthy = await report()
    assert healthy == {"node": unknown, "status": "offline", "last_seen": None}
    names = ["presence-assumes-online", "presence-never-expires", "presence-omits-node"]
    for name in names:
        await lab.switch(name, broken=True)
    assert await report() == {"status": "online", "last_seen": None}
    await lab.switch(names.pop(), broken=False)
    assert await report() == healthy | {"status": "online"}
    for name in names:
        await lab.switch(name, broken=False)
    assert await report() == healthy
    assert type(lab.part(Presence)) is Presence


async def test_what_a_fault_remembers_goes_when_it_is_mended(lab):
    agent = await registered(lab)
    observer = await registered(lab)

    async def listed():
        return (await observer.call(subjects.DISCOVER, {"agent_ids": [agent.id]}))["payload"][
            "total"
        ]

    await lab.switch("registry-lists-the-departed", broken=True)
    await agent.call(subjects.DEREGISTER, {"agent_id": agent.id})
    assert await listed() == 1
    await lab.switch("registry-lists-the-departed", broken=False)
    await lab.switch("registry-lists-the-departed", broken=True)
    assert await listed() == 0


def test_every_fault_has_a_description():
    assert [name for name, it in all_faults().items() if it.description in ("", "None")] == []


@pytest.mark.parametrize(
    ("words", "found", "left_out"),
    [
        (["presence", "late"], "presence-counts-forgeries-late", "presence-down"),
        ([" Presence  LATE "], "presence-counts-forgeries-late", "feeds-store-forgeries-late"),
        (["milliseconds"], "presence-in-seconds", "presence-down"),
        (["r05"], "services-take-undated", "services-need-utc"),
        (["c18"], "drift-feeds-omit-null", "presence-down"),
        (["vouch-is-current"], "vouch-never-expires", "vouch-optional"),
    ],
)
def test_words_narrow_the_list(words, found, left_out):
    listed = CliRunner().invoke(list_faults, [*words, "--format", "json"]).stdout
    assert {found, left_out} & {it["name"] for it in json.loads(listed)} == {found}


def test_no_words_list_all_and_words_that_match_nothing_are_an_error():
    assert matching_faults([]) == list(all_faults().values())
    with pytest.raises(InputError, match="no fault matches 'presence zebra'"):
        matching_faults(["presence", "zebra"])


def test_faults_that_are_on_together_do_not_share_their_state():
    kinds = {kind: of for it in all_faults().values() for kind, of in it.effects.mixins.items()}
    names = Counter(
        (of, name)
        for kind, of in kinds.items()
        for name, member in vars(kind).items()
        if isinstance(member, cached_property)
    )
    assert [it for it, uses in names.items() if uses > 1] == []


async def test_the_lab_keeps_no_count_for_each_key_that_calls(lab):
    await registered(lab)
    before = set(lab.service_calls)
    await registered(lab)
    assert set(lab.service_calls) == before
