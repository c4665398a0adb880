"""A mesh to watch, and the one table of settings that describe it."""

import hashlib
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from meshwatch.model.addresses import is_loopback, is_quotable, reveal
from meshwatch.model.errors import InputError
from meshwatch.model.setting import (
    Setting,
    as_broker,
    as_command,
    as_names,
    as_number,
    as_path,
    as_switch,
    as_web,
    as_webhooks,
    list_of,
    one_of,
)
from meshwatch.model.text import Secret, brief, redact
from meshwatch.protocol.credentials import JWT_PATTERN
from meshwatch.protocol.dialect import DIALECTS, Dialect
from meshwatch.protocol.jsontext import Json

Source = Literal["config", "lab", "environment", "reference", "none"]
LAB_SHAPES = ("full", "server", "0.2", "0.4")
OPTIONAL_PARTS = (
    "admission",
    "rooms",
    "sandbox",
    "feeds",
    "mailboxes",
    "tasks",
    "presence",
    "artifacts",
)
_part = one_of("part", {part: part for part in OPTIONAL_PARTS})


def _setting(variable: str, read: Callable[[str], Any], help: str, **kind: bool) -> Any:
    return {"setting": Setting(variable, read, help, **kind)}


def _optional(variable: str, read: Callable[[str], Any], help: str, **kind: bool) -> Any:
    return field(default=None, metadata=_setting(variable, read, help, **kind))


@dataclass(frozen=True)
class TargetInfo:
    """As much of a target as anyone may be told."""

    name: str
    source: Source
    urls: tuple[str, ...]
    is_lab: bool = False
    patience: float = 5.0

    def to_json(self) -> Json:
        return {"name": self.name, "source": self.source, "urls": list(self.urls)}


@dataclass(frozen=True)
class Target:
    """Each field below `source` is a key in `config.toml` and has a variable."""

    name: str = "none"
    source: Source = "none"

    urls: tuple[str, ...] = field(
        default=(), metadata=_setting("MESH_WS_URL", list_of(as_broker), "the brokers' addresses")
    )
    creds: Path | None = _optional("MESH_CREDS_FILE", as_path, "a NATS credentials file")
    enrolment: Secret | None = _optional(
        "MESHWATCH_ENROLMENT", Secret, "the text that `enroll --export` wrote, in place of `creds`"
    )
    api: str | None = _optional("STOREFRONT_BASE", as_web, "the mesh's HTTP address")
    identity: Path | None = _optional(
        "MESH_IDENTITY_FILE", as_path, "an enrolled agent's identity file"
    )
    agents: Path | None = _optional(
        "MESH_CONFORMANCE_AGENTS_FILE", as_path, "a pool of enrolled keys"
    )
    rooms_creator: Path | None = _optional(
        "MESH_ROOMS_CREATOR_SEED", as_path, "a file with the seed of a key that may open rooms"
    )
    admin_url: str | None = _optional(
        "MESH_ADMIN_URL", as_web, "the admin API, for `enroll` and the roll call"
    )
    admin_token: Path | None = _optional("MESH_ADMIN_TOKEN_FILE", as_path, "the admin token's file")
    ca_file: Path | None = _optional("MESHWATCH_CA_FILE", as_path, "a private CA's certificate")
    cert_file: Path | None = _optional("MESHWATCH_CERT_FILE", as_path, "a client certificate")
    key_file: Path | None = _optional("MESHWATCH_KEY_FILE", as_path, "the client certificate's key")

    registrar: str | None = _optional("REGISTRAR", as_web, "the naming registrar")
    echo_target: str | None = _optional("ECHO_TARGET", str, "a live agent's handle or key")
    registrar_a: str | None = _optional(
        "REGISTRAR_A", as_web, "a test registrar to move handles from"
    )
    registrar_b: str | None = _optional(
        "REGISTRAR_B", as_web, "a test registrar to move handles to"
    )
    registrar_test_peer: str | None = _optional(
        "REGISTRAR_TEST_PEER", as_web, "a free loopback origin that registrar B lists as a peer"
    )
    delegate_secret: Secret | None = _optional(
        "MESHWATCH_DELEGATE_SECRET", Secret, "the test registrars' delegate secret"
    )
    peer_a: str | None = _optional("PEER_MESH_A_WS", as_broker, "one side of a gateway")
    peer_b: str | None = _optional("PEER_MESH_B_WS", as_broker, "the other side of the gateway")
    peer_a_creds: Path | None = _optional("PEER_MESH_A_CREDS", as_path, "credentials for side A")
    peer_b_creds: Path | None = _optional("PEER_MESH_B_CREDS", as_path, "credentials for side B")

    agent_cmd: tuple[str, ...] | None = _optional(
        "MESHWATCH_AGENT_CMD", as_command, "an agent driver to test", portable=True
    )
    sdk: Path | None = _optional(
        "AGENTMESH_SDK", as_path, "a local SDK build to test", portable=True
    )
    adapter_cmd: tuple[str, ...] | None = _optional(
        "MESHWATCH_ADAPTER_CMD", as_command, "an adapter to test", portable=True
    )
    resolver_cmd: tuple[str, ...] | None = _optional(
        "MESHWATCH_RESOLVER_CMD", as_command, "a resolver to test", portable=True
    )
    adapter_script: Path | None = _optional(
        "RESOLVER_MJS", as_path, "a Node script that is both adapter and resolver", portable=True
    )

    dialect: Dialect | None = _optional(
        "MESHWATCH_DIALECT", one_of("dialect", DIALECTS), "0.2 or 0.3, instead of detecting it"
    )
    sandbox: bool | None = _optional(
        "MESHWATCH_SANDBOX", as_switch, "declares that the mesh means to hand out guest credentials"
    )
    lacks: tuple[str, ...] = field(
        default=(),
        metadata=_setting("MESHWATCH_LACKS", list_of(_part), "parts that the mesh does not run"),
    )
    patience: float = field(
        default=5.0,
        metadata=_setting(
            "MESHWATCH_PATIENCE", as_number, "seconds to wait for one answer", portable=True
        ),
    )
    daily_messages: float | None = _optional(
        "MESHWATCH_DAILY_MESSAGES", as_number, "a budget of messages a day"
    )
    daily_bytes: float | None = _optional(
        "MESHWATCH_DAILY_BYTES", as_number, "a budget of bytes a day"
    )
    baseline: Path | None = _optional("MESHWATCH_BASELINE", as_path, "the baseline file")
    fixtures: Path | None = _optional(
        "MESHWATCH_FIXTURES", as_path, "a folder of fixtures", portable=True
    )
    snapshots: Path | None = _optional("MESHWATCH_SNAPSHOTS", as_path, "a folder of wire snapshots")

    lab_url: str | None = _optional(
        "MESHWATCH_LAB_URL", as_web, "the lab's controls", lab_only=True
    )
    lab_shape: str | None = _optional(
        "MESHWATCH_LAB_SHAPE",
        one_of("shape", {it: it for it in LAB_SHAPES}),
        "which kind of mesh the lab is",
        lab_only=True,
    )
    lab_state: Path | None = _optional(
        "MESHWATCH_LAB_STATE",
        as_path,
        "a folder for leases and the journal that goes with the lab",
        lab_only=True,
    )
    lab_unpaced: bool | None = _optional(
        "MESHWATCH_LAB_UNPACED", as_switch, "lifts the paces", lab_only=True
    )
    lab_presence_timeout: float | None = _optional(
        "MESHWATCH_LAB_PRESENCE_TIMEOUT",
        as_number,
        "seconds until a silent node is offline",
        lab_only=True,
    )
    must_answer: tuple[str, ...] = field(
        default=(),
        metadata=_setting(
            "MESHWATCH_MUST_ANSWER", as_names, "names or keys of agents that must answer"
        ),
    )

    checks: Path | None = _optional(
        "MESHWATCH_CHECKS", as_path, "a folder of your own checks", portable=True
    )
    notify: Secret | None = _optional(
        "MESHWATCH_NOTIFY", as_webhooks, "a webhook to which `watch` posts its notifications"
    )

    @classmethod
    def build(cls, name: str, source: Source, values: Mapping[str, Any]) -> "Target":
        """A target from parsed settings. The lab's are dropped unless all is on loopback."""
        target = cls(name, source, **values)
        if all(map(is_loopback, target.addresses)):
            return target
        return cls(name, source, **{k: v for k, v in values.items() if not SETTINGS[k].lab_only})

    @property
    def addresses(self) -> list[str]:
        return [*self.urls, *filter(None, (getattr(self, name) for name in _OTHER_ADDRESSES))]

    @property
    def info(self) -> TargetInfo:
        return TargetInfo(self.name, self.source, self.urls, self.is_lab, self.patience)

    @property
    def is_lab(self) -> bool:
        return self.lab_url is not None

    @property
    def presence_timeout(self) -> float:
        """Twice the 30 s between heartbeats (§9.6), unless a lab's timer is shorter."""
        return self.lab_presence_timeout or 60

    @property
    def key(self) -> str:
        """A file name for what is stored about this target."""
        if self.source == "config":
            return f"target-{self.name}"
        if self.source != "environment":
            return self.source
        return f"env-{self.mesh_key}"

    @property
    def mesh_key(self) -> str:
        """The same for every target with these brokers, since they share the mesh's quotas."""
        addresses = sorted(reveal(it).rstrip("/") for it in self.urls or self.addresses)
        host = re.sub(r"[^\w.-]", "_", urlsplit(addresses[0]).netloc) if addresses else "none"
        return f"{host[:60]}-{hashlib.sha256(' '.join(addresses).encode()).hexdigest()[:8]}"

    def in_own_terms(self, advice: str) -> str:
        """A named target ignores the variables, so advice to it names their keys instead."""
        if self.source != "config":
            return advice
        keys = {it.variable: name for name, it in SETTINGS.items() if not it.portable}
        return re.sub(
            rf"\b({'|'.join(keys)})\b", lambda found: f"`{keys[found[0]]}` in config.toml", advice
        )

    def to_json(self) -> Json:
        return self.info.to_json()


SETTINGS: dict[str, Setting] = {f.name: f.metadata["setting"] for f in fields(Target) if f.metadata}
_OTHER_ADDRESSES = [name for name, it in SETTINGS.items() if it.read in (as_web, as_broker)]


def read_setting(name: str, text: str, origin: str) -> Any:
    """Parse one setting. `origin` is how the user spelled its name."""
    try:
        if not text.strip() and name not in ("lacks", "must_answer"):
            raise ValueError("it is empty")
        return SETTINGS[name].read(text.strip())
    except (ValueError, RuntimeError) as error:
        is_address = name == "urls" or SETTINGS[name].read in (as_web, as_broker)
        hidden = (is_address and not is_quotable(text)) or re.search(JWT_PATTERN, text)
        given = "not usable" if hidden or SETTINGS[name].is_secret else f"'{brief(text, 80)}'"
        raise InputError(f"{origin} is {given}: {redact(str(error))}") from None


def spell_settings(values: Mapping[str, Any]) -> dict[str, str]:
    """The texts that `read_setting` would parse into `values`, for another process of ours.
    Addresses are revealed in them. What is unset or a `Secret` is left out."""

    def spell(read: object, value: Any) -> str:
        if read is as_command:
            return shlex.join(value)
        if isinstance(value, tuple):
            return ",".join(map(reveal, value))
        return value.name if isinstance(value, Dialect) else reveal(str(value))

    return {
        name: spell(SETTINGS[name].read, value)
        for name, value in values.items()
        if value not in (None, ()) and not isinstance(value, Secret)
    }


def read_variables(variables: Mapping[str, str]) -> dict[str, Any]:
    """The settings among `variables`. An empty one counts as unset."""
    return {
        name: read_setting(name, variables[setting.variable], setting.variable)
        for name, setting in SETTINGS.items()
        if variables.get(setting.variable, "").strip()
    }
