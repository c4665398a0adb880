"""A running command with all that it starts, and how a signal reaches each of them once.

With a terminal, the command stays in our process group, like any part of a pipeline. So prompts,
Ctrl+C, Ctrl+Z, `bg` and `fg` work with no help from us. Without one it gets a group of its own.

A signal that we get may have reached the command too: from the terminal, from `kill %1`, or from a
service manager that signals every process. Nothing in the signal says so. A canary does: an idle
process beside the command, which such a signal kills, and one meant for us alone does not.
"""

import errno
import os
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from shutil import which

from meshwatch.rollout.processes import Process, all_processes, our_children, with_descendants
from meshwatch.wire.inherited import undo_adjustments

_SHELL = "/bin/sh"


class Job:
    def __init__(
        self, words: Sequence[str], env: Mapping[str, str], stdout: int | None, has_terminal: bool
    ) -> None:
        """Raises OSError if it cannot start."""
        self._shares_group = has_terminal
        self._strangers = our_children()
        self._doomed: set[tuple[int, int]] = set()
        start = partial(
            subprocess.Popen,
            env=env,
            stdout=stdout,
            close_fds=False,  # Those that we opened close by themselves.
            process_group=None if has_terminal else 0,
            preexec_fn=undo_adjustments,
        )
        path = which(words[0]) or words[0]
        try:
            self.process = start(words, executable=path)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            self.process = start([_SHELL, "--", path, *words[1:]])  # A script with no #! line.
        self._group = os.getpgrp() if has_terminal else self.process.pid
        self._canary = self._new_canary()

    def close(self) -> None:
        if self._canary:
            self._canary.kill()
            self._canary.communicate()

    def relay(self, numbers: Collection[signal.Signals]) -> None:
        """Pass on signals that we got a moment ago. A process that has left the session, such as
        a server that the deploy started, has asked not to get them."""
        canary, self._canary = self._canary, self._new_canary()
        group_has_them = canary is not None and _cause_of_death(canary) in numbers
        if group_has_them and not self._shares_group:
            return
        tree = [it for it in self._tree() if it.session == os.getsid(0)]
        for number in numbers:
            self._send(number, tree, to_group=not group_has_them)

    def end(self, number: signal.Signals) -> None:
        """Signal the whole tree, whatever sessions it spans, and remember who is in it."""
        tree = self._tree()
        self._doomed |= {(it.pid, it.started) for it in tree}
        self._send(number, tree, to_group=True)

    def has_ended(self) -> bool:
        """The command, and all that it started."""
        return self.process.poll() is not None and not self._tree()

    def _send(self, number: signal.Signals, tree: list[Process], *, to_group: bool) -> None:
        targets = [it.pid for it in tree if it.group != self._group]
        if to_group and self._shares_group:
            # We are in that group, and so may be the script that runs us.
            targets = [it.pid for it in tree] or [self.process.pid] * (self.process.poll() is None)
        elif to_group:
            targets.insert(0, -self._group)
        stopped = [it.pid for it in tree if it.state == "T"]  # They act on it only once continued.
        for each, pids in ((number, targets), (signal.SIGCONT, stopped)):
            for pid in pids:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, each)

    def _tree(self) -> list[Process]:
        def is_root(it: Process) -> bool:
            if (it.pid, it.started) in self._doomed:
                return True
            is_child = it.parent == os.getpid() and it.pid not in self._strangers
            return is_child and (it.pid == self.process.pid or it.group == self._group)

        everyone = all_processes()
        tree = with_descendants(filter(is_root, everyone), everyone)
        return [it for it in tree if not it.has_ended]

    def _new_canary(self) -> "subprocess.Popen[bytes] | None":
        try:
            canary = subprocess.Popen(
                [_SHELL, "-c", "trap 'exit 3' QUIT; read _; exit 0"],  # Or QUIT leaves a core file.
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=None if self._shares_group else 0,
                # This rules out vfork, during which Ctrl+Z would stop the child and hang us.
                preexec_fn=undo_adjustments,
            )
        except OSError:  # An image may have no shell, and the command is running already.
            return None
        self._strangers.add(canary.pid)
        return canary


def _cause_of_death(canary: "subprocess.Popen[bytes]") -> int:
    """Let it end. Gives the signal that had reached it, or 0."""
    try:
        canary.communicate(timeout=1)
    except subprocess.TimeoutExpired:
        canary.kill()
    return abs(canary.wait())
