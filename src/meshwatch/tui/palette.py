"""The palette: the screen's actions, the lab's live faults, the themes and the named targets."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from meshwatch.model.errors import InputError
from meshwatch.model.text import printable
from meshwatch.protocol.jsontext import Json
from meshwatch.tui.keys import ACTIONS

if TYPE_CHECKING:
    from meshwatch.lab.remote import RemoteLab
    from meshwatch.tui.app import ViewApp

# The one to show a newcomer first: its check runs in every sweep, and the verdict is at once.
_FIRST_FAULT = "broker-admits-anonymous"
_MOVES = ("down", "up", "page_down", "page_up", "top", "bottom", "right", "left", "open", "back")


class Command(NamedTuple):
    name: str
    about: str
    run: Callable[[], Any]

    def shown(self) -> Content:
        about = printable(f"  {self.about}", 300)
        return Content.assemble(printable(self.name, 200), (about, "dim"))


class Commands(Provider):
    async def startup(self) -> None:
        self._view = cast("ViewApp", self.app)
        faults = await self._faults()
        mends = [it for it in faults if it.name.startswith("Mend")]
        breaks = [it for it in faults if it not in mends]
        self._commands = [*mends, *breaks[:1], *self._own(), *breaks[1:]]

    async def discover(self) -> Hits:
        for command in self._commands:
            yield DiscoveryHit(command.shown(), command.run, printable(command.name))

    async def search(self, query: str) -> Hits:
        words = query.lower().split()
        for position, command in enumerate(self._commands):
            name = command.name.lower()
            if all(word in f"{name} {command.about.lower()}" for word in words):
                score = (all(word in name for word in words) + 1 / (position + 1)) / 2
                yield Hit(score, command.shown(), command.run, printable(command.name))

    def _own(self) -> Iterator[Command]:
        view, screen = self._view, self.screen
        for name in view.targets:
            if name != view.watching:
                yield Command(f"Switch to target {name}", "", partial(view.switch_target, name))
        for name in view.themes.all:
            yield Command(f"Theme {name}", "", partial(view.choose_theme, name))
        for name, action in ACTIONS.items():
            if name not in (*_MOVES, "palette") and hasattr(screen, f"action_{name}"):
                yield Command(action.help, view.keys[name], partial(view.run_action, name, screen))

    async def _faults(self) -> list[Command]:
        target = self._view.source.board.target
        if not target.is_lab or self._view.readonly:
            return []
        from meshwatch.lab.remote import RemoteLab

        lab = RemoteLab(target)
        try:
            state = await lab.state()
        except InputError as error:
            self._view.refuse(error)
            return []
        usable = [
            fault
            for fault in state["faults"]
            if fault["live"]
            and fault["nodes"] <= state["nodes"]
            and fault["shape"] in ("full", state["shape"])
        ]
        usable.sort(key=lambda fault: fault["name"] != _FIRST_FAULT)
        return [it for fault in usable for it in self._switches(lab, fault, state["nodes"])]

    def _switches(self, lab: "RemoteLab", fault: Json, nodes: int) -> Iterator[Command]:
        view, name = self._view, fault["name"]
        checks = [*fault["breaks"], *fault["drifts"]]

        async def switch(broken: bool, node: int | None) -> None:
            try:
                await lab.switch(name, broken=broken, node=node)
            except InputError as error:
                view.refuse(error)
            else:
                view.say(f"{'Broke' if broken else 'Mended'} {name}; watch {', '.join(checks)}.")

        def command(title: str, broken: bool, node: int | None = None) -> Command:
            about = f"{' '.join(checks)} · {fault['description']}"
            return Command(title, about, lambda: view.run_worker(switch(broken, node)))

        if fault["broken_on"]:
            yield command(f"Mend {name}", False)
            return
        yield command(f"Break {name}", True)
        for node in range(1, nodes + 1) if fault["per_node"] and nodes > 1 else ():
            yield command(f"Break {name} on node {node}", True, node)


class Palette(CommandPalette):
    def __init__(self) -> None:
        super().__init__([Commands], placeholder="An action, a fault, a theme or a target…")
