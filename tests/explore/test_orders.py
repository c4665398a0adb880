"""Which answers some order of events, or lawful lag, explains."""

import pytest

from meshwatch.explore.generators.manifests import MANIFEST
from meshwatch.explore.models.manifests import stored_form
from meshwatch.explore.models.registry import Registry
from meshwatch.explore.orders import Orders
from meshwatch.explore.steps import Answer, Call, key

GONE = Answer({}, "AGENT_UNAVAILABLE")
GET = Call("get", "stranger", {"agent": key("a")})
FIND = Call("discover", "stranger", {"agent_ids": [key("a"), key("b")]})


def sent(name, **members):
    return MANIFEST.plain(0) | {"name": name} | members


def register(name, by="a", **members):
    confirmed = {"status": "registered", "agent_id": key(by), "vouch": name}
    return Call("register", by, sent(name, **members)), Answer(confirmed)


def served(name, by="a", **members):
    return stored_form(key(by), sent(name, **members), name)


def got(name, **members):
    return GET, Answer(served(name, **members))


def listed(*manifests, call=FIND, **page):
    agents = [it | {"availability": "online"} for it in manifests]
    return call, Answer({"agents": agents, "total": len(agents)} | page)


def after(*steps):
    orders = Orders(Registry())
    for step in steps:
        assert orders.judge(step if isinstance(step, list) else [step]) is None
    return orders


def test_an_old_answer_is_lag_until_the_new_one_has_been_seen_and_never_after():
    orders = after(register("one"), got("one"), register("two"), got("one"))
    assert [it.call for it in orders.behind()] == [GET]
    assert orders.judge([got("two")]) is None
    assert orders.behind() == []
    objection = orders.judge([got("one")])
    assert objection.went_back
    assert objection.disagreement.rule.id == "registering-again-replaces"


def test_a_record_that_was_shown_cannot_be_denied_once():
    orders = after(register("one"), (GET, GONE), got("one"))
    assert orders.judge([(GET, GONE)]).disagreement.rule.id == "lookup-finds-registered-agents"


def test_each_view_and_each_agent_in_a_listing_may_lag_by_itself():
    orders = after(register("one"), register("two", "b"), got("one"), listed(served("two", "b")))
    assert [it.call for it in orders.behind()] == [FIND]


@pytest.mark.parametrize("last", ["one", "two"])
def test_overlapping_writes_may_end_either_way_but_the_same_for_every_view(last):
    both = [register("one"), register("two")]
    assert after(both, [got(last), listed(served(last))]).behind() == []
    other = {"one": "two", "two": "one"}[last]
    assert after(both, [got(last), listed(served(other))]).behind() != []


def test_a_read_beside_a_write_may_show_either_side_of_it():
    for name in "one", "two":
        assert after(register("one"), got("one"), [register("two"), got(name)]).behind() == []


def test_what_an_earlier_sequence_left_is_lag_only_at_first():
    old = GET, Answer(served("old"), leftover=True)
    orders = after(old)
    assert orders.behind() != []
    assert orders.judge([(GET, GONE)]) is None
    assert orders.judge([old]).disagreement.rule.id == "deregistered-agent-is-gone"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"meta": {"n": [1, True]}}, "meta.n[1]"),
        ({"meta": {"n": [1, 1], "more": 0}}, "meta.more"),
        ({"interaction": "service"}, "interaction"),
        ({"owner": "<node:2>"}, "owner"),
        ({"emits": [], "provider": None, "listed_at": "noon"}, None),
    ],
)
def test_the_whole_record_is_compared_but_for_what_a_registry_may_add(change, field):
    orders = after(register("one", meta={"n": [1, 1]}))
    objection = orders.judge([(GET, Answer(served("one", meta={"n": [1, 1]}) | change))])
    assert (objection and objection.disagreement.field) == field


def test_a_listing_may_be_cut_only_by_a_limit_or_a_cursor_and_counts_all():
    one, two = served("one"), served("two", "b")
    start = register("one"), register("two", "b"), listed(one, two)
    page = Call("discover", "stranger", FIND.args | {"limit": 1})
    after(*start, listed(two, call=page, total=2), listed(one, total=2, cursor="next"))
    assert after(*start).judge([listed(one, total=2)]).disagreement.field == "agents"
    assert after(*start).judge([listed(one, call=page)]).disagreement.field == "total"


def test_browsing_may_leave_an_agent_out_until_it_has_listed_it():
    browse = Call("discover", "stranger", {"node": "<node:1>"})
    start = register("one", visibility="public"), listed(call=browse)
    assert after(*start).behind() == []
    orders = after(*start, listed(served("one", visibility="public"), call=browse))
    assert orders.judge([listed(call=browse)]) is not None
