"""`config.toml`: named targets, the theme and key bindings."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from meshwatch.model.errors import InputError
from meshwatch.model.target import SETTINGS, read_setting
from meshwatch.model.text import unknown
from meshwatch.store import places
from meshwatch.store.files import folder_lock, locate, read_text, read_toml, write_atomically

_TOP_KEYS = ("targets", "theme", "keys")
_TARGET_KEYS = [name for name, setting in SETTINGS.items() if not setting.lab_only]
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Config:
    path: Path
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Parsed settings by target name."""
    theme: str | None = None
    keys: dict[str, str] = field(default_factory=dict)
    """Keys by the name of the action that they are bound to."""

    def target(self, name: str) -> tuple[str, dict[str, Any]]:
        known = name.strip().lower()
        if not self.targets:
            raise InputError(f"{self.path} names no targets; add one with `meshwatch target add`")
        if known not in self.targets:
            raise InputError(unknown("target", name, self.targets))
        return known, self.targets[known]


def config_path() -> Path:
    return places.config_dir() / "config.toml"


def load_config() -> Config:
    path = config_path()
    if not path.exists():
        return Config(path)
    return _Reader(path).config()


def add_target(name: str, settings: Mapping[str, Any]) -> None:
    """Append a target. The rest of the file, comments too, stays as it is."""
    name = _valid_name(name)
    path = config_path()
    with folder_lock(path.parent):
        if name in load_config().targets:
            raise InputError(f"there is a target '{name}' already; remove it first")
        before = read_text(path).rstrip() + "\n\n" if path.exists() else ""
        _rewrite(path, before + tomli_w.dumps({"targets": {name: dict(settings)}}), name)


def remove_target(name: str) -> None:
    path = config_path()
    with folder_lock(path.parent):
        name, _ = load_config().target(name)
        header = rf"^[ \t]*\[\s*targets\s*\.\s*[\"']?\s*{re.escape(name)}\s*[\"']?\s*\]"
        # Up to the next table, less the comments that stand above that table.
        table = header + r".*?(?=(?:^[ \t]*#[^\n]*\n)*(?:^[ \t]*\[[^\n,]*\][ \t]*(?:#[^\n]*)?$|\Z))"
        _rewrite(
            path,
            re.sub(table, "", read_text(path) + "\n", flags=re.M | re.S | re.I).strip() + "\n",
            name,
        )


def _rewrite(path: Path, text: str, changed: str) -> None:
    """Write `text` only if it differs from the file in the target `changed`, and in that alone."""

    def split(document: dict[str, Any]) -> tuple[bool, object]:
        targets = {_folded(name): table for name, table in document.pop("targets", {}).items()}
        return targets.pop(changed, None) is not None, (document, targets)

    had, others = split(read_toml(path) if path.exists() else {})
    try:
        safe = split(tomllib.loads(text)) == (not had, others)
    except tomllib.TOMLDecodeError:
        safe = False
    if not safe:
        raise InputError(
            f"{path} is laid out in a way that cannot be edited safely; edit it by hand"
        )
    write_atomically(path, text, private=not path.exists())


def _folded(key: str) -> str:
    return key.strip().lower()


def _valid_name(name: str) -> str:
    if not _NAME.fullmatch(_folded(name)):
        raise InputError(f"'{name}' is no name for a target: use letters, digits, '.', '_' and '-'")
    return _folded(name)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = read_text(path)

    def config(self) -> Config:
        top = self._table(read_toml(self._path), _TOP_KEYS)
        targets = {}
        for name, (spelled, table) in self._table(
            top.get("targets", ("", {}))[1], None, "targets"
        ).items():
            try:
                _valid_name(name)
            except InputError as error:
                raise self._error(str(error), spelled) from None
            settings = self._table(table, _TARGET_KEYS, spelled)
            targets[name] = {
                key: self._setting(key, *entry, spelled) for key, entry in settings.items()
            }
        keys = self._table(top.get("keys", ("", {}))[1], None, "keys")
        return Config(
            self._path,
            targets,
            self._word(*top["theme"]).lower() if "theme" in top else None,
            {action: self._word(*entry) for action, entry in keys.items()},
        )

    def _table(self, table: object, valid: Any, *within: str) -> dict[str, tuple[str, Any]]:
        """Each entry under its folded key, with the key as it was spelled."""
        if not isinstance(table, dict):
            raise self._error(f"'{within[-1]}' must be a table", *within)
        entries: dict[str, tuple[str, Any]] = {}
        for spelled, value in table.items():
            key = _folded(spelled) if valid is None else _folded(spelled).replace("-", "_")
            if valid is not None and key not in valid:
                raise self._error(unknown("key", spelled, valid), *within, spelled)
            if key in entries:
                raise self._error(f"'{spelled}' is given twice", *within, spelled)
            entries[key] = spelled, value
        return entries

    def _word(self, spelled: str, value: object) -> str:
        if not isinstance(value, str):
            raise self._error(f"'{spelled}' must be text in quotes", spelled)
        return value.strip()

    def _setting(self, key: str, spelled: str, value: object, target: str) -> Any:
        if isinstance(value, list):
            words = list(map(str, value))
            value = shlex.join(words) if key.endswith("_cmd") else ",".join(words)
        if isinstance(value, dict):
            raise self._error(f"'{spelled}' takes a value, not a table", target, spelled)
        origin = f"{locate(self._path, self._text, target, spelled)}: {spelled}"
        parsed = read_setting(key, str(value), origin)
        if isinstance(parsed, Path):
            return self._path.parent / Path(str(value).strip()).expanduser()
        return parsed

    def _error(self, message: str, *words: str) -> InputError:
        return InputError(f"{locate(self._path, self._text, *words)}: {message}")
