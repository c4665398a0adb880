"""Where meshwatch keeps and finds things."""

import hashlib
from contextlib import suppress
from pathlib import Path

import platformdirs

from meshwatch.model.target import Target
from meshwatch.store.secrets import credential_of


def config_dir() -> Path:
    return platformdirs.user_config_path("meshwatch")


def data_dir() -> Path:
    return platformdirs.user_data_path("meshwatch")


def target_dir(target: Target) -> Path:
    """A target's own baseline, history and enrolment."""
    return data_dir() / "targets" / target.key


def mesh_dir(target: Target) -> Path:
    """Stable keys and the journal, shared by all who watch the same mesh.

    Addresses change, so a mesh is also known by each single address, by the target's name and by
    our credential's key. None of them counts under another account.
    """
    if target.lab_state:
        return target.lab_state
    meshes = data_dir() / "meshes"
    folder, aliases = meshes / target.mesh_key, [meshes / "aliases" / it for it in _aliases(target)]
    with suppress(OSError):  # Whatever writes in the folder says why it cannot.
        if not folder.exists():
            folder = next((it.resolve() for it in aliases if it.exists()), folder)
        for alias in aliases:
            if not alias.exists():
                alias.parent.mkdir(parents=True, exist_ok=True)
                alias.unlink(missing_ok=True)
                alias.symlink_to(Path("..", folder.name))
    return folder


def lease_dir(target: Target) -> Path:
    """One for all targets, since several may draw on one pool of keys."""
    return (target.lab_state or data_dir()) / "leases"


def _aliases(target: Target) -> list[str]:
    credential = credential_of(target)
    names = [
        *([target.key] if target.source == "config" else []),
        *target.urls,
        *([credential.key.public] if credential and target.urls else []),
    ]
    account = credential and credential.account
    return [hashlib.sha256(f"{account} {name}".encode()).hexdigest()[:24] for name in names]
