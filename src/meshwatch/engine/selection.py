"""Which checks a command works on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from meshwatch.checks.check import CheckInfo
from meshwatch.checks.index import check_index
from meshwatch.model.errors import InputError
from meshwatch.model.text import unknown
from meshwatch.protocol.sections import within


@dataclass(frozen=True)
class Selection:
    suites: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()
    profile: str = "all"

    def checks(self) -> list[CheckInfo]:
        """Raises InputError on an unknown id, or if nothing is left."""
        index = check_index()
        only, exclude = check_ids(self.only, index), check_ids(self.exclude, index)
        sections = [word for given in self.sections for word in given.split(",") if word.strip()]
        chosen = [
            check
            for check in index.values()
            if (check.id in only if self.only else self._in_profile(check))
            and check.id not in exclude
            and (not self.suites or check.suite in self.suites)
            and (not self.sections or any(within(s, w) for s in check.sections for w in sections))
        ]
        if not chosen:
            raise InputError("the selection matches no check; `meshwatch list` shows them all")
        return chosen

    def _in_profile(self, check: CheckInfo) -> bool:
        # Upstream's profiles hold live tests only.
        return self.profile == "all" or (
            check.profile == self.profile and check.suite != "fixtures"
        )


def check_ids(given: Iterable[str], known: Mapping[str, object]) -> list[str]:
    """Ids as people type them: in any case, and several at once with commas."""
    ids = [word.lower() for text in given for word in text.replace(",", " ").split()]
    for id in ids:
        if id not in known:
            raise InputError(unknown("check", id, known))
    return ids
