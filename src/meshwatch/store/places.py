"""Where meshwatch keeps and finds things."""

from pathlib import Path

import platformdirs

import meshwatch
from meshwatch.model.target import Target

_PACKAGE = Path(meshwatch.__file__).parent


def config_dir() -> Path:
    return platformdirs.user_config_path("meshwatch")


def data_dir() -> Path:
    return platformdirs.user_data_path("meshwatch")


def target_dir(target: Target) -> Path:
    """A target's own baseline, history and enrolment."""
    return data_dir() / "targets" / target.key


def mesh_dir(target: Target) -> Path:
    """Node keys and the journal, shared by all who name the same brokers."""
    return target.lab_state or data_dir() / "meshes" / target.mesh_key


def lease_dir(target: Target) -> Path:
    """One for all targets, since several may draw on one pool of keys."""
    return (target.lab_state or data_dir()) / "leases"


def shipped(name: str) -> Path:
    """A file or folder that the wheel holds and a checkout has at its top."""
    packaged = _PACKAGE / "shipped"
    return (packaged if packaged.is_dir() else _PACKAGE.parents[1]) / name
