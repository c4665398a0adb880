"""Updating the baseline from what is on the screen."""

from meshwatch.engine import clock
from meshwatch.model.errors import InputError
from meshwatch.model.text import counted
from meshwatch.store.baseline import RULINGS, Proposal, update_baseline
from meshwatch.tui.dialogs.decision import Choice, DecisionDialog
from meshwatch.tui.source import Source


def baseline_dialog(source: Source) -> DecisionDialog[Proposal]:
    """Raises InputError if there is nothing to decide."""
    board, now = source.board, clock.now()
    if problem := board.warnings.get("baseline"):
        raise InputError(problem)
    seen = [row.result for row in board.rows.values() if row.result and row.finished is not None]
    shown, target = board.baseline, board.target
    if shown is None or not seen:
        raise InputError("there are no results yet")
    if not (proposals := shown.proposals(seen)):
        raise InputError("the baseline already agrees with every result that it can record")

    def choice(proposal: Proposal) -> Choice[Proposal]:
        row = board.rows[proposal.id]
        stale = source.is_stale(row, now)
        change = f"{proposal.before or 'new'} → {proposal.after}"
        notes = " (downgrade)" * proposal.lowers + " (stale)" * stale
        label = f"{proposal.id:<4} {change + notes:<16} {row.check.title}"
        return Choice(proposal, label, not (proposal.lowers or proposal.after.is_red or stale))

    def record(chosen: list[Proposal], ruling: str | None, reason: str) -> str:
        update_baseline(target, shown, chosen, ruling, reason)
        return f"Recorded {counted(len(chosen), 'change')} in {shown.path}"

    proposals.sort(key=lambda proposal: (not proposal.lowers, not proposal.after.is_red))
    return DecisionDialog(
        f"Update the baseline of {target.name}",
        f"{counted(len(proposals), 'change')} to {shown.path.name}. "
        "A downgrade needs a ruling and a reason.",
        [choice(proposal) for proposal in proposals],
        record,
        RULINGS,
    )
