"""What the keys do to the watch and the world outside. Each may raise InputError to refuse."""

import os
import sys
import threading
import webbrowser
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from meshwatch.engine import clock
from meshwatch.engine.board import Row
from meshwatch.engine.options import loops
from meshwatch.model.errors import InputError
from meshwatch.model.text import counted
from meshwatch.protocol import sections

if TYPE_CHECKING:
    from meshwatch.tui.app import ViewApp


async def rerun(view: "ViewApp", row: Row) -> None:
    controls, check, target = view.source.controls, row.check, view.source.board.target

    def run(confirmed: bool | None) -> None:
        if confirmed:
            view.awaited.add(check.id)
            controls.rerun(check.id)

    if loops(check, target):
        run(True)
        return
    from meshwatch.tui.dialogs.confirm import Confirm

    view.permit(f"run {check.id}, which changes the mesh for good")
    question = f"Run {check.id} on {target.name}?"
    warning = f'"{check.title}" changes {" ".join(target.urls) or target.name} for good.'
    await view.push_screen(Confirm(question, warning, "Run it once"), run)


def cancel(view: "ViewApp", row: Row) -> None:
    view.source.controls.cancel(row.check.id)
    view.read_news()
    if row.running_since is None and row.cancelled is None:
        raise InputError(f"{row.check.id} is not running")


async def mark(view: "ViewApp") -> None:
    from meshwatch.tui.dialogs.prompt import Prompt

    controls = view.source.controls
    view.permit("drop a marker")

    def drop(text: str | None) -> None:
        if text and text.strip():
            controls.mark(text)

    await view.push_screen(Prompt("Marker", "deploy 0.6.2; the verdict counts afresh"), drop)


def export(view: "ViewApp") -> None:
    from meshwatch.store.bundle import default_name, write_bundle

    if view.source.cover:
        raise InputError("this is a bundle already")
    board = view.source.board
    history, baseline = board.history, board.baseline
    if history is None or baseline is None:
        raise InputError("nothing is recorded yet")
    said = str(view.source.verdict(clock.now()))

    def write() -> str:
        first = Path(default_name(board.target)).absolute()
        paths = (first.with_stem(f"{first.stem}-{it}") if it > 1 else first for it in count(1))
        path = next(path for path in paths if not path.exists())
        write_bundle(path, board.target, history, baseline, said)
        return f"Exported {path}"

    view.in_background(write)


def open_spec(view: "ViewApp", row: Row) -> None:
    """The check's first section; pressed again, its next."""
    urls = list(dict.fromkeys(filter(None, map(sections.url, row.check.sections))))
    if not urls:
        raise InputError(f"no section of {row.check.id} has a public page")
    after = urls.index(view.last_link) + 1 if view.last_link in urls else 0
    browse(view, urls[after % len(urls)])


def browse(view: "ViewApp", url: str) -> None:
    view.last_link = url
    # Without a desktop, the browser found would be a text one that takes over the terminal.
    if sys.platform == "darwin" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        view.say(f"Opening {url}")
    else:
        view.copy_to_clipboard(url)
        view.say(f"Copied {url}")


def copy(view: "ViewApp", text: str) -> None:
    view.copy_to_clipboard(text)
    view.say(f"Copied {counted(len(text.splitlines()), 'line')}.")
