"""Keeping a witness's mailbox from setting off the server's audit alert.

The server attaches a consumer to each mailbox within five minutes, and raises an alert about one
that is an hour old and has none. It does not attach to a name twice until it restarts, so a key
that has had a mailbox before may never get one. A witness with such a key is renewed in time.
"""

from meshwatch.checks.context import Context
from meshwatch.protocol import subjects
from meshwatch.protocol.jsontext import Json
from meshwatch.wire import jetstream
from meshwatch.wire.errors import NotGranted, Silence

_CONSUMER = "audit_witness"
_LONGEST_UNAUDITED = 1800


async def will_object(ctx: Context, details: Json, age: float) -> bool:
    """`details["unaudited"]` has the witness's agents, until the audit is seen to have them."""
    if age < _LONGEST_UNAUDITED or not details.get("unaudited"):
        return False
    if "mailboxes" in ctx.target.lacks:
        return False
    link = ctx.links[0] if ctx.links else await ctx.connect("audit")
    for agent in details["unaudited"]:
        verb = f"CONSUMER.INFO.{subjects.mailbox_stream(agent)}.{_CONSUMER}"
        try:
            answer = await jetstream.call(link, verb)
        except (Silence, NotGranted):
            return True  # Renewing is harmless, and the witness is not about this.
        if jetstream.error_code(answer) == jetstream.CONSUMER_NOT_FOUND:
            return True
    details["unaudited"] = []
    return False
