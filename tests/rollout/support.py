"""Rollouts in the test's own event loop, around a deploy that the test carries out."""

from meshwatch.cli.gating import narrator
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.model.facts import AfterDeploy
from meshwatch.rollout.plan import Wishes
from meshwatch.rollout.runner import RolloutRunner

WITNESSES = tuple(it.id for it in Selection().witnesses())


def runner(target, *, only=("c16",), witnesses=WITNESSES, name="staged", timeout=60, **options):
    selection = Selection(only=only, exclude=tuple({*WITNESSES} - {*witnesses}))
    wishes = {it: options.pop(it) for it in ("version", "max_outage") if it in options}
    loop = LoopOptions(**{"interval": 0.3, "sweeps": 1, "settle": 2} | options)
    return RolloutRunner(target, Wishes(name, selection, timeout, **wishes), loop, narrator(False))


async def roll_out(target, work, **options):
    async def deploy():
        await work()
        return AfterDeploy()

    return await runner(target, **options).whole(deploy, lambda outcome: None)


def breaking(lab, *names, **where):
    async def work():
        for name in names:
            await lab.switch(name, broken=True, **where)

    return work


def fates(outcome):
    return {it.check or it.what: it.state for it in outcome.verdict.coverage}
