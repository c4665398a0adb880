"""The room left in JetStream: for bytes, for more mailboxes, and in the fullest mailbox.

A client sees its account's limits, and not the broker's or the server's own. Where the account
has none, nearing what a stock installation allows is a warning, and anything else is unknown.
"""

from collections.abc import Iterator
from dataclasses import replace

from meshwatch.mesh.access import Access
from meshwatch.mesh.session import Session
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.headroom import Headroom, Resource
from meshwatch.model.text import brief
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.wire import jetstream
from meshwatch.wire.errors import NotGranted, WireError
from meshwatch.wire.jetstream import number_in
from meshwatch.wire.link import Link
from meshwatch.wire.tap import Tap

_LOW_AT = 0.8
_STOCK_BYTES, _STOCK_MAILBOXES, _STOCK_MAILBOX_BYTES = 10**10, 500, 25 * 2**20
_MOST_MAILBOXES_ASKED = 3
_MAILBOX = subjects.mailbox_stream("")
_BOUNDS = (("max_bytes", "bytes"), ("max_msgs", "messages"))
_MORE_BYTES = "remove what is not needed, or raise the limit"
_SHOW_LIMIT = "give the account a JetStream disk limit that matches the broker's"


async def room(session: Session, tap: Tap, *, each_mailbox: bool) -> list[Headroom]:
    """One request, and with `each_mailbox` a few more, whose answers can be large."""
    if not session.urls:
        return []
    each_mailbox &= "mailboxes" not in session.target.lacks
    try:
        async with Access(session, tap) as access:
            link = await access.connect("headroom")
            # Finding JetStream on another broker sends an event, and `doctor` must leave nothing.
            if not session.looping and (link.server.jetstream_domain or not link.server.jetstream):
                raise Missing("only a watch looks for it beyond this broker")
            account = jetstream.described(await jetstream.call(link, "INFO")) or {}
            alone = link.server.cluster is None
            found = list(storage(account, alone=alone))
            if each_mailbox:
                streams = await _streams(link)
                found += [mailboxes(account, streams, alone=alone), await _fullest(link, streams)]
            return found
    except (WireError, Missing, Unusable) as error:
        why = f"cannot be seen ({brief(str(error))})"
        found = [Headroom(Resource.STORAGE, "disk", None, f"JetStream's storage {why}")]
        if each_mailbox:
            found.append(
                Headroom(Resource.MAILBOXES, "count", None, f"the room for mailboxes {why}")
            )
        return found


def storage(account: Json, *, alone: bool) -> Iterator[Headroom]:
    for tier, usage in _tiers(account).items():
        for kind, field in (("disk", "storage"), ("memory", "memory")):
            subject = f"{kind} {tier}".strip()
            used, limit = number_in(usage, field), number_in(usage, "limits", f"max_{field}")
            detail = f"JetStream uses {_size(used)} of {subject}"
            it = Headroom(Resource.STORAGE, subject, None, detail, _MORE_BYTES, used=used)
            if limit:
                detail += f", and the account allows {_size(limit)}"
                yield replace(it, low=used >= _LOW_AT * limit, detail=detail, limit=limit)
            elif kind == "disk" and alone and _nears(used, _STOCK_BYTES):
                detail += f", and a stock broker allows {_size(_STOCK_BYTES)}"
                yield replace(it, low=True, detail=detail, remedy=f"raise that, or {_SHOW_LIMIT}")
            elif kind == "disk":
                detail += ", and the broker's limit cannot be seen"
                yield replace(it, detail=detail, remedy=_SHOW_LIMIT)


def mailboxes(account: Json, streams: list[object] | None, *, alone: bool) -> Headroom:
    """Each is a stream, and reserves its full size. `streams` is None if they cannot be listed."""
    boxes = _mailboxes_among(streams or [])
    count = number_in(account, "streams") if streams is None else len(boxes)
    size = max((number_in(it, "config", "max_bytes") for it in boxes), default=_STOCK_MAILBOX_BYTES)
    replicas = max((number_in(it, "config", "num_replicas") for it in boxes), default=1)
    usage = _tiers(account).get(f"R{replicas}", account)
    reserved = number_in(usage, "reserved_storage") or sum(map(_reserved_by, streams or []))
    max_bytes, max_streams = (
        number_in(usage, "limits", it) for it in ("max_storage", "max_streams")
    )
    seen: dict[str, int] = {}
    stock = {"a stock server's INBOX_BUFFER_MAX_MAILBOXES": _STOCK_MAILBOXES}
    if max_streams:
        seen["the account's limit on streams"] = count + max_streams - number_in(usage, "streams")
    if size and reserved and max_bytes:
        seen["the account's disk limit"] = count + (max_bytes - reserved) // size
    elif size and reserved and alone and reserved <= _STOCK_BYTES:
        stock["a stock broker's `max_file`"] = count + (_STOCK_BYTES - reserved) // size
    bounds = seen | {name: most for name, most in stock.items() if _nears(count, most)}
    held = f"there are {'at most ' if streams is None else ''}{count} mailboxes"
    it = Headroom(Resource.MAILBOXES, "count", None, held, used=count)
    if bounds:
        name = min(bounds, key=bounds.__getitem__)
        most = max(bounds[name], count)
        # A limit on streams alone does not show that the disk has room.
        if (low := count >= _LOW_AT * most) or (max_bytes and (reserved or not size)):
            detail = f"{held}, and {name} leaves room for {most - count} more"
            remedy = "raise it, or new agents will get no mailbox"
            limit = most if name in seen else None
            return replace(it, low=low, detail=detail, remedy=remedy, limit=limit)
    return replace(it, detail=f"{held}, and how many more fit cannot be seen")


async def _streams(link: Link) -> list[object] | None:
    try:
        return await jetstream.listed(link, "STREAM.LIST")
    except NotGranted:
        return None


async def _fullest(link: Link, streams: list[object] | None) -> Headroom:
    """A mailbox also keeps what its agent has read, so only the unread mail counts."""
    it = Headroom(Resource.MAILBOXES, "fullest", None, "how full the mailboxes are cannot be seen")
    if streams is None:
        return it
    full = sorted(filter(_is_full, _mailboxes_among(streams)), key=_share, reverse=True)
    for box in full[:_MOST_MAILBOXES_ASKED]:
        name, held = str(dig(box, "config", "name")), number_in(box, "state", "messages")
        agent = name.removeprefix(_MAILBOX)
        try:
            reader = await jetstream.call(
                link, f"CONSUMER.INFO.{name}.{subjects.mailbox_consumer(agent)}"
            )
        except WireError:
            return it
        waiting = number_in(reader, "num_pending") + number_in(reader, "num_ack_pending")
        share = _share(box) * (1 if "error" in reader else min(waiting / max(held, 1), 1))
        if share >= _LOW_AT:
            detail = f"the mailbox of {brief(agent, 60)} is {share:.0%} full of unread mail"
            remedy = "bring the agent back before its oldest mail is dropped"
            return replace(it, low=True, detail=detail, remedy=remedy)
    if full[_MOST_MAILBOXES_ASKED:]:
        return replace(it, detail=f"{len(full)} mailboxes are nearly full, maybe of read mail")
    return replace(it, low=False, detail="no mailbox is nearly full of unread mail")


def _tiers(account: Json) -> dict[str, object]:
    """An account with limits for each number of replicas has none of its own."""
    tiers = account.get("tiers")
    if isinstance(tiers, dict) and tiers:
        return {brief(name, 20): tier for name, tier in tiers.items()}
    return {"": account}


def _mailboxes_among(streams: list[object]) -> list[object]:
    return [it for it in streams if str(dig(it, "config", "name")).startswith(_MAILBOX)]


def _reserved_by(stream: object) -> int:
    on_disk = dig(stream, "config", "storage") != "memory"
    return number_in(stream, "config", "max_bytes") if on_disk else 0


def _share(stream: object) -> float:
    """Of its limit on bytes or on messages, whichever is nearer."""
    limits = ((number_in(stream, "config", most), held) for most, held in _BOUNDS)
    return max((number_in(stream, "state", held) / n for n, held in limits if n), default=0)


def _is_full(stream: object) -> bool:
    return _share(stream) >= _LOW_AT


def _nears(used: float, usual_limit: float) -> bool:
    """Usage above the usual limit shows that the limit was raised, so that is no warning."""
    return _LOW_AT * usual_limit <= used <= usual_limit


def _size(size: int) -> str:
    unit, factor = next(it for it in (("GB", 1e9), ("MB", 1e6), ("kB", 0)) if size >= it[1])
    return f"{size / (factor or 1e3):.1f} {unit}"
