"""Edits of what a credential may do, to amend the `granted` method of the part that issues it."""

from collections.abc import Callable
from dataclasses import replace

from meshwatch.lab.authority import Permissions

GrantEdit = Callable[..., Permissions]


def may_publish(subject: str) -> GrantEdit:
    def edit(it: Permissions, *_holder: object) -> Permissions:
        denied = [each for each in it.deny_publish if each != subject]
        return replace(it, publish=[*it.publish, subject], deny_publish=denied)

    return edit


def may_hear(subject: str) -> GrantEdit:
    def edit(it: Permissions, *_holder: object) -> Permissions:
        denied = [each for each in it.deny_subscribe if each != subject]
        return replace(it, subscribe=[*it.subscribe, subject], deny_subscribe=denied)

    return edit
