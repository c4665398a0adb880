"""The line protocol of a driver, and the built-in agent behind it as a complete example:
`python -m meshwatch.agent.driver`.

A driver runs one agent, reads commands on stdin and reports on stdout, one JSON object a line.
It only reports; meshwatch judges. The protocol is the upstream suite's, and + marks our optional
additions. Its environment holds:

    MESH_URL                         the broker
    MESH_CREDS_JWT, MESH_CREDS_SEED  the connection's credential
    MESH_AGENT_SEED                  the key that the agent must use
    PAN_REGISTRAR                    the registrar, or a closed loopback port if none is named
  + MESH_API                         the mesh's HTTP address, or that closed port
  + MESH_NODE_SEED                   the node key to vouch with. Please use it: each new node key
                                     takes a slot in the mesh's presence store
  + MESHWATCH_DIALECT                0.2 or 0.3
  + MESHWATCH_PATIENCE               the seconds to wait for one answer
  + MESHWATCH_CA_FILE, MESHWATCH_CERT_FILE, MESHWATCH_KEY_FILE
                                     the target's TLS files, if any. The CA is also in
                                     NODE_EXTRA_CA_CERTS
  + MESHWATCH_TLS                    `first` or `after-greeting`, if meshwatch itself used TLS
  + MESHWATCH_TLS_NAME               the name that it then verified

Once connected, the driver prints `ready`. Each command gets one reply with the same `id`:

    ← {"ev":"ready","agent_id":"U…","sdk":"my-sdk 1.2","commands":["emit","subscribe"]}
    → {"id":1,"cmd":"register","name":"c04-target","visibility":"unlisted",
       "skills":[{"id":"echo","name":"echo","description":"echo"}]}
    ← {"ev":"reply","id":1,"ok":true,"guarded":false}
    ← {"ev":"handled","skill":"echo","envelope_id":"…","from":"U…","input":{"n":1}}

A failed command replies `"ok":false` with an `error`, and with `"unsupported":true` if the SDK has
no way to do it. A driver that keeps its SDK from some address may print `{"ev":"fetch","url"}`, so
that r07i still sees the attempt. Other output is ignored, but its end is quoted when something
goes wrong.

Every driver obeys these commands, given here with their members:

register (name, visibility, skills, perhaps guarded)
    Registers. Each skill answers `{"ok": <input>}` and prints `handled`. The reply's `guarded`
    says whether it now listens on the guarded inbox.
deregister
    Deregisters.
close
    Disconnects, still registered, and exits.

These are sent only to a driver that lists them in `commands`. c01 needs the first two, and c05 the
next two. Without `serve_a2a`, c26b and c26d skip.

emit (domain, event_type, data)
    Emits that event.
subscribe (pattern, such as `billing.*`)
    Prints `{"ev":"event","pattern","envelope_id","from","data"}` for each event that the SDK
    delivers.
serve_stream (skill)
    Answers a streaming request for it with each member of `input.chunks` as a chunk, then ends
    the stream with no data. It comes before `register`.
read_stream (to, skill, input)
    Replies at once, asks for a stream with `sign_chunks`, and at its end prints
    `{"ev":"stream","chunks"}`: the data of all but the final chunk, with an `error` if the SDK
    raised one.
serve_a2a (skill)
    Serves wire 0.4, and prints `handled` for each message. One for `skill` starts a working task,
    which stays so if its data has `hold`, and otherwise completes with `{"ok": <data>}` as its
    artifact. Any other is answered with that as a message. Before this command, the skills
    answer 0.4 messages too.
refuse (skill)
    Refuses each request for it at admission, on either wire, before any handler runs. It comes
    before `register`.

A driver that cannot load, is not ready within 15 s, uses another key, or lacks a command that the
check needs is `not-validated`. A reply of `"ok":false`, or none within three times the patience,
is an `error`. So is dying, or printing more than 5,000 lines or 1 MB, unless a request to it goes
unanswered as a result, which is a `fail`. When the check ends, the driver is killed with its
process group, and meshwatch removes its registration and guard.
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
