"""The options that several commands share, each group handed over as one argument."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from meshwatch.checks.harness.index import check_index
from meshwatch.cli.terminal import warn
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.lab.launch import LabProcess
from meshwatch.model.check_info import OWN, SUITES, CheckInfo
from meshwatch.model.errors import InputError
from meshwatch.model.target import LAB_SHAPES, SETTINGS, Target, read_setting
from meshwatch.model.text import printable
from meshwatch.store import targets
from meshwatch.store.config import load_config

Command = Callable[..., Any]
NO_TARGET = "no target: name one with --target, --url, --lab or --reference, or set MESH_WS_URL"

_LARGEST = 1e9  # As good as endless, and it can still be stored.
_CONNECTION_FLAGS = ("creds", "api", "ca_file", "cert_file", "key_file", "dialect")
CHECK_FLAGS = (
    "baseline",
    "fixtures",
    "snapshots",
    "agent_cmd",
    "adapter_cmd",
    "resolver_cmd",
    "daily_messages",
    "daily_bytes",
    "checks",
)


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


@dataclass(frozen=True)
class TargetChoice:
    name: str | None = None
    lab: bool = False
    reference: bool = False
    faults: tuple[str, ...] = ()
    shape: str = "full"
    nodes: int = 1
    flags: Mapping[str, Any] = field(default_factory=dict)
    """Parsed settings from the command line, which override the source's."""
    others: tuple[str, ...] = ()
    """The names after the first, where --target may be repeated."""

    def each(self) -> list["TargetChoice"]:
        return [replace(self, name=it, others=()) for it in (self.name, *self.others)]

    def start_lab(self) -> LabProcess:
        return LabProcess(self.shape, self.nodes, self.faults)

    def resolve(self, lab_variables: Mapping[str, str] | None = None) -> Target:
        """Starts nothing. Without its variables, the lab's target only locates what is stored."""
        if self.lab:
            return targets.lab_target(lab_variables or {}, {"lab_shape": self.shape, **self.flags})
        if self.name is not None:
            return targets.named_target(self.name, self.flags)
        if self.reference:
            return targets.reference_target(self.flags)
        return targets.environment_target(self.flags)

    @property
    def own_checks(self) -> Path | None:
        return targets.own_checks_folder(self.name, self.flags)

    def named(self) -> Target:
        """`resolve`, for a command that makes no sense without a target."""
        if (target := self.resolve()).source == "none":
            raise InputError(NO_TARGET)
        return target

    @contextmanager
    def opened(self, checks: Sequence[CheckInfo] | None = None) -> Iterator[Target]:
        """The target, with its lab running. There may be none only if `checks` need none."""
        targets.refuse_oversize_files(self.resolve())
        if checks is None:  # A command that runs checks sees to its credential itself.
            _get_first_credential(self.resolve())
        if self.lab:
            with self.start_lab() as lab:
                yield self.resolve(lab.variables())
        elif checks is None or any(check.needs_target for check in checks):
            yield self.named()
        else:
            yield self.resolve()


def _get_first_credential(target: Target) -> None:
    from meshwatch.mesh.renewal import get_first_credential  # Slow to import.

    if news := get_first_credential(target):
        warn(printable(news.text))


def setting_option(name: str) -> Callable[[Command], Command]:
    setting = SETTINGS[name]
    return click.option(
        f"--{name.replace('_', '-')}",
        name,
        metavar=setting.metavar,
        help=f"{setting.help[0].upper()}{setting.help[1:]}.",
    )


def target_options(
    *, checks: bool = False, connects: bool = True, also: Sequence[str] = (), several: bool = False
) -> Callable[[Command], Command]:
    """Gives the command `where: TargetChoice`.

    checks:   it runs checks, so it takes their settings too
    connects: False for a command that only reads or writes what is stored about a target
    also:     the names of further settings that it takes
    several:  --target may be repeated
    """
    settings = (*(_CONNECTION_FLAGS if connects else ()), *(CHECK_FLAGS if checks else ()), *also)
    options = [
        click.option(
            "--target",
            "name",
            metavar="NAME",
            shell_complete=_complete_targets,
            multiple=several,
            help="A target in config.toml." + " Repeatable." * several,
        ),
        click.option(
            "--url",
            "urls",
            metavar="URL",
            multiple=True,
            help="Each broker's address, instead of MESH_WS_URL.",
        ),
        click.option("--lab", is_flag=True, help="A mesh of our own, on loopback."),
        click.option("--reference", is_flag=True, help="The protocol's public deployment."),
        *(lab_options() if connects else ()),
        *map(setting_option, settings),
    ]

    def gather(given: dict[str, Any]) -> TargetChoice:
        name, urls, lab, reference = map(given.pop, ("name", "urls", "lab", "reference"))
        others: list[str] = []
        if several:
            name, *others = list({it.strip().lower(): it for it in name}.values()) or [None]
        if sum(map(bool, (name is not None, urls, lab, reference))) > 1:
            raise click.UsageError("--target, --url, --lab and --reference exclude one another")
        shaping = {
            key: value for key in ("faults", "shape", "nodes") if (value := given.pop(key, None))
        }
        if shaping and not lab:
            raise click.UsageError("--fault, --shape and --nodes go with --lab")
        texts = {key: given.pop(key) for key in settings} | {
            "urls": ",".join(urls) if urls else None
        }
        flags = read_flags(texts)
        if others and (own := [it for it in flags if not SETTINGS[it].portable]):
            flag = own[0].replace("_", "-")
            raise click.UsageError(f"--{flag} is for one mesh; set it for each in config.toml")
        return TargetChoice(name, lab, reference, **shaping, flags=flags, others=tuple(others))

    return grouped("where", options, gather)


def read_flags(texts: Mapping[str, str | None]) -> dict[str, Any]:
    return {
        key: read_setting(key, text, "--url" if key == "urls" else f"--{key.replace('_', '-')}")
        for key, text in texts.items()
        if text is not None
    }


def lab_options() -> list[Callable[[Command], Command]]:
    return [
        click.option(
            "--fault",
            "faults",
            metavar="NAME",
            multiple=True,
            help="Start the lab with this fault. Repeatable.",
        ),
        click.option(
            "--shape",
            type=choice(*LAB_SHAPES),
            help="Which kind of mesh the lab is.  [default: full]",
        ),
        click.option(
            "--nodes",
            type=click.IntRange(1, 9),
            metavar="N",
            help="How many brokers the lab has.  [default: 1]",
        ),
    ]


def selection_options(command: Command) -> Command:
    """Gives the command `selection: Selection`. It goes below `target_options`."""
    ids: dict[str, Any] = {"metavar": "ID", "multiple": True, "shell_complete": _complete_checks}
    options = [
        click.option(
            "--suite",
            "suites",
            type=choice(*SUITES, OWN),
            metavar="NAME",
            multiple=True,
            help=f"Only these: {', '.join(SUITES)}, {OWN}.",
        ),
        click.option("--only", **ids, help="Only these checks, such as c01,c02."),
        click.option("--exclude", **ids, help="Not these checks."),
        click.option(
            "--section",
            "sections",
            metavar="N",
            multiple=True,
            help="Only checks that cite these sections.",
        ),
        click.option(
            "--profile",
            type=choice("core", "platform", "naming", "identity", "all"),
            default="all",
            metavar="NAME",
            help="Upstream's core, platform, naming or identity.",
        ),
    ]
    names = ("suites", "only", "exclude", "sections", "profile")

    def gather(given: dict[str, Any]) -> Selection:
        is_local = "where" in given and not given.get("watcher")
        own = given["where"].own_checks if is_local else None
        selection = Selection(**{name: given.pop(name) for name in names}, own=own)
        if own is not None:
            selection.index()  # A file that does not load is named before anything starts.
        return selection

    return grouped("selection", options, gather)(command)


discover_option = click.option(
    "--discover-nodes", is_flag=True, help="Also check the brokers that are advertised."
)


def loop_options(*, gate: bool = False) -> Callable[[Command], Command]:
    """Gives the command `loop: LoopOptions`."""
    usual = LoopOptions()
    between = "Seconds between later sweeps." if gate else "Seconds between sweeps."
    options = [
        click.option(
            "--interval",
            type=Seconds(),
            metavar="S",
            default=1.0 if gate else usual.interval,
            show_default=True,
            help=between,
        ),
        click.option(
            "--sweeps",
            type=click.IntRange(1),
            metavar="N",
            default=usual.sweeps,
            show_default=True,
            help="Clean sweeps needed to proceed.",
        ),
        click.option(
            "--settle",
            type=Seconds(zero=True),
            metavar="S",
            default=usual.settle,
            show_default=True,
            help="Seconds of silence before rolling back.",
        ),
        click.option(
            "--max-slowdown",
            type=Factor(min=1),
            metavar="N",
            default=usual.max_slowdown,
            show_default=True,
            help="Hold when a part is N times as slow as before the marker.",
        ),
        click.option(
            "--max-lost",
            type=Percentage(0, 100),
            metavar="PERCENT",
            default=usual.max_lost,
            help="Let this share of your agents stay away; 100 leaves them out.",
        ),
        discover_option,
        click.option(
            "--one-broker",
            is_flag=True,
            help="Go on though some brokers are out of our reach.",
        ),
    ]
    names = (
        "one_broker",
        "interval",
        "sweeps",
        "settle",
        "max_slowdown",
        "max_lost",
        "discover_nodes",
    )

    def gather(given: dict[str, Any]) -> LoopOptions:
        source = click.get_current_context().get_parameter_source("interval")
        chosen = source is not click.core.ParameterSource.DEFAULT
        return LoopOptions(**{it: given.pop(it) for it in names}, gate=gate, interval_given=chosen)

    return grouped("loop", options, gather)


def stacked(options: Sequence[Callable[[Command], Command]]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda it, add: add(it), reversed(options), command)


def grouped(
    name: str,
    options: Sequence[Callable[[Command], Command]],
    gather: Callable[[dict[str, Any]], object],
) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**given: Any) -> Any:
            group = gather(given)
            return command(**given, **{name: group})

        return stacked(options)(call)

    return decorate


def _complete_checks(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [id for id in check_index() if id.startswith(typed.lower())]


def _complete_targets(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    try:
        return [name for name in load_config().targets if name.startswith(typed)]
    except InputError:
        return []
