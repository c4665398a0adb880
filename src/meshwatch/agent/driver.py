"""The built-in agent as a program: `python -m meshwatch.agent.driver`.

The line protocol is in docs/implementations.md#an-agent.
"""

import asyncio
import os
import sys
from collections.abc import Mapping

from meshwatch import __version__
from meshwatch.agent.builtin import Agent
from meshwatch.agent.client import Client
from meshwatch.agent.commands import EXTRA_COMMANDS, UPSTREAM_COMMANDS, Commands
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target, read_variables
from meshwatch.protocol.credentials import BadCredential, Credential
from meshwatch.protocol.dialect import V0_3
from meshwatch.protocol.jsontext import Json, encode, parse_object
from meshwatch.protocol.keys import BadKey, KeyPair
from meshwatch.wire.errors import WireError
from meshwatch.wire.link import Link
from meshwatch.wire.tap import NoTap
from meshwatch.wire.tls import tls_context

REQUIRED = ("MESH_URL", "MESH_CREDS_JWT", "MESH_CREDS_SEED", "MESH_AGENT_SEED")
LABEL = f"meshwatch's own agent {__version__}"


def main(kind: type[Agent] = Agent, label: str = LABEL) -> None:
    try:
        asyncio.run(_run(kind, label, os.environ))
    except (InputError, BadCredential, BadKey, WireError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)


async def _run(kind: type[Agent], label: str, variables: Mapping[str, str]) -> None:
    if unset := [name for name in REQUIRED if not variables.get(name)]:
        raise InputError(f"{', '.join(unset)} must be set")
    credential = Credential.from_parts(variables["MESH_CREDS_JWT"], variables["MESH_CREDS_SEED"])
    key = KeyPair.from_seed(variables["MESH_AGENT_SEED"])
    node = KeyPair.from_seed(variables.get("MESH_NODE_SEED") or variables["MESH_AGENT_SEED"])
    target = Target(**read_variables(variables))
    link = Link(NoTap(target.patience), "agent")
    try:
        await link.open(variables["MESH_URL"], credential, tls_context(target))
        async with kind(Client(link, key, target.dialect or V0_3), node) as agent:
            _say({"ev": "ready", "agent_id": agent.id, "sdk": label, "commands": EXTRA_COMMANDS})
            await _obey_until_closed(Commands(agent, _say))
    finally:
        await link.close()


async def _obey_until_closed(commands: Commands) -> None:
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        if (members := parse_object(line)) is None:
            continue
        reply, name = {"ev": "reply", "id": members.pop("id", None)}, members.pop("cmd", None)
        if name == "close":
            _say(reply | {"ok": True})
            return
        _say(reply | await _outcome(commands, name, members))


async def _outcome(commands: Commands, name: str, members: Json) -> Json:
    if name not in UPSTREAM_COMMANDS + EXTRA_COMMANDS:
        return {"ok": False, "unsupported": True, "error": "no such command"}
    try:
        return {"ok": True, **await commands.obey(name, members)}
    except (WireError, TypeError, KeyError) as error:
        return {"ok": False, "error": str(error)}


def _say(event: Json) -> None:
    sys.stdout.buffer.write(encode(event) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
