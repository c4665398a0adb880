"""The events that ring the bell, or that are said in passing."""

from meshwatch.engine import events
from meshwatch.tui import styled
from meshwatch.tui.app_base import AppBase
from meshwatch.tui.source import Source
from meshwatch.verdict.incidents import Incident


def announce(view: AppBase, source: Source, event: events.Event, *, named: bool) -> None:
    """`named` says which of several targets it is about."""
    about = f"{source.board.target.name}: " * named
    match event:
        case events.IncidentsChanged(_, opened) if opened:
            view.bell()
            view.say(f"{about}New incident: {', '.join(map(_headline, opened))}", "error")
        case _ if source is not view.source:
            pass
        case events.Marked(marker, cleared) if cleared:
            view.say(f'"{marker.text}" cleared: {cleared}', "warning")
        case events.Notice(_, text, warning=False):
            view.say(text)
        case events.CheckDeferred(id, reason) if id in view.awaited:
            view.awaited.discard(id)
            view.say(f"{id} {reason}", "warning")
        case events.CheckFinished(found) if found.id in view.awaited:
            view.awaited.discard(found.id)
            word = found.status if found.counts else found.cause
            view.say(f"{found.id} {word} after {styled.took(found.duration_ms)}")


def _headline(incident: Incident) -> str:
    """Without the detail, which the header has."""
    return str(incident).removesuffix(f": {incident.detail}")
