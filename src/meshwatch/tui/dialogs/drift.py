"""Accepting what has drifted as another legal history."""

from meshwatch.model.errors import InputError
from meshwatch.model.result import Result
from meshwatch.snapshots.folder import accept, load_snapshots
from meshwatch.tui.dialogs.decision import DecisionDialog, OfferedChange
from meshwatch.tui.row_state import drift_words
from meshwatch.tui.source import Source


def drift_dialog(source: Source) -> DecisionDialog[Result]:
    """Raises InputError if there is nothing to decide."""
    board = source.board
    if (folder := board.target.snapshots) is None:
        raise InputError("no wire snapshots are in use: start with --snapshots DIR")
    shown = load_snapshots(folder)
    choices = [
        OfferedChange(result, f"{result.id:<4} {drift_words(drift)}", chosen=False)
        for row in board.rows.values()
        if (result := row.result) and row.finished is not None and result.drift
        if (drift := shown.drift(result))
    ]
    if not choices:
        raise InputError("nothing has drifted")

    def record(chosen: list[Result], _: str | None, reason: str) -> str:
        return f"Accepted {', '.join(accept(folder, chosen, reason, shown))} in {folder}"

    return DecisionDialog(
        f"Accept drift on {board.target.name}",
        "The exchange of each that you select is recorded as lawful, beside any earlier ones. "
        "That needs a reason.",
        choices,
        record,
    )
