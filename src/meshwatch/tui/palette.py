"""The palette: the lab's live faults, the named targets, the themes and the screen's actions."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from meshwatch.lab.remote import RemoteLab
from meshwatch.model.errors import InputError
from meshwatch.protocol.jsontext import Json
from meshwatch.tui.dialogs.picker import Command, Picker
from meshwatch.tui.keys import ACTIONS

if TYPE_CHECKING:
    from meshwatch.tui.app import ViewApp

# The one to show a newcomer: its check runs in every sweep, and the verdict turns at once.
_FIRST_FAULT = "broker-admits-anonymous"
_LAB_SECONDS = 2
_MOVES = ("down", "up", "page_down", "page_up", "top", "bottom", "right", "left", "open", "back")


async def open_palette(view: "ViewApp") -> None:
    def run(command: Command | None) -> None:
        if command is not None:
            view.call_later(command.run)

    mends, breaks = await _faults(view)
    commands = [*mends, *breaks[:1], *_own(view), *breaks[1:]]
    await view.push_screen(Picker(commands, "an action, a fault, a theme or a target"), run)


def _own(view: "ViewApp") -> Iterator[Command]:
    for name in view.targets:
        if name != view.source.board.target.name:
            yield Command(f"Switch to target {name}", "", partial(view.switch_target, name))
    for name in view.themes.all:
        yield Command(f"Theme {name}", "", partial(view.choose_theme, name))
    for name, action in ACTIONS.items():
        if name not in (*_MOVES, "palette") and hasattr(view.screen, f"action_{name}"):
            yield Command(action.help, view.keys[name], partial(view.run_action, name, view.screen))


async def _faults(view: "ViewApp") -> tuple[list[Command], list[Command]]:
    """What can be mended, and what can be broken."""
    target = view.source.board.target
    if not target.is_lab or view.readonly:
        return [], []
    lab = RemoteLab(target)
    try:
        state = await asyncio.wait_for(lab.state(), _LAB_SECONDS)
    except (InputError, TimeoutError):
        view.say("The lab's controls do not answer, so no faults are listed.", "warning")
        return [], []
    mends, breaks = [], []
    for fault in sorted(state["faults"], key=lambda fault: fault["name"] != _FIRST_FAULT):
        fits = fault["nodes"] <= state["nodes"] and fault["shape"] in ("full", state["shape"])
        if fault["live"] and fault["broken_on"]:
            mends.append(_switch(view, lab, fault, None, broken=False))
        elif fault["live"] and fits:
            singly = (
                range(1, state["nodes"] + 1) if fault["per_node"] and state["nodes"] > 1 else ()
            )
            breaks += [_switch(view, lab, fault, node, broken=True) for node in (None, *singly)]
    return mends, breaks


def _switch(
    view: "ViewApp", lab: RemoteLab, fault: Json, node: int | None, *, broken: bool
) -> Command:
    checks = " ".join([*fault["breaks"], *fault["drifts"]])
    what = fault["name"] + (f" on node {node}" if node else "")

    async def switch() -> None:
        try:
            await lab.switch(fault["name"], broken=broken, node=node)
        except InputError as error:
            view.refuse(error)
        else:
            view.say(f"{'Broke' if broken else 'Mended'} {what}; watch {checks}")

    name = f"{'Break' if broken else 'Mend'} {what}"
    return Command(name, f"{checks} · {fault['description']}", lambda: view.run_worker(switch()))
