"""Deploys that lose what the mesh held. Each strikes when it is switched on, and again at every
restart while it is; what is made afterwards works, so only a witness can tell."""

from collections.abc import Callable
from functools import partial

from meshwatch.lab.faults import Action, Declared, fault, fault_for
from meshwatch.lab.services.admission import Admission
from meshwatch.lab.services.artifacts import Artifacts
from meshwatch.lab.services.documents import Documents
from meshwatch.lab.services.feeds import Feeds
from meshwatch.lab.services.presence import Presence
from meshwatch.lab.services.registry import Registry
from meshwatch.lab.services.rooms import Rooms
from meshwatch.lab.services.rosters import Rosters
from meshwatch.lab.services.streams import MAILBOXES, Streams
from meshwatch.lab.services.tasks import Tasks
from meshwatch.lab.stage import Lab
from meshwatch.spec import rules
from meshwatch.spec.rule import Rule
from meshwatch.wire import jetstream


def loss(name: str, rule: Rule, *others: Rule) -> Callable[[Action], Declared]:
    """Declare a fault. The function's docstring is its description."""
    return fault(f"deploy-{name}", breaks=rule.checks, rules=[rule, *others]).strikes


@loss("loses-registrations", rules.REGISTRATION_LASTS)
async def _registrations(lab: Lab) -> None:
    """The registry comes back empty."""
    lab.part(Registry).manifests.clear()
    lab.part(Presence).hosts.clear()


@loss("alters-manifests", rules.MANIFEST_LASTS)
async def _manifests(lab: Lab) -> None:
    """A migration drops the offerings of every stored manifest."""
    for stored in lab.part(Registry).manifests.values():
        stored[lab.dialect.offerings] = []


@loss("loses-listings", rules.LISTING_LASTS)
async def _listings(lab: Lab) -> None:
    """Discovery starts with an empty cache, though lookups by key still work."""
    lab.part(Registry).unindexed = set(lab.part(Registry).manifests)


@loss("loses-mail", rules.MAIL_LASTS)
async def _mail(lab: Lab) -> None:
    """Every mailbox is emptied."""
    for name in lab.part(Streams).named(MAILBOXES):
        await jetstream.call(lab.bus.link, f"STREAM.PURGE.{name}")


@loss("alters-mailboxes", rules.MAILBOX_SETTINGS_LAST)
async def _mailbox_settings(lab: Lab) -> None:
    """The mailboxes that exist begin to answer senders, though new ones do not."""
    for name in lab.part(Streams).named(MAILBOXES):
        config = lab.part(Streams).made[name] | {"no_ack": False}
        await jetstream.call(lab.bus.link, f"STREAM.UPDATE.{name}", config)


@loss("loses-tasks", rules.TASK_RECORD_LASTS)
async def _tasks(lab: Lab) -> None:
    """The task manager comes back with no records."""
    lab.part(Tasks)._plain.store.clear()
    lab.part(Tasks)._a2a.store.clear()


@loss("loses-feeds", rules.FEED_VALUE_LASTS)
async def _feeds(lab: Lab) -> None:
    """Every feed comes back without its value."""
    if lab.shape in Feeds.shapes:
        lab.part(Feeds)._values.clear()


@loss("loses-readers", rules.READER_PLACE_LASTS, rules.MAIL_READER_PLACE_LASTS)
async def _readers(lab: Lab) -> None:
    """Every durable consumer is deleted."""
    for stream in list(lab.part(Streams).made):
        for name in await jetstream.listed(lab.bus.link, f"CONSUMER.NAMES.{stream}"):
            await jetstream.call(lab.bus.link, f"CONSUMER.DELETE.{stream}.{name}")


@loss("loses-rooms", rules.ROOM_LASTS)
async def _rooms(lab: Lab) -> None:
    """The rooms service comes back with no rooms."""
    lab.part(Rooms).rooms.clear()


@loss("loses-guards", rules.GUARD_LASTS)
async def _guards(lab: Lab) -> None:
    """Admission comes back guarding nobody."""
    for agent in list(lab.part(Admission)._relays):
        await lab.part(Admission)._stop_relay(agent)


def _empty_in_every_room(member: str, lab: Lab) -> None:
    for room in lab.part(Rooms).rooms.values():
        getattr(room, member).clear()


for member, rule, what in (
    ("record", rules.ROOM_RECORD_LASTS, "comes back with an empty record"),
    ("drive", rules.ROOM_DRIVE_LASTS, "still lists its files, and their bytes are gone"),
    ("notes", rules.ROOM_NOTES_LAST, "comes back without the notes on its files"),
    ("board", rules.ROOM_BOARD_LASTS, "comes back with an empty board"),
    ("cursors", rules.ROOM_CURSORS_LAST, "forgets how far its members have read"),
):
    name = f"deploy-loses-room-{member.removesuffix('s')}s"
    fault_for(rule, name, f"Every room {what}.").strikes(partial(_empty_in_every_room, member))


@loss("loses-artifacts", rules.ARTIFACT_LASTS)
async def _artifacts(lab: Lab) -> None:
    """The artifact store still describes its objects, and their bytes are gone."""
    if lab.shape in Artifacts.shapes:
        for stored in lab.part(Artifacts)._objects.values():
            stored["data"] = None


@loss("loses-documents", rules.DOCUMENTS_LAST)
async def _documents(lab: Lab) -> None:
    """The registry comes back with no descriptors or evaluation records."""
    if lab.shape in Documents.shapes:
        lab.part(Documents)._stored.clear()


@loss("loses-rosters", rules.ROSTER_LASTS)
async def _rosters(lab: Lab) -> None:
    """Admission comes back with no rosters."""
    lab.part(Rosters)._stored.clear()
