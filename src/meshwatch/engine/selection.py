"""Which checks a command works on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from meshwatch.checks.harness.index import check_index
from meshwatch.model.check_info import EXPLORE, OWN, WITNESSES, CheckInfo
from meshwatch.model.errors import InputError
from meshwatch.model.text import unknown
from meshwatch.spec.sections import within


@dataclass(frozen=True)
class Selection:
    suites: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()
    profile: str = "all"
    own: Path | None = None
    """The folder of the operator's own checks."""

    def checks(self, *, witnesses: bool = False) -> list[CheckInfo]:
        """Raises InputError on an unknown id, or if nothing is left. Without `witnesses`, it has
        those only where they are named."""
        index = self.index()
        only, exclude = check_ids(self.only, index), check_ids(self.exclude, index)
        sections = [word for given in self.sections for word in given.split(",") if word.strip()]
        chosen = [
            check
            for check in index.values()
            if (check.id in only if self.only else self._in_profile(check))
            and check.id not in exclude
            and (check.suite != WITNESSES or witnesses or self.only or self.suites)
            and (not self.suites or check.suite in self.suites)
            and (not self.sections or any(within(s, w) for s in check.sections for w in sections))
        ]
        if not chosen and OWN in self.suites and self.own is None:
            raise InputError("the suite `own` is empty: name its folder with --checks")
        if not chosen:
            raise InputError("the selection matches no check; `meshwatch list` shows them all")
        return chosen

    def witnesses(self) -> list[CheckInfo]:
        """Those of a rollout: however few checks are chosen, all but the ones left out by name."""
        index = self.index()
        every = [id for id, check in index.items() if check.suite == WITNESSES]
        named = [id for id in check_ids(self.only, index) if id in every]
        return [index[id] for id in named or every if id not in check_ids(self.exclude, index)]

    def index(self) -> Mapping[str, CheckInfo]:
        """Every check that it can choose from."""
        if self.own is None:
            return check_index()
        from meshwatch.checks.harness.own import own_checks  # Slow to import.

        return {**check_index(), **own_checks(self.own)}

    def _in_profile(self, check: CheckInfo) -> bool:
        # Upstream's profiles hold live tests only, but for that of identity.
        live = check.suite not in ("fixtures", EXPLORE, WITNESSES) or check.profile == "identity"
        return self.profile == "all" or (check.profile == self.profile and live)


def split_ids(given: Iterable[str]) -> list[str]:
    """Ids as people type them: in any case, and several at once with commas. Each comes once."""
    return list(dict.fromkeys(",".join(given).lower().replace(",", " ").split()))


def check_ids(given: Iterable[str], known: Mapping[str, object]) -> list[str]:
    """As `split_ids`, but raises InputError for one that is not `known`."""
    ids = split_ids(given)
    for id in ids:
        if id not in known:
            raise InputError(unknown("check", id, known))
    return ids
