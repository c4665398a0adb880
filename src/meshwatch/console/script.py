"""How the mesh of a dry run answers."""

import re
from dataclasses import dataclass
from typing import Any

from meshwatch.console.compose import Outgoing, read_json
from meshwatch.console.draft import BadDraft, Field
from meshwatch.model.text import brief, unknown

SCRIPTS = {
    "success": None,
    "error": "error code",
    "fixture": "fixture",
    "unsupported": None,
    "silence": None,
}
"""Each kind, with the name of the detail that it takes."""


@dataclass(frozen=True)
class Script:
    kind: str = "success"
    detail: Any = None
    """An error's code, or a fixture's value."""

    @classmethod
    def read(cls, kind: str, detail: str = "") -> "Script":
        """Raises BadDraft."""
        if kind not in SCRIPTS:
            raise BadDraft(Field.SCRIPT, unknown("simulated answer", kind, SCRIPTS))
        if kind == "fixture":
            return cls(kind, read_json(detail, Field.SCRIPT, "fixture"))
        code = detail.strip().upper()
        if kind == "error" and not re.fullmatch(r"[A-Z][A-Z0-9_]{0,63}", code):
            raise BadDraft(
                Field.SCRIPT, f"'{brief(detail, 40)}' is not an error code such as RATE_LIMITED"
            )
        if kind != "error" and code:
            raise BadDraft(Field.SCRIPT, f"a simulated {kind} takes no error code or fixture")
        return cls(kind, code or None)

    def check(self, message: Outgoing | None) -> None:
        """Refuse an answer that `message`, or with None a subscription, could never get."""
        if message is None:
            fitting = ["success", "fixture", "silence"]
        elif not message.awaits_answer:
            fitting = ["success", "silence"]
        else:
            fitting = [kind for kind in SCRIPTS if message.agent or kind != "unsupported"]
        if self.kind not in fitting:
            raise BadDraft(
                Field.SCRIPT,
                f"this cannot be answered with `{self.kind}`; simulate {' or '.join(fitting)}",
            )
