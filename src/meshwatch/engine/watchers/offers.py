"""Changing a watcher's baseline and snapshots for a reader.

The watcher makes an offer and keeps it. An order only chooses from one, so a reader can record
nothing that the watcher has not seen, and nothing but what it was shown.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from meshwatch.engine.questions import BaselineOffer, DriftOffer
from meshwatch.engine.watcher import AcceptDrift, UpdateBaseline
from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.model.target import Target
from meshwatch.model.text import brief
from meshwatch.model.timeline import Run
from meshwatch.snapshots.folder import Snapshots, accept, load_snapshots
from meshwatch.store.baseline import Baseline, load_baseline, update_baseline, waive

T = TypeVar("T")
_MOST_KEPT = 32


class Offers:
    """Each method reads files, so call it in a thread. Each refuses with InputError."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._baselines: dict[str, tuple[Baseline, BaselineOffer]] = {}
        self._drifts: dict[str, tuple[Snapshots, dict[str, Result]]] = {}

    def of_baseline(self, latest: Sequence[Result], causes: Iterable[Run]) -> BaselineOffer:
        """`causes` are the runs behind the verdict, whose checks may have passed since."""
        shown = load_baseline(self._target)
        if not latest:
            raise InputError("there are no results yet")
        offer = BaselineOffer(
            _new_id(),
            shown.path.name,
            tuple(shown.proposals(latest)),
            tuple(shown.waivable([*latest, *causes])),
            tuple(shown.waivers),
        )
        _keep(self._baselines, offer.id, (shown, offer))
        return offer

    def update_baseline(self, order: UpdateBaseline, by: str) -> None:
        current, offer = _kept(self._baselines, order.offer)
        _require_offered(order.checks, [it.id for it in offer.proposals])
        _require_offered(order.waive, offer.waivable)
        _require_offered(order.withdraw, offer.waived)
        target, why = self._target, (order.ruling, order.reason)
        # What needs a ruling goes first, so that a refusal finds nothing written.
        if order.waive:
            current = waive(target, current, order.waive, *why, by=by)
        entries = [it for it in offer.proposals if it.id in order.checks]
        current = update_baseline(target, current, entries, *why, by=by)
        if order.withdraw:
            waive(target, current, order.withdraw, *why, withdraw=True, by=by)

    def of_drift(self, latest: Iterable[Result]) -> DriftOffer:
        if self._target.snapshots is None:
            raise InputError("no wire snapshots are in use: start with --snapshots DIR")
        shown = load_snapshots(self._target.snapshots)
        drifted = {it.id: it for it in latest if it.drift}
        drifts = {id: drift for id, it in drifted.items() if (drift := shown.drift(it))}
        offer = DriftOffer(_new_id(), drifts)
        _keep(self._drifts, offer.id, (shown, {id: drifted[id] for id in drifts}))
        return offer

    def accept_drift(self, order: AcceptDrift, by: str) -> None:
        shown, drifted = _kept(self._drifts, order.offer)
        _require_offered(order.checks, drifted)
        chosen = [result for id, result in drifted.items() if id in order.checks]
        accept(shown.folder, chosen, order.reason, shown, by=by)


def _keep(offers: dict[str, T], id: str, offer: T) -> None:
    offers[id] = offer
    for old in list(offers)[:-_MOST_KEPT]:
        offers.pop(old, None)


def _kept(offers: dict[str, T], id: str) -> T:
    if (offer := offers.get(id)) is None:
        raise InputError("this list is out of date, so nothing was written; open it again")
    return offer


def _new_id() -> str:
    return os.urandom(8).hex()


def _require_offered(chosen: Iterable[str], offered: Collection[str]) -> None:
    for name in chosen:
        if name not in offered:
            raise InputError(f"{brief(name, 80)} was not on the list; nothing was written")
