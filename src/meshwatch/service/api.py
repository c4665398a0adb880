"""The watcher's HTTP routes. `docs/team.md` describes those that are for other programs."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from meshwatch.engine import clock, events
from meshwatch.engine.questions import AnyQuestion, Question
from meshwatch.engine.watcher import Mark, Order, Stop
from meshwatch.engine.watchers.codec import TAG, encode
from meshwatch.model.errors import InputError, describe_mishap
from meshwatch.model.records import load
from meshwatch.model.text import brief, redact, unknown
from meshwatch.protocol.jsontext import Json, dig, parse_object
from meshwatch.reports.metrics import Metrics
from meshwatch.reports.verdicts import Standing, status_json
from meshwatch.service.client import WHO_HEADER
from meshwatch.service.exchange import Call
from meshwatch.service.feed import Feed
from meshwatch.service.guard import MAX_BODY_BYTES, Guard, RateLimit, Refusal, Role
from meshwatch.service.judges import Judges
from meshwatch.service.listener import BUSY
from meshwatch.service.promotion import Promotions
from meshwatch.verdict.decision import Decision, Verdict

MOST_STREAMS, MOST_QUESTIONS = 100, 16
_BODY_SECONDS, _STALL_SECONDS, _MARK_SECONDS = 5.0, 30.0, 8.0


class Served:
    """One target, and all that the routes keep for it."""

    def __init__(self, feed: Feed, judges: Judges) -> None:
        self.feed, self.judges, self.promotions = feed, judges, Promotions(feed)
        self.questions = Counter[Role]()
        """How many are waiting or being answered."""
        # Questions take CPU time from the checks. So they are answered one at a time, and each
        # kind has a budget of its own, which lets cheap ones overtake costly ones.
        self._one_question = asyncio.Lock()
        self._one_of_a_kind = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._work = RateLimit.of_cpu_time()

    async def answer(self, question: Question[Any]) -> bytes:
        async with self._one_of_a_kind[kind := type(question).__name__]:
            await asyncio.sleep(self._work.wait(kind))
            async with self._one_question:
                began = clock.now()
                try:
                    return await asyncio.to_thread(encode, await self.feed.watcher.ask(question))
                finally:
                    self._work.use(kind, clock.now() - began)


@dataclass(frozen=True)
class Asked:
    """A request that the guard has admitted."""

    request: web.Request
    role: Role
    body: Json

    @property
    def by(self) -> str:
        """Who asks: the name that the client claims, and the address that it came from."""
        name = brief(self.request.headers.get(WHO_HEADER, "").strip() or "someone", 60)
        return f"{name} at {self.request.remote}"


Handler = Callable[[Asked], Awaitable[web.StreamResponse]]


class Api:
    def __init__(self, targets: Mapping[str, Served]) -> None:
        self._targets = targets
        self._streams = Counter[Role]()
        """Open event streams, counted by role so that readers cannot keep an operator out."""
        self._scrapes = RateLimit.of_cpu_time()

    def app(self, guard: Guard, *, metrics: bool = True, watcher: bool = True) -> web.Application:
        routes: list[tuple[str, str, Role, Handler]] = []
        if metrics:
            routes += [
                ("GET", "/healthz", Role.ANONYMOUS, self._health),
                ("GET", "/metrics" if watcher else "/{any:.*}", Role.ANONYMOUS, self._metrics),
            ]
        if watcher:
            routes += [
                ("GET", "/v1/targets", Role.READER, self._names),
                ("GET", "/v1/verdict", Role.READER, self._verdict),
                ("POST", "/v1/flagger/{hook:confirm|rollback}", Role.READER, self._flagger),
                ("GET", "/v1/standing", Role.READER, self._status),
                ("GET", "/v1/events", Role.READER, self._events),
                ("POST", "/v1/questions", Role.READER, self._question),
                ("POST", "/v1/orders", Role.OPERATOR, self._order),
                ("POST", "/v1/judge", Role.OPERATOR, self._judge),
                ("*", "/{any:.*}", Role.READER, _no_such_route),
            ]
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        for method, path, needed, handler in routes:
            for each in (method, "HEAD") if needed is Role.ANONYMOUS else (method,):
                app.router.add_route(each, path, partial(_guarded, guard, needed, handler))
        return app

    async def _health(self, asked: Asked) -> web.Response:
        """One target's trouble is no reason to restart the others."""
        if any(it.feed.is_alive for it in self._targets.values()):
            return web.Response(text="ok\n")
        return web.Response(status=503, text="nothing is being watched\n")

    async def _metrics(self, asked: Asked) -> web.Response:
        address, began = asked.request.remote, time.thread_time()
        if self._scrapes.wait(address):
            raise Refusal(429, "the metrics would take the checks' time; ask less often")
        watches = [(it.feed.board, it.feed.verdict()) for it in self._targets.values()]
        write, kind = choose_encoder(asked.request.headers.get("Accept", ""))
        metrics = Metrics(watches, asked.request.query.getall("name[]", []))
        response = web.Response(body=write(metrics), headers={"Content-Type": kind})
        response.enable_compression()
        self._scrapes.use(address, time.thread_time() - began)
        return response

    async def _names(self, asked: Asked) -> web.Response:
        return web.json_response({"targets": list(self._targets)})

    async def _verdict(self, asked: Asked) -> web.Response:
        """Always 200, since Argo Rollouts takes any other status for an error, and aborts."""
        served = self._target(asked)
        after = asked.request.query.get("after")
        verdict = served.feed.verdict() if after is None else await served.promotions.verdict(after)
        report = status_json(_standing(served.feed, verdict))
        return web.json_response(report, headers={"Cache-Control": "no-store"})

    async def _status(self, asked: Asked) -> web.Response:
        feed = self._target(asked).feed
        return _json(encode(_standing(feed, feed.verdict())))

    async def _flagger(self, asked: Asked) -> web.Response:
        """Flagger reads only the status. A 200 goes on at a confirm hook, and aborts at a
        rollback hook."""
        served, canary = self._target(asked), asked.body
        if asked.request.match_info["hook"] == "rollback":
            verdict, wanted = served.feed.verdict(), Decision.ROLL_BACK
        else:
            is_deployed = canary.get("phase") in ("Progressing", "WaitingPromotion")
            names = [canary.get(it) for it in ("namespace", "name", "checksum")]
            deploy = hash(json.dumps([*names, is_deployed, asked.request.query.get("after")]))
            verdict, wanted = await served.promotions.verdict(deploy), Decision.PROCEED
        # The body goes into a Kubernetes event.
        return web.Response(status=200 if verdict.decision is wanted else 409, text=str(verdict))

    async def _events(self, asked: Asked) -> web.StreamResponse:
        feed, request = self._target(asked).feed, asked.request
        if self._streams[asked.role] >= MOST_STREAMS:
            raise Refusal(429, f"{MOST_STREAMS} readers are attached already")
        if not feed.is_alive:
            raise Refusal(503, f"{feed.target.name} is not being watched just now")
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers={**headers, "Cache-Control": "no-store"})
        position, may_order = request.headers.get("Last-Event-ID", ""), asked.role is Role.OPERATOR
        self._streams[asked.role] += 1
        try:
            with suppress(OSError):  # A reader that is dropped resumes from its last id.
                await response.prepare(request)
                while feed.is_alive:
                    news, position = feed.since(position), feed.position
                    frame = b'id: %s\ndata: {"now":%f,"may_order":%d,"events":%s}\n\n'
                    async with asyncio.timeout(_STALL_SECONDS):
                        await response.write(
                            frame % (position.encode(), clock.now(), may_order, news)
                        )
                    if position == feed.position:
                        await feed.wait(_STALL_SECONDS)
        finally:
            self._streams[asked.role] -= 1
            if request.transport and request.transport.get_write_buffer_size():
                request.transport.abort()
        return response

    async def _question(self, asked: Asked) -> web.Response:
        served, question = self._target(asked), _read(partial(_one_of, AnyQuestion), asked.body)
        if served.questions[asked.role] >= MOST_QUESTIONS:
            raise Refusal(429, f"{MOST_QUESTIONS} questions are waiting already")
        served.questions[asked.role] += 1
        answering = asyncio.create_task(served.answer(question))
        answering.add_done_callback(lambda _: served.questions.subtract([asked.role]))
        # Its thread cannot be cancelled, so it must keep its turn even if the client hangs up.
        return _json(await asyncio.shield(answering))

    async def _order(self, asked: Asked) -> web.Response:
        """A marker is answered once the verdict has taken it in, with its `Marked` event."""
        feed, order = self._target(asked).feed, _read(partial(_one_of, Order), asked.body)
        if isinstance(order, Stop):
            raise Refusal(403, "a watcher is stopped only on its own machine")
        if not isinstance(order, Mark):
            await feed.watcher.order(order, asked.by)
            return _json(b"null")
        began, stored = time.time(), asyncio.Queue[events.Marked]()

        def listen(event: events.Event) -> None:
            match event:
                case events.Marked(marker) if marker.by == asked.by and marker.at >= began:
                    stored.put_nowait(event)

        feed.listeners.append(listen)
        try:
            await feed.watcher.order(order, asked.by)
            return _json(encode(await asyncio.wait_for(stored.get(), _MARK_SECONDS)))
        except TimeoutError:
            raise Refusal(503, "the marker is not on record yet; look at its history") from None
        finally:
            feed.listeners.remove(listen)

    async def _judge(self, asked: Asked) -> web.Response:
        call = _read(partial(load, Call), asked.body)
        return _json(encode(await self._target(asked).judges.answer(call, asked.by)))

    def _target(self, asked: Asked) -> Served:
        name = asked.request.query.get("target", dig(asked.body, "metadata", "target"))
        if name is None and len(self._targets) > 1:
            raise Refusal(400, f"it has several targets, so name one of {', '.join(self._targets)}")
        for known, served in self._targets.items():
            if name is None or known.casefold() == str(name).strip().casefold():
                return served
        raise Refusal(404, unknown("target", name, self._targets))


async def _guarded(
    guard: Guard, needed: Role, handler: Handler, request: web.Request
) -> web.StreamResponse:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    role = guard.role_of(token if scheme.lower() == "bearer" else "")
    try:
        # Flagger cannot set a header, so its token comes in the body.
        in_body = role is Role.ANONYMOUS and "hook" in request.match_info
        if in_body:
            body = await _body(request)
            role = guard.role_of(str(dig(body, "metadata", "token") or ""))
        guard.admit(role, needed, request.remote)
        if role is not Role.ANONYMOUS:
            request.app[BUSY].add(request.protocol)
        return await handler(Asked(request, role, body if in_body else await _body(request)))
    except Refusal as refusal:
        return refusal.response()
    except InputError as error:
        return Refusal(422, redact(str(error))).response()
    except Exception as error:  # A request that goes wrong is no reason to stop watching.
        return Refusal(500, redact(describe_mishap(error))).response()
    finally:
        request.app[BUSY].discard(request.protocol)


async def _body(request: web.Request) -> Json:
    too_large = Refusal(413, f"a request may have {MAX_BODY_BYTES // 1024} KB")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return parse_object(await request.read()) or {}
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except web.RequestPayloadError:
        raise Refusal(400, "a request's body is not encoded as its headers say") from None
    except TimeoutError:
        raise Refusal(408, f"a request's body has to come within {_BODY_SECONDS:g} s") from None


async def _no_such_route(asked: Asked) -> web.Response:
    raise Refusal(404, f"there is no {asked.request.method} {brief(asked.request.path, 80)}")


def _one_of(kinds: Any, body: Json) -> Any:
    """The member of the union `kinds` that `body` names. `load` checks types, and refuses paths."""
    return load({it.__name__: it for it in get_args(kinds)}[body[TAG]], body)


def _read(read: Callable[[Any], Any], body: Json) -> Any:
    try:
        return read(body)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Refusal(400, "it cannot read that request; use the same release on both") from None


def _standing(feed: Feed, verdict: Verdict) -> Standing:
    return Standing(feed.target.info, feed.board.marker, verdict)


def _json(text: bytes) -> web.Response:
    return web.Response(body=text, content_type="application/json")
