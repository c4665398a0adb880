"""`meshwatch lab`."""

import asyncio
from pathlib import Path

import click

from meshwatch.cli.options import Seconds, choice, stacked
from meshwatch.cli.target_options import lab_options
from meshwatch.cli.terminal import on_interrupt, say, say_json, warn
from meshwatch.lab.catalogue import find_fault, matching_faults
from meshwatch.lab.remote import RemoteLab
from meshwatch.lab.stage import Lab
from meshwatch.model.errors import InputError
from meshwatch.store.files import write_atomically
from meshwatch.store.targets import environment_target

EXAMPLES = """\b
Example:
  meshwatch lab up --env-file lab.env &
  set -a; . ./lab.env; set +a
  meshwatch lab break broker-admits-anonymous
  meshwatch run --only c16
  meshwatch lab mend broker-admits-anonymous
"""
node_option = click.option(
    "--node", type=click.IntRange(1), metavar="N", help="Only this broker, counted from 1."
)


@click.group("lab", epilog=EXAMPLES)
def command() -> None:
    """Run a real mesh on loopback, and break it on purpose."""


@command.command("up", epilog="\b\nExample:\n  meshwatch lab up --nodes 3 --env-file lab.env")
@click.option(
    "--env-file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the lab's settings here once it is ready, instead of printing them.",
)
@click.option(
    "--agents",
    type=click.IntRange(0, 20_000),
    metavar="N",
    default=0,
    help="Give it a fleet of this many agents, to rehearse a roll call on.",
)
@stacked(lab_options())
def up(
    env_file: Path | None,
    agents: int,
    faults: tuple[str, ...],
    shape: str | None,
    nodes: int | None,
) -> None:
    """Run a lab in the foreground until interrupted."""

    async def serve() -> None:
        stop = asyncio.Event()
        on_interrupt(stop.set)
        async with Lab(shape or "full", nodes or 1, faults, agents) as lab:
            lines = "\n".join(f"{name}={value}" for name, value in lab.variables().items())
            if env_file is None:
                say(lines)
            else:
                write_atomically(env_file, f"{lines}\n", private=True)
            warn(f"the lab is ready at {lab.variables()['MESH_WS_URL']}; Ctrl+C ends it")
            await stop.wait()

    asyncio.run(serve())


@command.command(
    "faults",
    epilog="\b\nExample:\n  meshwatch lab faults presence late",
)
@click.argument("words", nargs=-1)
@click.option("--format", "form", type=choice("text", "json"), default="text")
def list_faults(words: tuple[str, ...], form: str) -> None:
    """List the faults, and the checks that each turns red.

    With WORDS, list those that have each word in their name, description, checks or rules.
    """
    faults = matching_faults(words)
    if form == "json":
        say_json([fault.to_json() for fault in faults])
        return
    for fault in faults:
        notes = [
            *([f"breaks {' '.join(fault.breaks)}"] if fault.breaks else []),
            *([f"drifts {' '.join(fault.drifts)}"] if fault.drifts else []),
            "live" if fault.live else "at start only",
            *([f"--shape {fault.shape}"] if fault.shape != "full" else []),
            *([f"--nodes {fault.nodes}"] if fault.nodes > 1 else []),
        ]
        say(f"{fault.name}  ({'; '.join(notes)})\n    {fault.description}")


@command.command(
    "break", epilog="\b\nExample:\n  meshwatch lab break broker-admits-anonymous --node 2"
)
@click.argument("name")
@node_option
def break_fault(name: str, node: int | None) -> None:
    """Switch a live fault on, in the lab that the environment names."""
    _switch(name, node, broken=True)


@command.command("mend", epilog="\b\nExample:\n  meshwatch lab mend broker-admits-anonymous")
@click.argument("name")
@node_option
def mend_fault(name: str, node: int | None) -> None:
    """Switch a live fault off."""
    _switch(name, node, broken=False)


@command.command("roll", epilog='\b\nExample:\n  meshwatch mark "rehearsal" && meshwatch lab roll')
def roll() -> None:
    """Restart the brokers in turn, through lame-duck mode."""
    asyncio.run(RemoteLab(environment_target({})).roll())
    warn("rolled")


@command.command("restart", epilog="\b\nExample:\n  meshwatch rollout -- meshwatch lab restart")
@click.option(
    "--away",
    type=Seconds(zero=True),
    metavar="S",
    default=1,
    show_default=True,
    help="Seconds for which it stays down.",
)
@click.option("--brokers", is_flag=True, help="Stop the brokers too, all at once.")
@click.option("--version", metavar="V", help="The version that the new server says it is.")
def restart(away: float, brokers: bool, version: str | None) -> None:
    """Replace the server while the brokers stay up, as the stock upgrade does."""
    if version is not None and not (version := version.strip()):
        raise InputError("--version is empty: give one, such as 0.6.2, or leave it out")
    asyncio.run(RemoteLab(environment_target({})).restart(away, brokers=brokers, version=version))
    warn("restarted")


def _switch(name: str, node: int | None, *, broken: bool) -> None:
    fault = find_fault(name)
    asyncio.run(RemoteLab(environment_target({})).switch(fault.name, broken=broken, node=node))
    warn(f"{'broke' if broken else 'mended'} {fault.name}" + (f" on node {node}" if node else ""))
