"""A process's terms: the checks and options that it judges by. They are its first fact."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace

from meshwatch.engine.options import LoopOptions, fresh_for
from meshwatch.model.check_info import CheckInfo, Footprint
from meshwatch.model.facts import WatchBegan
from meshwatch.model.pace import is_constant, loops
from meshwatch.model.target import Target
from meshwatch.verdict.fold import Scope


def terms_of(target: Target, checks: Sequence[CheckInfo], options: LoopOptions) -> WatchBegan:
    looping = [check for check in checks if loops(check, target)]
    cheap = [check for check in looping if check.footprint is Footprint.CHEAP]
    # None of these changes what a pass means.
    setup = replace(target, baseline=None, daily_messages=None, daily_bytes=None)
    return WatchBegan(
        checks=tuple(check.id for check in checks),
        fresh_for={check.id: fresh_for(check, target, options) for check in looping},
        each_sweep=tuple(check.id for check in cheap if not is_constant(check, target)),
        sweeps=options.sweeps,
        settle=options.settle,
        max_slowdown=options.max_slowdown,
        loops=not options.once,
        setup=hashlib.sha256(ascii((setup, options.discover_nodes)).encode()).hexdigest()[:12],
        # Each `--lab` is a new mesh, which the last one's reds say nothing about.
        mesh=str(target.lab_state or os.urandom(6).hex()) if target.source == "lab" else "",
        max_lost=options.max_lost,
        each_broker=tuple(check.id for check in looping if check.per_node),
        one_broker=options.one_broker,
        continuity=options.roll_call,
    )


def scope_of(options: LoopOptions) -> Scope:
    if options.gate and not options.since_marker:
        return Scope.OWN
    return Scope.ROLLOUT if options.fitting else Scope.RECORD
