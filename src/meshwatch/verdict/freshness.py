"""When a result, or a verdict that a reader was sent, is too old to rely on."""

from meshwatch.verdict.decision import Decision, Reason, Verdict, hold

PULSE_SECONDS = 8.0
"""A loop that is watching stores a fact at least this often."""


def is_alive(last_stored: float, now: float) -> bool:
    """Whether a loop still watches. A kill leaves no fact, and a reboot sets the clock back."""
    return abs(now - last_stored) <= 4 * PULSE_SECONDS


def is_overdue(age: float, fresh_for: float, duration_ms: float) -> bool:
    """A slow check is allowed the time that its next run takes."""
    return age > fresh_for + 2 * duration_ms / 1000


def is_stale(
    finished: float | None, now: float, fresh_for: float, duration_ms: float, last_outage: float
) -> bool:
    """A result is stale if it is overdue, from before the last outage ended, or from an earlier
    watch, when `finished` is None."""
    if finished is None or finished < last_outage:
        return True
    return is_overdue(now - finished, fresh_for, duration_ms)


def as_it_stands(told: Verdict, *, stopped: bool, quiet: bool, stuck: bool) -> Verdict:
    """A watcher that has died or hangs cannot take its verdict back, so its reader must.

    quiet: its heartbeat is overdue
    stuck: it still answers, but its sweeps have stopped and its results are stale
    """
    if told.decision is Decision.ROLL_BACK:
        return told
    if stopped:
        advice = "Quit to see why, then start meshwatch again."
        return hold(Reason.CONCERN, "nothing is being watched", advice=advice)
    if quiet:
        advice = "If this lasts, quit and start again, on a machine with less to do."
        return hold(Reason.CONCERN, "the monitor does not answer", advice=advice)
    if stuck and told.decision is Decision.PROCEED:
        return hold(Reason.STALE, "stale results")
    return told


def before_recheck(told: Verdict) -> Verdict:
    """Until every check has run again, a PROCEED from before the deploy is shown as a HOLD."""
    if told.decision is Decision.PROCEED:
        return hold(Reason.WAITING, "waiting for every check to pass after this deploy")
    return told


def unheard(why: str, *, deployed: bool = False) -> Verdict:
    """For a client whose watcher gives it no verdict."""
    unjudged = "The deploy has run, and no verdict on it was heard. " * deployed
    advice = f"{unjudged}See that the watcher runs, and ask it with `meshwatch status`."
    return hold(Reason.STALE, why, final=True, advice=advice)
