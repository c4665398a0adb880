"""Removing hosts, addresses and paths from a text, so that it can be shown outside the team.

Nobody can tell a host from a NATS subject by its looks. So a dotted name stays only if it is made
of words that are known to be the protocol's, and a path only if it is a route.
"""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from typing import Any

from meshwatch.model.result import Result
from meshwatch.model.text import redact
from meshwatch.protocol.jsontext import parse_object
from meshwatch.spec.register import all_rules

_LONGEST = 20_000
_DEEPEST = 30
_PUBLIC_HOSTS = ("agentmessaging.ai", "meshwatch.invalid")
_END = r"\s\"'`<>\\"
_URL = re.compile(
    rf"\b([a-z][a-z0-9+]{{1,15}}://)([^{_END}/?#,;)]*(?<![:.])|)([^{_END},;)]*)", re.I
)
_MAILBOX = re.compile(r"(?<![\w.+-])[\w.+-]{1,200}@([\w-]+(?:\.[\w-]+)*)")
_IPV4 = re.compile(r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\d)(?::\d{1,5})?")
_IPV6 = re.compile(
    r"(?<![\w:])\[?([0-9a-f]{0,4}:[0-9a-f:.]{1,44})(?:%\w+)?(?:\]:\d{1,5}|\])?", re.I
)
_WITH_PORT = re.compile(r"(?<![\w.:<-])(?!sha256:)([a-z][\w.-]*):\d{2,5}(?![\w:-])", re.I)
_LOOKED_UP = re.compile(
    r"(\b(?:ENOTFOUND|EAI_AGAIN|lookup(?= \S+(?: on |: no))|resolve host:?|host(?:name)?(?:=|: ?))"
    r" ?['\"]?)([\w.-]+)"
)
_DOTTED = re.compile(r"(?<![\w$.-])[\w$-]+(?:\.[\w-]+)+")
_PATH = re.compile(rf"(?<![\w+/>.*-])(?:~[\w.-]*)?(?:/[^{_END}/:,;)]+){{2,}}|~[\w.-]*/[^{_END}]*")
_WINDOWS_PATH = re.compile(r"(?:\b[A-Za-z]:|(?<![\w\\])\\+)\\+[\w$][^\"'`<>:,;\n]*")
_HOME = re.compile(r"(?i)(/(?:home|users)/)[^/\"'`<>\n]+(?=/)")
_ROUTES = ("v1", "api", ".well-known")
_SUBJECT_ROOTS = ("_INBOX", "$JS", "$KV", "$O", "$SYS")
_DOMAIN_ENDING = re.compile(
    r"(?!id|ts|to|ok|by|at)[a-z]{2}|com|net|org|edu|gov|dev|app|cloud|internal|local|lan|corp|svc"
    r"|home|test|example|private|intranet|consul|cluster|host"
)
_HARMLESS_LABEL = re.compile(r"\d+|mw[0-9a-f]{16}|[0-9a-f-]{24,}|\w*_\w*|U[A-Z2-7]{55}")
_STOCK_NAME = re.compile(r"(node|nats|broker|n)-?\d{1,2}|localhost")
_PLACE_MEMBERS = re.compile(
    r"(^|_)(host|hostname|server|server_name|leader|cluster|domain|ip|addr|user|username)$", re.I
)
_PLACE_OBJECTS = ("cluster", "replicas", "server", "placement")


class Anonymiser:
    """The same place gets the same stand-in each time, so that a reader can still follow."""

    def __init__(self, result: Result, addresses: Iterable[str] = ()) -> None:
        """`addresses` adds the URLs and names of brokers that `result` may mention in passing."""
        self._given: dict[str, str] = {}
        self._words = set(_protocol_words(result))
        texts = [*addresses, *(it.url for it in result.nodes), result.detail]
        texts += (text for it in result.messages for text in (it.subject, it.body))
        names = {_host(it[2]) for text in texts for it in _URL.finditer(text[:_LONGEST])}
        names |= {*(it for it in addresses if "://" not in it), *result.brokers}
        names |= {it.name.partition(" (")[0] for it in result.nodes}
        names |= {it.peer for it in result.steps if it.peer}
        self._names = sorted(filter(self._is_private, names), key=len, reverse=True)

    def text(self, text: str) -> str:
        text = redact(text)[:_LONGEST].replace("\\/", "/")
        text = _HOME.sub(r"\1user", _WINDOWS_PATH.sub("<path>", text))
        text = _URL.sub(self._url, text)
        text = _MAILBOX.sub(lambda it: it[0] if it[1] in _PUBLIC_HOSTS else "<address>", text)
        text = _IPV6.sub(self._ipv6, text)
        text = _IPV4.sub(lambda it: self._stand_in(it[0]), text)
        text = _PATH.sub(self._path, text)
        text = _WITH_PORT.sub(lambda it: self._stand_in(it[0]), text)
        text = _LOOKED_UP.sub(lambda it: it[1] + self._stand_in(it[2]), text)
        text = _DOTTED.sub(self._dotted, text)
        for name in self._names:
            if name.lower() in text.lower():
                whole = rf"(?<![a-z0-9<]){re.escape(name)}(?![a-z0-9])"
                text = re.sub(whole, self._stand_in(name), text, flags=re.I)
        return text

    def json(self, value: Any, is_place: bool = False, depth: int = 0) -> Any:
        """Each text by itself, so that no escape hides an address."""
        if isinstance(value, str):
            return (
                self._stand_in(value) if is_place and self._is_private(value) else self.text(value)
            )
        if depth > _DEEPEST:
            return "…"
        if isinstance(value, list):
            return [self.json(it, is_place, depth + 1) for it in value]
        if isinstance(value, dict):
            return {
                self.text(name): self.json(it, _names_a_place(name, is_place), depth + 1)
                for name, it in value.items()
            }
        return value

    def _is_private(self, name: str) -> bool:
        known = name in _PUBLIC_HOSTS or name.lower() in self._words or _STOCK_NAME.fullmatch(name)
        return bool(name) and not known and not _HARMLESS_LABEL.fullmatch(name.replace("_", "x"))

    def _stand_in(self, place: str) -> str:
        return self._given.setdefault(_host(place), f"<host {len(self._given) + 1}>")

    def _url(self, found: re.Match[str]) -> str:
        scheme, place, rest = found.groups()
        if _host(place) in _PUBLIC_HOSTS or (scheme, place) == ("mesh://", "extensions"):
            return found[0]
        route = re.split("[?#]", rest)[0]
        route = route if route.strip("/:.").split("/")[0] in ("", *_ROUTES) else "/…"
        return f"{scheme}{self._stand_in(place) if place else ''}{route}"

    def _ipv6(self, found: re.Match[str]) -> str:
        address = found[1].rstrip(".")
        for spelled in (address, address.rstrip(":"), address.rpartition(":")[0]):
            try:
                return self._stand_in(f"[{ipaddress.IPv6Address(spelled)}]")
            except ValueError:
                continue
        return found[0]

    def _path(self, found: re.Match[str]) -> str:
        return found[0] if found[0].split("/")[1] in _ROUTES and found[0][0] == "/" else "<path>"

    def _dotted(self, found: re.Match[str]) -> str:
        labels = found[0].split(".")
        is_number = re.fullmatch(r"x|\d+[a-zA-Z]{0,2}(-[\w-]*)?", labels[-1])
        if is_number or found[0] in _PUBLIC_HOSTS or found[0].endswith(_PUBLIC_HOSTS[1]):
            return found[0]
        if not _DOMAIN_ENDING.fullmatch(labels[-1].lower()):
            known = (it.lower() in self._words or _HARMLESS_LABEL.fullmatch(it) for it in labels)
            if labels[0] in _SUBJECT_ROOTS or found[0].startswith("io.nats.") or all(known):
                return found[0]
        return self._stand_in(found[0])


def _host(place: str) -> str:
    """Without its login and port."""
    return re.sub(r"(?<!:):\d+$", "", place.rpartition("@")[2]).lower()


def _names_a_place(member: str, within_one: bool) -> bool:
    return (
        member in _PLACE_OBJECTS
        or bool(_PLACE_MEMBERS.search(member))
        or (within_one and member == "name")
    )


def _protocol_words(result: Result) -> Iterator[str]:
    """Those of the rules, of the subjects that the run used, and the names of JSON members."""
    yield from ("meshwatch", "meshwatch lab", "task-manager")
    for rule in all_rules().values():
        yield from re.findall(r"[a-z0-9]+", rule.text.lower())
    for message in result.messages:
        if message.kind == "nats":
            yield from message.subject.lower().split(".")
        if parse_object(message.body):
            yield from (it.lower() for it in re.findall(r'"(\w+)" ?:', message.body))
