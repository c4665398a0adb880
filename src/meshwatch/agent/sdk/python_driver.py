"""Drives the Python SDK over the line protocol of docs/implementations.md.

It runs under the SDK's own interpreter, so it imports nothing of meshwatch. Its one optional
argument is the folder that holds the `agentmesh` package.
"""

import asyncio
import importlib
import inspect
import json
import os
import ssl
import sys
from typing import Any


class Unsupported(Exception):
    """The SDK has no way to do what was asked."""


class SdkSession:
    def __init__(self, mesh: Any) -> None:
        self.mesh = mesh
        self.extras = [name for name in ("emit", "subscribe") if hasattr(mesh, name)]

    async def register(self, skills: list[Any], **options: Any) -> None:
        taken = inspect.signature(self.mesh.register).parameters
        if unknown := [name for name in options if name not in taken]:
            raise Unsupported(f"its register() has no option {', '.join(unknown)}")
        for skill in skills:
            self.mesh.on_request(skill["id"], self.echo)
        await self.mesh.register(offerings=skills, **options)

    async def deregister(self) -> None:
        await self.mesh.deregister()

    async def emit(self, domain: str, event_type: str, data: Any) -> None:
        await self.mesh.emit(f"{domain}.{event_type}", data)

    async def subscribe(self, pattern: str) -> None:
        def on_event(payload: Any, envelope: Any) -> None:
            say("event", pattern=pattern, data=payload.get("data"), **origin(envelope))

        await self.mesh.subscribe(pattern, on_event)

    async def echo(self, given: Any, context: Any) -> Any:
        say("handled", skill=context.offering, input=given, **origin(context.envelope))
        return {"ok": given}

    async def obey(self, name: str, members: Any) -> Any:
        try:
            if name not in ["register", "deregister", *self.extras]:
                raise Unsupported("no such command")
            await getattr(self, name)(**members)
        except Exception as error:
            return {"ok": False, "unsupported": isinstance(error, Unsupported), "error": why(error)}
        return {"ok": True}


def origin(envelope: Any) -> dict[str, Any]:
    return {"envelope_id": envelope["id"], "from": envelope["from"]}


def say(event: str, **members: Any) -> None:
    print(json.dumps({"ev": event, **members}), flush=True)


def why(error: Exception) -> str:
    code = getattr(error, "code", type(error).__name__)
    return f"{getattr(code, 'value', code)}: {error} {getattr(error, 'details', '') or ''}".strip()


def transport_options() -> dict[str, Any]:
    # A reconnect could go to a broker that the mesh advertises and nobody named.
    options: dict[str, Any] = {"allow_reconnect": False}
    authority, certificate = os.getenv("MESHWATCH_CA_FILE"), os.getenv("MESHWATCH_CERT_FILE")
    how = os.getenv("MESHWATCH_TLS")
    if how or os.environ["MESH_URL"].startswith(("wss:", "tls:")):
        options["tls"] = trust = ssl.create_default_context()
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # It rejects a CA with openssl's defaults.
        if authority:
            trust.load_verify_locations(authority)
        if certificate:
            trust.load_cert_chain(certificate, os.getenv("MESHWATCH_KEY_FILE"))
        if not os.environ["MESH_URL"].startswith("ws"):
            options["tls_hostname"] = os.getenv("MESHWATCH_TLS_NAME")
            options["tls_handshake_first"] = how == "first"
    return options


async def start() -> SdkSession:
    sys.path[:0] = sys.argv[1:]
    sdk = importlib.import_module("agentmesh")
    if os.environ["MESH_URL"].startswith("ws"):
        importlib.import_module("aiohttp")  # Without it the SDK would retry instead of saying so.
    session = SdkSession(
        await sdk.connect(
            os.environ["MESH_URL"],
            jwt=os.environ["MESH_CREDS_JWT"],
            connection_seed=os.environ["MESH_CREDS_SEED"],
            agent_seed=os.environ["MESH_AGENT_SEED"],
            node_seed=os.getenv("MESH_NODE_SEED"),
            require_named=False,
            registrar=os.environ["PAN_REGISTRAR"],
            nats_options=transport_options(),
        )
    )
    label = f"agentmesh-python {getattr(sdk, '__version__', 'unknown')}"
    say("ready", agent_id=session.mesh.agent_id, sdk=label, commands=session.extras)
    return session


async def main() -> None:
    try:
        session = await start()
    except Exception as error:
        print(why(error), file=sys.stderr)
        os._exit(2)
    while line := await asyncio.to_thread(sys.stdin.readline):
        members = json.loads(line)
        number, name = members.pop("id"), members.pop("cmd")
        if name == "close":
            say("reply", id=number, ok=True)
            break
        say("reply", id=number, **await session.obey(name, members))
    await session.mesh.close()


if __name__ == "__main__":
    asyncio.run(main())
