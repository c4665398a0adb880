"""One message to people, as JSON for programs and as text for a chat."""

import re
import time
from dataclasses import dataclass
from enum import StrEnum

from meshwatch.model.records import dump
from meshwatch.model.text import brief, span
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.verdict.decision import ADVICE

_LONGEST_FIELD = 1000
_LATE_SECONDS = 120
_LOOKALIKES = str.maketrans("<>`", "‹›'")
# Where to break up a mention, a URL, a host name, a Markdown link or an HTML entity.
_BREAKS = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\w\.)(?=[^\W\d])|(?<=\])(?=\()|(?<=&)(?=#?\w+;)")
_ZERO_WIDTH_SPACE = "\u200b"


class Occasion(StrEnum):
    BEGAN = "began"
    REMINDER = "reminder"
    CLEARED = "cleared"
    ROLLOUT = "rollout"
    WARNING = "warning"
    WARNING_CLEARED = "warning-cleared"


@dataclass(frozen=True)
class Notification:
    event: Occasion
    at: float
    verdict: str
    kind: str
    reason: str
    advice: str = ""
    rollout: str | None = None
    """Its name."""
    previous: str | None = None
    """The verdict that has cleared."""
    since: float | None = None
    """When what it reminds of, or what has cleared, began."""

    def to_json(self, target: str, now: float) -> Json:
        return dump(self) | {
            "target": target,
            "at": instant(self.at),
            "since": self.since and instant(self.since),
            "reason": brief(self.reason, _LONGEST_FIELD),
            "advice": brief(self.advice, _LONGEST_FIELD),
            "rollout": self.rollout and brief(self.rollout),
            "text": self._text(target, now),
        }

    def _text(self, target: str, now: float) -> str:
        where, lasted = quoted(target), span(self.at - (self.since or self.at))
        rollout = f"The rollout {quoted(self.rollout)}" if self.rollout else "A rollout"
        headline = {
            Occasion.BEGAN: f"{self.verdict} on {where}",
            Occasion.REMINDER: f"Still {self.verdict} on {where}, after {lasted}",
            Occasion.CLEARED: f"{self.verdict} on {where} again, after {lasted} of {self.previous}",
            Occasion.ROLLOUT: f"{rollout} on {where} ended in {self.verdict}",
            Occasion.WARNING: f"Warning on {where}",
            Occasion.WARNING_CLEARED: f"A warning on {where} has cleared",
        }[self.event]
        if now - self.at > _LATE_SECONDS:
            headline += time.strftime(" (as of %Y-%m-%d %H:%M UTC)", time.gmtime(self.at))
        # Any but the usual advice may hold names from the wire.
        advice = self.advice if self.advice in ADVICE.values() else quoted(self.advice)
        return "\n".join(filter(None, [headline, quoted(self.reason), advice]))


def quoted(text: str) -> str:
    """Text from the wire or a user, which must mention nobody and make no link in a chat.

    Slack and Mattermost share no escapes, but both show inline code as it is. Even there they act
    on <...>, and Slack links addresses, so those get lookalikes and invisible breaks.
    """
    line = brief(text.strip(), _LONGEST_FIELD).translate(_LOOKALIKES)
    return f"`{_BREAKS.sub(_ZERO_WIDTH_SPACE, line)}`" if line else ""
