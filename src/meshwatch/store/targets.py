"""Making a target from its one source, so that two meshes never mix."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from meshwatch.model.errors import InputError
from meshwatch.model.target import SETTINGS, Target, read_variables
from meshwatch.store import places
from meshwatch.store.config import load_config

Settings = Mapping[str, Any]

_REFERENCE = {
    "urls": ("wss://mesh.agentmesh.ai",),
    "api": "https://api.agentmesh.ai",
    "registrar": "https://naming.agentmesh.ai",
    "echo_target": "codex.test@agentmesh.ai",
    # Its published fair use.
    "daily_messages": 10_000,
    "daily_bytes": 15_000_000,
}
_UPSTREAM_FILES = {
    "creds": "mesh.creds",
    "identity": "adapter/identity.json",
    "rooms_creator": "conformance-creator.seed",
    "agents": "conformance-agents.json",
}


def named_target(name: str, flags: Settings) -> Target:
    name, settings = load_config().target(name)
    return _with_enrolment(Target.build(name, "config", {**settings, **_portable(), **flags}))


def lab_target(variables: Mapping[str, str], flags: Settings) -> Target:
    """With no `variables`, enough of the lab's target to find what is stored about it."""
    return Target.build("lab", "lab", {**_portable(), **read_variables(variables), **flags})


def environment_target(flags: Settings) -> Target:
    """Its source is `none` if no address is named at all."""
    target = Target.build("environment", "environment", {**read_variables(os.environ), **flags})
    if not target.addresses:
        return replace(target, name="none", source="none")
    return _with_upstream_files(_with_enrolment(target))


def reference_target(flags: Settings) -> Target:
    given = read_variables(os.environ)
    if given.get("urls", _REFERENCE["urls"]) != _REFERENCE["urls"]:
        raise InputError("MESH_WS_URL names another mesh than --reference; unset one of them")
    target = Target.build("reference", "reference", {**_REFERENCE, **given, **flags})
    return _with_upstream_files(_with_enrolment(target))


def _portable() -> dict[str, Any]:
    names = {setting.variable for setting in SETTINGS.values() if setting.portable}
    return read_variables({name: value for name, value in os.environ.items() if name in names})


def _with_enrolment(target: Target) -> Target:
    """What `meshwatch enroll` stored, unless the target names a credential of its own."""
    folder = places.target_dir(target)
    if target.creds is not None or not (folder / "mesh.creds").exists():
        return target
    return replace(target, creds=folder / "mesh.creds", agents=folder / "agents.json")


def _with_upstream_files(target: Target) -> Target:
    if target.is_lab:
        return target  # They belong to a real mesh.
    paths = {name: Path.home() / ".agentmesh" / file for name, file in _UPSTREAM_FILES.items()}
    found: dict[str, Any] = {
        name: path
        for name, path in paths.items()
        if getattr(target, name) is None and path.exists()
    }
    return replace(target, **found)
