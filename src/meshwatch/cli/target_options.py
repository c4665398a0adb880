"""The options that say which mesh a command is about."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from meshwatch.cli.options import Command, choice, grouped
from meshwatch.cli.terminal import warn
from meshwatch.lab.launch import LabProcess
from meshwatch.model.check_info import CheckInfo
from meshwatch.model.errors import InputError
from meshwatch.model.target import LAB_SHAPES, SETTINGS, Target, read_setting
from meshwatch.model.text import printable
from meshwatch.store import targets
from meshwatch.store.config import load_config

NO_TARGET = "no target: name one with --target, --url, --lab or --reference, or set MESH_WS_URL"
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
        if checks is None:  # A command that runs checks fetches its credential itself.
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


def _complete_targets(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    try:
        return [name for name in load_config().targets if name.startswith(typed)]
    except InputError:
        return []
