"""The kinds of value that a setting can have, and how each is read from its text."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from meshwatch.model.addresses import BROKER_SCHEMES, WEB_SCHEMES, read_address
from meshwatch.model.text import Secret, unknown
from meshwatch.protocol.credentials import JWT_PATTERN


def as_broker(text: str) -> str:
    return read_address(text, BROKER_SCHEMES)


def as_web(text: str) -> str:
    return read_address(text, WEB_SCHEMES)


def list_of(read: Callable[[str], str]) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(dict.fromkeys(map(read, text.replace(",", " ").split())))


def as_names(text: str) -> tuple[str, ...]:
    """Split only at commas, since a name may hold spaces."""
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def one_of(what: str, choices: Mapping[str, Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if text.lower() not in choices:
            raise ValueError(unknown(what, text, choices))
        return choices[text.lower()]

    return read


as_switch = one_of(
    "switch",
    {"yes": True, "true": True, "1": True, "on": True}
    | dict.fromkeys(("no", "false", "0", "off"), False),
)


def as_path(text: str) -> Path:
    if re.search(JWT_PATTERN, text):  # Or each message about the file would show it.
        raise ValueError("it must name a file, and not hold the secret itself")
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError:
        raise ValueError("there is no such home folder; set HOME, or give the whole path") from None


def webhooks_in(text: str) -> list[str]:
    """A comma separates two URLs only before a scheme, since a URL may hold one."""
    return re.split(r"(?i)[\s,]+(?=https?://)|\s+", text.strip(", \t\r\n"))


def as_webhooks(text: str) -> Secret:
    """Any part of such a URL may be its secret, so no error quotes it."""
    for url in webhooks_in(text):
        try:
            parts = urlsplit(url)
            usable = parts.scheme in WEB_SCHEMES and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not (usable and url.isprintable()):
            raise ValueError("it must be an http:// or https:// URL, with no space in it")
    return Secret(text)


def as_command(text: str) -> tuple[str, ...]:
    return tuple(shlex.split(text))


def as_number(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError("it must be a number above zero")
    return number


@dataclass(frozen=True)
class Setting:
    variable: str
    read: Callable[[str], Any]
    help: str
    portable: bool = False
    """It names no address or credential, so its variable applies to any target."""
    lab_only: bool = False

    @property
    def is_secret(self) -> bool:
        return self.read in (Secret, as_webhooks)

    @property
    def metavar(self) -> str:
        kinds: dict[object, str] = {as_path: "PATH", as_command: "CMD", as_number: "N"}
        is_url = self.read in (as_web, as_broker, as_webhooks)
        return "URL" if is_url else kinds.get(self.read, "TEXT")
