"""Colour themes: the shipped ones, the user's own, and which was chosen last."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.style import Style
from rich.theme import Theme as RichTheme
from textual.color import Color, ColorParseError
from textual.theme import Theme

from meshwatch.model.errors import InputError
from meshwatch.model.text import brief, unknown
from meshwatch.package_data import shipped
from meshwatch.protocol.jsontext import dig
from meshwatch.store import places
from meshwatch.store.files import locate, read_json, read_text, read_toml, write_atomically

TONES = ("muted", "accent", "pass", "warn", "fail")
_COLOURS = ("background", "surface", "cursor", "foreground", *TONES)
_JSON_TONES = {"key": "accent", "str": "pass", "number": "warn", "null": "muted"}
_JSON_TONES |= {"bool_true": "warn", "bool_false": "warn", "brace": "muted"}


@dataclass(frozen=True)
class ThemeColours:
    name: str
    dark: bool
    values: dict[str, str]

    def for_widgets(self) -> Theme:
        colour = self.values
        return Theme(
            self.name,
            primary=colour["accent"],
            accent=colour["accent"],
            success=colour["pass"],
            warning=colour["warn"],
            error=colour["fail"],
            foreground=colour["foreground"],
            background=colour["background"],
            surface=colour["surface"],
            panel=colour["cursor"],
            dark=self.dark,
            ansi=self is _TERMINAL_COLOURS,
            variables={
                "block-cursor-background": colour["cursor"],
                "block-cursor-foreground": colour["foreground"],
                "scrollbar": colour["cursor"],
                "scrollbar-background": colour["background"],
                "ansi-background": "ansi_black",
                "ansi-foreground": "ansi_white",
            },
        )

    def for_text(self) -> RichTheme:
        """The style names that lines are written in. Reverse video outlives NO_COLOR."""
        colour = {name: Color.parse(value).rich_color for name, value in self.values.items()}
        styles = {"cursor": Style(bgcolor=colour["cursor"], bold=self is _TERMINAL_COLOURS or None)}
        for tone in TONES:
            styles[tone] = Style(color=colour[tone])
            styles[f"{tone}.strong"] = styles[tone] + Style(bold=True)
            styles[f"{tone}.badge"] = styles[tone] + Style(bold=True, reverse=True)
        return RichTheme(styles | {f"json.{it}": styles[tone] for it, tone in _JSON_TONES.items()})


_TERMINAL_COLOURS = ThemeColours(
    "terminal",
    True,
    dict.fromkeys(_COLOURS, "ansi_default")
    | {"accent": "ansi_cyan", "pass": "ansi_green", "warn": "ansi_yellow", "fail": "ansi_red"},
)


class Themes:
    def __init__(self, asked: str | None = None, configured: str | None = None) -> None:
        """Raises InputError if a file is broken or a name unknown."""
        self._asked, self._configured = asked, configured
        self.all: dict[str, ThemeColours] = {}
        for folder in (shipped("themes"), places.config_dir() / "themes"):
            for path in sorted(folder.glob("[!.]*.toml")):
                colours = self._read(path)
                self.all[colours.name] = colours
        for name in filter(None, (asked, configured)):
            if name.strip().lower() not in self.all:
                raise InputError(unknown("theme", name, self.all))
        self.first = (asked or self._remembered() or configured or "dark").strip().lower()

    def use_terminal_colours(self) -> None:
        """Start in the terminal's own palette, unless a theme was asked for."""
        self.all[_TERMINAL_COLOURS.name] = _TERMINAL_COLOURS
        self.first = self.first if self._asked else _TERMINAL_COLOURS.name

    def remember(self, name: str) -> None:
        write_atomically(_state_path(), json.dumps({"theme": name, "over": self._configured}))

    def _remembered(self) -> str | None:
        """The palette's last choice, unless the config has named another theme since."""
        with suppress(InputError):
            state = read_json(_state_path())
            if (name := str(dig(state, "theme"))) in self.all:
                return name if dig(state, "over") == self._configured else None
        return None

    def _read(self, path: Path) -> ThemeColours:
        given, dark = {}, True
        for spelled, value in read_toml(path).items():
            try:
                if (key := spelled.strip().lower()) != "dark":
                    given[key] = _colour(key, value)
                elif isinstance(value, bool):
                    dark = value
                else:
                    raise ValueError("'dark' must be true or false")
            except ValueError as error:
                raise InputError(f"{locate(path, read_text(path), spelled)}: {error}") from None
        base = self.all.get("dark" if dark else "light")
        name = "-".join(path.stem.lower().split())
        if not name.replace("-", "").replace("_", "").isalnum() or not name.isascii():
            raise InputError(f"{path}: name a theme with letters, digits, '_' and '-'")
        return ThemeColours(name, dark, (base.values if base else {}) | given)


def _colour(key: str, value: object) -> str:
    if key not in _COLOURS:
        raise ValueError(unknown("key", key, ("dark", *_COLOURS)))
    with suppress(ColorParseError, ValueError):
        return Color.parse(str(value).strip().lower()).hex6
    raise ValueError(f"{key} is '{brief(value, 40)}': give a colour such as \"#7fcf8f\"")


def _state_path() -> Path:
    return places.data_dir() / "view.json"
