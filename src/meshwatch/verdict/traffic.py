"""What the account of one path's numbered traffic means for the verdict."""

from meshwatch.model.coverage import Owed, State
from meshwatch.model.text import clock_time
from meshwatch.model.traffic import Fate, PathCount, Window

_WORDS = {
    Fate.LOST: "lost",
    Fate.MISSING: "not found yet, sent",
    Fate.UNREAD: "expired with our idle reader, sent",
    Fate.IGNORED: "not stored though the stream was up,",
    Fate.PUSHED_OUT: "pushed out by a limit that stood before, sent",
    Fate.REFUSED: "refused",
    Fate.UNTOLD: "neither confirmed nor received, sent",
    Fate.UNSENT: "not sent while no broker answered,",
    Fate.DUPLICATED: "stored twice",
}


def owed(count: PathCount) -> Owed:
    what, leave_out = count.path, f"leave it out with `--exclude {count.check}`"
    if count.lacking:
        return Owed(what, State.LEFT_OUT, count.trouble)
    if not count.opened:
        remedy = f"mend that (`meshwatch doctor` helps), or {leave_out}"
        return Owed(what, State.UNKNOWN, f"no numbered traffic: {count.trouble}", remedy)
    others = [f"{it.count} {_in_words(it)}" for it in count.windows if it.fate is not Fate.LOST]
    if lost := count.window(Fate.LOST):
        detail = ", ".join([f"{lost.count} of {count.stored} {_in_words(lost)}", *others])
        remedy = "roll back, and have senders repeat what they sent in that time"
        return Owed(what, State.FAILED, detail, remedy)
    detail = ", ".join([f"{count.stored} stored", f"{count.received} received", *others])
    if count.window(Fate.IGNORED) or count.window(Fate.UNREAD):
        remedy = "find out what became of others' traffic then; `meshwatch mark` accepts it"
        return Owed(what, State.UNKNOWN, detail, remedy)
    if count.window(Fate.MISSING):
        return Owed(what, State.UNKNOWN, detail, "wait for the next read", pending=True)
    if not count.storing:
        detail += f"; {count.trouble or 'the latest item was not stored'}"
        remedy = f"see why with `meshwatch run --only {count.check}`, or {leave_out}"
        return Owed(what, State.UNKNOWN, detail, remedy, pending=True)
    return Owed(what, State.SHOWN, detail)


def _in_words(window: Window) -> str:
    first, last = clock_time(window.first), clock_time(window.last)
    when = f"at {first}" if first == last else f"between {first} and {last}"
    return f"{_WORDS[window.fate]} {when}"
