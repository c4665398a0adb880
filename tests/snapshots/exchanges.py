"""Made-up exchanges, with new ids, keys, times and signatures each time."""

import os
import time

from meshwatch.protocol import envelope
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.jsontext import encode
from meshwatch.protocol.keys import KeyPair
from meshwatch.snapshots.compare import drift_from, lines_of
from meshwatch.snapshots.normalise import normalise
from meshwatch.snapshots.order import written_form
from meshwatch.wire.tap import Tap
from tests.support import make_result


class Exchange:
    def __init__(self):
        self.tap, self.us, self.service = Tap(), KeyPair.generate(), KeyPair.generate()
        self._replies = {}

    def ask(self, payload=None, link="asker", subject="mesh.registry.get"):
        request = envelope.build("request", self.us, V0_3, payload=payload or {})
        self._replies[request["id"]] = reply = f"_INBOX.{os.urandom(12).hex()}"
        self.tap.record("out", "nats", link, subject, encode(request), reply=reply)
        return request

    def answer(self, request, payload=None, link="asker", altered=None, **members):
        answer = envelope.answer(request, self.service, payload=payload, **members)
        return self.hear(answer | (altered or {}), link, self._replies[request["id"]])

    def hear(self, document, link="asker", subject="mesh.event.a.b"):
        self.tap.record("in", "nats", link, subject, encode(document))
        return self

    def call(self, payload):
        return self.answer(self.ask(), payload)

    def history(self):
        return normalise(self.tap.messages, time.time())

    def result(self, id="c23", **fields):
        return make_result(id, messages=tuple(self.tap.messages), at=time.time(), **fields)


def answering(*payloads):
    exchange = Exchange()
    for payload in payloads:
        exchange.call(payload)
    return exchange


def drift(seen, *recorded):
    histories = [lines_of(written_form(it.history())) for it in recorded]
    return drift_from(histories, lines_of(seen.history()))
