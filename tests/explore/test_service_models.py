"""The models allow a server the lawful choices that no variant of the lab makes, and no more."""

import pytest

from meshwatch.checks.explore.driver import label_of
from meshwatch.explore.generators import a2a_tasks, boards, feeds, mailboxes, rooms, tasks
from meshwatch.explore.model import UNKNOWN
from meshwatch.explore.models.a2a_tasks import A2aTasks
from meshwatch.explore.models.feeds import EARLIER, Feeds
from meshwatch.explore.models.mailboxes import Mailboxes
from meshwatch.explore.models.rooms import Room, digest
from meshwatch.explore.models.tasks import SOUND_TIMES, Tasks
from meshwatch.explore.orders import Orders
from meshwatch.explore.steps import Answer, key


def verdict(model, *exchanges):
    """The rule that the last answer breaks, "behind" if only lag explains it, or None."""
    orders = Orders(model)
    *earlier, last = (
        [(call, it if isinstance(it, Answer) else Answer(it))] for call, it in exchanges
    )
    assert [orders.judge(it) for it in earlier] == [None] * len(earlier)
    if objection := orders.judge(last):
        return objection.disagreement.rule.id
    return "behind" if orders.behind() else None


@pytest.mark.parametrize(
    ("histories", "broken"),
    [
        (["1234"], None),
        (["34"], None),
        (["124"], None),  # A revision need not be in it.
        (["134"], "task-history-kept"),
        (["1234", "234"], "task-history-kept"),
        (["34", "234"], "task-history-kept"),
        (["12345"], "unlisted-transition-refused"),
    ],
)
def test_a_tasks_history_may_be_cut_to_one_length(histories, broken):
    task, budget = {"task": tasks.ONE}, {"revision": 1, "deadline": "2099-01-02T03:04:05Z"}
    writes = [
        tasks.OPEN(**task, status="working"),
        tasks.UPDATE(**task, status="input_required"),
        tasks.REVISE(**task, budget=budget),
        tasks.UPDATE(**task, status="working"),
        tasks.UPDATE(**task, status="submitted"),
    ]
    record = {"id": tasks.ONE, "state": "working", "budget": budget, "times": SOUND_TIMES}
    record |= {it: key(it) for it in ("requester", "responder")}
    reads = [(tasks.GET(**task), record | {"history": list(it)}) for it in histories]
    assert verdict(Tasks(), *zip(writes, "12345", strict=True), *reads) == broken


@pytest.mark.parametrize(
    ("pages", "broken"),
    [
        ([[2, 1], [0]], None),
        ([[1], [2], [0]], None),  # Short pages, and either order for the same time.
        ([[2, 1, 0]], "a2a-list-pages"),
        ([[2, 1], [1, 0]], "a2a-list-pages"),
        ([[0, 2], [1]], "a2a-list-shows-tasks"),
    ],
)
def test_a_list_may_be_paged_in_any_way_that_loses_nothing(pages, broken):
    made = [
        {
            "id": id,
            "status": {"state": "TASK_STATE_WORKING", "timestamp": f"2026-01-0{day}T00:00:00Z"},
        }
        for id, day in zip("abc", "122", strict=True)
    ]
    puts = [(a2a_tasks.PUT(task=it["id"], seq=0, status=it["status"]), None) for it in made]
    seen = [{"tasks": [made[n] for n in it], "seqs": [0] * len(it), "totalSize": 3} for it in pages]
    assert verdict(A2aTasks(), *puts, (a2a_tasks.LIST(pageSize=2), seen)) == broken


@pytest.mark.parametrize(
    ("seen", "broken"),
    [
        ([EARLIER, "value 1"], None),
        ([None, EARLIER], "behind"),
        (["value 1", EARLIER], "feed-keeps-latest-value"),
        (["value 2"], "feed-value-is-owners-alone"),
        ([UNKNOWN], "feeds-are-kept-apart"),
    ],
)
def test_a_feed_may_lag_behind_with_an_earlier_runs_value(seen, broken):
    feed = {"owner": key("a"), "topic": "0"}
    writes = [(feeds.PUBLISH(**feed), "value 1"), (feeds.PUBLISH("forger", **feed), "value 2")]
    assert verdict(Feeds(), *writes, *((feeds.GET(**feed), it) for it in seen)) == broken


@pytest.mark.parametrize(
    ("taken", "broken"),
    [
        (["a", "bc"], None),
        (["", "abc"], None),
        (["ac"], "mailbox-holds-mail"),
        (["ab", "bc"], "mailbox-holds-mail"),
    ],
)
def test_mail_may_come_late_but_only_once_and_in_order(taken, broken):
    sent = (mailboxes.REGISTER(), True), (mailboxes.SEND(to=key("a")), list("abc"))
    assert verdict(Mailboxes(), *sent, *((mailboxes.COLLECT(), list(it)) for it in taken)) == broken


@pytest.mark.parametrize(
    ("verdicts", "broken"),
    [
        (["hold"], None),
        (["pass", "hold"], None),
        (["pass"], "notes-are-kept-side-by-side"),
        (["hold", "hold"], "notes-are-kept-side-by-side"),
    ],
)
def test_a_later_note_may_replace_or_join_an_earlier_one(verdicts, broken):
    about = {"by": key(rooms.ONE), "digest": digest(b"f0")}
    linked = about | {"size": 1, "external": "s3://b/f0"}
    assert broken == verdict(
        Room(),
        (rooms.OPEN(privacy="capability"), None),
        (rooms.LINK(file="f0", location="s3://b/", size=1), linked),
        *((rooms.NOTE(file="f0", verdict=it), {}) for it in ("pass", "hold")),
        (rooms.NOTES(), {"notes": [about | {"verdict": it} for it in verdicts]}),
    )


def test_a_total_that_is_no_number_is_a_wrong_answer():
    listed = a2a_tasks.LIST(a2a_tasks.SHELF), [{"tasks": [], "seqs": [], "totalSize": "104"}]
    assert verdict(A2aTasks(), (a2a_tasks.SHELVE(), None), listed) == "behind"


def test_a_full_board_may_refuse_a_post_but_must_not_list_it():
    post = boards.POST(item="i0", title="t"), Answer(error="QUOTA_EXCEEDED")
    before = (rooms.OPEN(privacy="capability"), None), post
    assert verdict(Room(), *before, (boards.LIST(), {"items": []})) is None
    listed = {"items": [{"item_id": "i0", "title": "t"}]}
    assert verdict(Room(), *before, (boards.LIST(), listed)) == "board-lists-its-items"


def test_an_envelope_that_came_back_changed_is_shown_with_the_member():
    sent = {"1": ("mail 1", {"id": "1", "payload": {"n": 1}})}
    assert label_of({"id": "1", "payload": {"n": 1.0}}, sent) == "mail 1"
    assert label_of({"id": "1", "payload": {"n": True}}, sent) == "mail 1, with another `payload.n`"
    assert label_of(None, sent) == UNKNOWN
