"""How far this machine's clock is from the mesh's, by the times in the mesh's own answers."""

import time
from collections.abc import Iterable
from contextlib import suppress

from meshwatch.model.exchanges import exchanges
from meshwatch.model.result import Message
from meshwatch.model.text import span
from meshwatch.model.uptime import uptime
from meshwatch.protocol.instants import parse_instant
from meshwatch.protocol.jsontext import dig, parse_object

# Half of the least that the protocol allows anywhere, which is 60 s for a proof of identity.
SAFE_SECONDS = 30.0
_REMEMBERED_SECONDS = 600.0
_HTTP = "HTTP"


class MeshClock:
    def __init__(self) -> None:
        self._readings: dict[str, tuple[float, float]] = {}
        """By part, an uptime and the mesh's time then. So setting our clock shows at once."""

    @property
    def offset(self) -> float | None:
        """Seconds by which we are ahead. If any part agrees with us, the fault is not ours."""
        newest = max((at for at, _ in self._readings.values()), default=0)
        offsets = {
            part: time.time() - (theirs + uptime() - at)
            for part, (at, theirs) in self._readings.items()
            if at > newest - _REMEMBERED_SECONDS
        }
        # An HTTP date may be a proxy's.
        services = [offset for part, offset in offsets.items() if part != _HTTP]
        return min(services or offsets.values(), key=abs, default=None)

    @property
    def problem(self) -> str | None:
        if (offset := self.offset) is None or abs(offset) <= SAFE_SECONDS:
            return None
        way = "ahead of" if offset > 0 else "behind"
        return f"this machine's clock is {span(abs(offset))} {way} the mesh's"

    def now(self) -> float:
        """The mesh's time, as far as it is known."""
        return time.time() - (self.offset or 0)

    def read_answers(self, messages: Iterable[Message], elapsed_ms: float) -> None:
        """`elapsed_ms` is the present on the messages' own scale."""
        last = {it.part: it for it in exchanges(messages) if it.sent.kind == "nats"}
        for part, exchange in last.items():
            theirs = parse_instant(dig(parse_object(exchange.answer.body), "ts"))
            sent, answered = exchange.sent.at_ms, exchange.answer.at_ms
            if theirs is not None and answered - sent < SAFE_SECONDS * 1000 / 2:
                self._readings[part] = (
                    uptime() - (elapsed_ms - (sent + answered) / 2) / 1000,
                    theirs,
                )

    def read_date(self, header: str | None) -> None:
        from email.utils import parsedate_to_datetime  # It is slow to load.

        with suppress(ValueError, OverflowError):
            self._readings[_HTTP] = uptime(), parsedate_to_datetime(header or "").timestamp() + 0.5
