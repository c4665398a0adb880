"""Two owners publish to their feeds, and every lookup is compared with a model. The fixed part has
empty, odd and large values, topics that differ only in case or in their last letter, repeats,
forgeries between rightful values, and a burst.

See [exploring](exploring.md).
"""

import time

from meshwatch.checks import needs
from meshwatch.checks.check import Footprint
from meshwatch.checks.context import Context
from meshwatch.checks.explore.driver import Driver, Service, answer_in, label_of
from meshwatch.checks.explore.explorer import explore
from meshwatch.explore.model import UNKNOWN
from meshwatch.explore.models.feeds import EARLIER, Feeds
from meshwatch.explore.steps import Answer, Call
from meshwatch.model.pace import ON_ALERT
from meshwatch.protocol import subjects
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json, dig
from meshwatch.spec import rules


class FeedDriver(Driver):
    async def reset(self) -> None:
        self._sent: dict[str, tuple[str, Json]] = {}

    async def perform(self, call: Call) -> Answer:
        if call.op == "register":
            await self.ctx.register(await self.roles.caller(call.by), "x04-owner")
            return Answer()
        owner, topic = call.args["owner"], call.args["topic"]
        if call.op == "get":
            return await self._get(call.by, owner, topic)
        payload = {"topic": topic, "kind": "state", "data": call.args["data"]}
        if padding := call.args.get("padding", 0):
            payload["data"] = [payload["data"], "x" * padding]
        sender, label = self.roles.sender(call.by), f"value {len(self._sent) + 1}"
        value = sender.build("emit", payload, ts=instant(time.time() - call.args.get("age", 0)))
        self._sent[value["id"]] = label, value
        await sender.publish(subjects.feed(owner, topic), value)
        return Answer(label)

    async def _get(self, role: str, owner: str, topic: str) -> Answer:
        reader = await self.roles.caller(role)
        answer = answer_in(await reader.call(subjects.FEED_GET, {"agent": owner, "topic": topic}))
        if answer.error:
            return answer
        found, value = dig(answer.value, "found"), dig(answer.value, "envelope")
        if found is not (value is not None):
            return Answer(f"`found` as {found}, with {'an' if value else 'no'} envelope")
        label = label_of(value, self._sent) if found else None
        its_own = (dig(value, "from"), dig(value, "payload", "topic")) == (owner, topic)
        return Answer(EARLIER if label == UNKNOWN and its_own else label)


SERVICE = Service(
    "feeds", Feeds, FeedDriver, rules.FEED_KEEPS_LATEST_VALUE, keys=2, calls=162, bytes=512 * 1024
)


@SERVICE.check(
    "x04",
    "Feeds agree with their model",
    sections=["6.6a", "18.3"],
    part="feeds",
    needs=[*needs.MESH, needs.CURRENT_WIRE, needs.part("feeds")],
    footprint=Footprint.METERED,
    every=ON_ALERT,
    leaves="a presence entry, and 18 small values for each owner key that later runs replace",
)
async def feeds(ctx: Context) -> str:
    return await explore(ctx, SERVICE)
