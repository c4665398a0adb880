"""Stands between the checks and a lab, and makes one change to one kind of answer."""

from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import web

from meshwatch.lab.bus import Listener
from meshwatch.lab.stage import Lab
from meshwatch.protocol import envelope
from meshwatch.protocol.jsontext import Json, dig, encode, parse_object
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.link import Delivery
from meshwatch.wire.serving import serve
from mutation.changes import Path, changed, possible, without_ids

OK = "ok"
_CONTENT = ("payload", "error")
_REFUSAL = {"code": "UNAUTHORIZED", "message": "refused", "retryable": False}


@dataclass(frozen=True, order=True)
class Mutant:
    request: str
    """A subject or a route, or the subject of an event."""
    outcome: str
    """`ok`, or which refusal."""
    change: str
    path: Path = ()

    def __str__(self) -> str:
        return f"{self.request} {self.outcome}: {self.change} {'.'.join(self.path)}".strip()


class Relay:
    api: str
    """The door's address through the relay."""

    def __init__(self, lab: Lab) -> None:
        self.mutant: Mutant | None = None
        self.changes = 0
        self.possible: set[Mutant] = set()
        """Those that would have changed an answer since `begin`."""
        self._lab = lab
        self._asked: dict[str, tuple[str, bytes]] = {}
        self._earlier: defaultdict[object, list[Json]] = defaultdict(list)
        self._successes: dict[str, Json] = {}

    async def attach(self, resources: AsyncExitStack) -> None:
        bus = self._lab.bus
        for pattern, listener in list(bus.listeners.items()):
            await bus.listen(pattern, self._noting(pattern, listener))
        self._publish, bus.publish = bus.publish, self._relay_message
        await bus.settled()
        self._http = await resources.enter_async_context(aiohttp.ClientSession())
        routes = [web.route("*", "/{path:.*}", self._relay_call)]
        self.api = await resources.enter_async_context(serve(routes))

    def begin(self, mutant: Mutant | None) -> None:
        self.mutant, self.changes, self.possible = mutant, 0, set()
        self._earlier.clear()

    def _noting(self, pattern: str, listener: Listener) -> Listener:
        def note(delivery: Delivery) -> None:
            if delivery.reply:
                question = encode(dig(parse_object(delivery.data), "payload") or {})
                self._asked[delivery.reply] = pattern, delivery.subject.encode() + question
            listener(delivery)

        return note

    async def _relay_message(self, subject: str, data: bytes, *more: Any, **named: Any) -> None:
        message = parse_object(data) or {}
        if key := self._key_of(message.get("from")):
            request, question = self._asked.pop(subject, (without_ids(subject), b""))
            outcome = dig(message, "error", "code") or OK
            if reason := dig(message, "error", "details", "reason"):
                outcome += f"/{reason}"
            unsigned = {name: value for name, value in message.items() if name != "sig"}
            mutated = self._mutate(request, outcome, question, unsigned)
            data = data if mutated is unsigned else encode(envelope.sign(mutated, key))
        await self._publish(subject, data, *more, **named)

    async def _relay_call(self, call: web.Request) -> web.Response:
        sent = await call.read()
        headers = {it: call.headers[it] for it in call.headers if it.lower() != "host"}
        url = self._lab.api + call.raw_path
        async with self._http.request(call.method, url, data=sent, headers=headers) as answer:
            status, body = answer.status, await answer.read()
        if (document := parse_object(body)) is not None:
            request, good = f"{call.method} {without_ids(call.path)}", status < 300
            mutated = self._mutate(
                request,
                OK if good else str(status),
                call.raw_path.encode() + sent,
                {"payload" if good else "error": document},
            )
            if ("error" in mutated) == good:
                status = 403 if good else 200
            body = encode(mutated.get("error", mutated.get("payload", {})))
        return web.Response(status=status, body=body, content_type=answer.content_type)

    def _key_of(self, public: object) -> KeyPair | None:
        keys = (getattr(part, "key", None) for part in self._lab.parts)
        return next((it for it in keys if isinstance(it, KeyPair) and it.public == public), None)

    def _mutate(self, request: str, outcome: str, question: bytes, answer: Json) -> Json:
        around = {name: value for name, value in answer.items() if name not in _CONTENT}
        content = {name: answer[name] for name in _CONTENT if name in answer}
        instead = {}
        if question and outcome == OK:
            self._successes[request] = content
            instead["refuse"] = {"error": _REFUSAL}
        elif question:
            instead["succeed"] = self._successes.get(request, {"payload": {}})
        # A cache that is never cleared, and one whose key leaves the question out.
        for name, memory in (("repeat the first", question), ("repeat the last", None)):
            earlier = self._earlier[request, memory]
            if question and earlier and earlier[0 if memory else -1] != content:
                instead[name] = earlier[0 if memory else -1]
            earlier.append(content)
        mutant = self.mutant
        if mutant is None:
            self.possible |= {Mutant(request, outcome, *it) for it in possible(answer)}
            self.possible |= {Mutant(request, outcome, name) for name in instead}
        if mutant is None or (mutant.request, mutant.outcome) != (request, outcome):
            return answer
        if mutant.path:
            mutated = changed(answer, mutant.change, mutant.path)
        else:
            mutated = around | instead.get(mutant.change, content)
        self.changes += mutated != answer
        return mutated
