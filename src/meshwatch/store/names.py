"""Which agent each name meant when it was first used, since anyone may register any name."""

import json
from contextlib import suppress
from pathlib import Path

from meshwatch.model.errors import InputError
from meshwatch.model.records import BadRecord, load
from meshwatch.model.roll_call import Registration
from meshwatch.model.target import Target
from meshwatch.protocol.jsontext import dig
from meshwatch.store.files import folder_lock, read_json, write_atomically
from meshwatch.store.places import mesh_dir


def names_path(target: Target) -> Path:
    return mesh_dir(target) / "names.json"


def remembered_names(target: Target) -> dict[str, Registration]:
    """By the name, case-folded. Raises InputError if the file is damaged."""
    if not (path := names_path(target)).exists():
        return {}
    with suppress(BadRecord):
        if isinstance(names := dig(read_json(path), "names"), dict):
            return {name.strip().casefold(): load(Registration, it) for name, it in names.items()}
    raise InputError(f"{path} is not a list of agents' names; delete it to start afresh")


def remember_name(target: Target, agent: Registration) -> None:
    """Where nothing can be written, a name is still resolved, as on its first use."""
    path = names_path(target)
    with suppress(InputError), folder_lock(path.parent):
        agents = remembered_names(target) | {agent.name.strip().casefold(): agent}
        names = {
            name: {"key": it.key, "name": it.name, "node": it.node, "owner": it.owner}
            for name, it in agents.items()
        }
        write_atomically(path, json.dumps({"format": 1, "names": names}, indent=2) + "\n")
