"""What options are built from: types of values, and groups that become one argument."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import click

Command = Callable[..., Any]

_LARGEST = 1e9  # In effect infinite, but unlike infinity it can be stored.


class Factor(click.FloatRange):
    name = "times"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number of {self.name}.", param, ctx)
        return min(number, _LARGEST)


class Seconds(Factor):
    name = "seconds"

    def __init__(self, *, zero: bool = False) -> None:
        super().__init__(min=0, min_open=not zero)


class Percentage(Factor):
    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(str(value).strip().removesuffix("%"), param, ctx)


def choice(*words: str) -> "click.Choice[str]":
    return click.Choice(words, case_sensitive=False)


def stacked(options: Sequence[Callable[[Command], Command]]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda it, add: add(it), reversed(options), command)


def grouped(
    name: str,
    options: Sequence[Callable[[Command], Command]],
    gather: Callable[[dict[str, Any]], object],
) -> Callable[[Command], Command]:
    """Gives the command one argument, `name`, for all of `options`. `gather` makes it, and must
    remove their values from the dictionary that it gets."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**given: Any) -> Any:
            group = gather(given)
            return command(**given, **{name: group})

        return stacked(options)(call)

    return decorate
