"""From a name that `meshwatch fleet` shows to the agent's key.

A name proves nothing, since anyone may register any. So a name stays with those who held it when
it was first used here: the same key, or another that their node or their owner vouches for.
"""

from collections.abc import Collection

from meshwatch.model.errors import InputError, Unusable
from meshwatch.model.roll_call import Registration
from meshwatch.model.target import Target
from meshwatch.model.text import brief, few, unknown
from meshwatch.store.names import names_path, remember_name, remembered_names


class UnclearName(Unusable):
    def __init__(self, message: str) -> None:
        super().__init__(message, "agent")


def namesakes(name: str, agents: Collection[Registration]) -> list[Registration]:
    wanted = name.strip().casefold()
    return sorted((it for it in agents if it.name.strip().casefold() == wanted), key=_described)


def holders_of(
    name: str, agents: Collection[Registration], target: Target, *, all_seen: bool
) -> list[Registration]:
    """Those of `agents` that have this name and a right to it. They may be several replicas.

    Unless `all_seen`, the rightful one may be hidden, so a new name is not remembered."""
    listed, first = namesakes(name, agents), first_holder(name, target)
    if not listed:
        return []
    if first is None and not all(_same_owner(listed[0], it) for it in listed):
        raise ambiguous(name, listed)
    holders = [it for it in listed if first is None or _same_owner(first, it)]
    if first and not holders:
        raise UnclearName(
            f"'{brief(name, 80)}' was {_described(first)}, and now names only "
            f"{few(map(_described, listed))}, which may be a stranger's: give the key that you "
            f"mean, or take the name out of {names_path(target)}"
        )
    if all_seen and (first is None or first.key not in (it.key for it in holders)):
        remember_name(target, holders[0])
    return holders


def first_holder(name: str, target: Target) -> Registration | None:
    try:
        return remembered_names(target).get(name.strip().casefold())
    except InputError as error:
        raise UnclearName(str(error)) from None


def ambiguous(name: str, listed: Collection[Registration]) -> UnclearName:
    candidates = few(map(_described, listed), 6)
    said = f"{len(listed)} agents are called '{brief(name, 80)}': {candidates}"
    return UnclearName(f"{said}; give the key that you mean")


def not_listed(name: str, agents: Collection[Registration]) -> UnclearName:
    said = unknown("agent", name, sorted({it.name for it in agents}))
    return UnclearName(f"{said.removesuffix('?')}; `meshwatch fleet` lists the names")


def _same_owner(one: Registration, other: Registration) -> bool:
    return bool({one.key, one.node, one.owner} & {other.key, other.node, other.owner} - {""})


def _described(agent: Registration) -> str:
    version = f", version {agent.version}" * bool(agent.version)
    return f"{agent.key} (node {agent.node[:8]}…{version})"
