"""Where meshwatch keeps and finds things."""

import hashlib
import logging
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from meshwatch.model.errors import InputError
from meshwatch.model.target import Target
from meshwatch.store.secrets import credential_of


def config_dir() -> Path:
    """With no home to write in, the config is kept with the data."""
    return _usable(platformdirs.user_config_path, "XDG_CONFIG_HOME") or data_dir()


def data_dir() -> Path:
    try:
        return _usable(platformdirs.user_data_path, "XDG_DATA_HOME") or _announced(
            _temporary_folder()
        )
    except InputError:
        with suppress(RuntimeError):  # Much works without it, and the rest says what is wrong.
            return platformdirs.user_data_path("meshwatch")
        raise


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


def _usable(usual: Callable[[str], Path], variable: str) -> Path | None:
    """None with no home, or with one in which the folder cannot be made. One that was named or
    that exists is never passed over, since its history may hold a ROLL BACK."""
    try:
        folder = usual("meshwatch")
    except RuntimeError:
        return None
    nearest = next((it for it in (folder, *folder.parents) if os.access(it, os.F_OK)), folder)
    can_be_made = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return folder if os.environ.get(variable) or nearest == folder or can_be_made else None


def _temporary_folder() -> Path:
    """Anyone can make a folder of this name first, so it must prove to be ours alone."""
    advice = "set XDG_DATA_HOME to a folder that can be written"
    try:
        folder = Path(tempfile.gettempdir(), f"meshwatch-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        raise InputError(f"there is no home or temporary folder to write in; {advice}") from None
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise InputError(f"there is no home to write in, and {folder} is not private; {advice}")
    return folder


@cache
def _announced(folder: Path) -> Path:
    said = "there is no home to write in, so data goes in %s; set XDG_DATA_HOME to keep it"
    logging.getLogger(__name__).warning(said, folder)
    return folder
