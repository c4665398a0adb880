"""Blocks that say what a part of a check's exchange is for."""

from collections.abc import Iterator
from contextlib import contextmanager

from meshwatch.checks.context import Context
from meshwatch.spec.rule import Rule
from meshwatch.wire.errors import WireError


@contextmanager
def aside(ctx: Context) -> Iterator[None]:
    """What is sent in this block is evidence, and no part of a wire snapshot: it depends on the
    mesh's past, its other agents or its timing."""
    with ctx.tap.look() as asked:
        yield
    ctx.tap.set_aside(asked)


@contextmanager
def blamed_on(rule: Rule | None) -> Iterator[None]:
    """A silence or a malformed answer in this block breaks `rule`. Unlike `ctx.under`, getting
    through does not yet keep it."""
    try:
        yield
    except WireError as error:
        error.rule = error.rule or rule
        raise
