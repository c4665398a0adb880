"""One red as a few KB of Markdown, to paste into a ticket that strangers will read."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from meshwatch import __version__
from meshwatch.model.notary import without_signatures
from meshwatch.model.result import Message, Result, Step
from meshwatch.model.text import counted, printable
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import parse_object
from meshwatch.protocol.keys import PUBLIC_KEY_PATTERN
from meshwatch.reports.anonymous import Anonymiser
from meshwatch.reports.markdown import escaped, fenced
from meshwatch.spec import sections
from meshwatch.spec.register import all_rules

_FIRST_MESSAGES, _LAST_MESSAGES = 2, 3
_LONGEST_BODY, _LONGEST_MEMBER, _LONGEST_LINE = 800, 100, 400
_MOST_OTHERS = 3
_ARROWS = {"out": "sent", "in": "received"}


def bug_report(result: Result, addresses: Iterable[str] = ()) -> str:
    """`addresses` are the mesh's URLs and its brokers' names, as far as the caller knows them."""
    return _Writer(result, Anonymiser(result, list(addresses))).write()


class _Writer:
    def __init__(self, result: Result, anonymiser: Anonymiser) -> None:
        self._result, self._anonymiser = result, anonymiser
        failed = [it for it in result.steps if it.ok is False]
        # The step that gave the result its headline comes first.
        self._failed = sorted(
            failed, key=lambda it: (it.cause is not result.cause, it.headline != result.headline)
        )

    def write(self) -> str:
        result = self._result
        step = self._failed[0] if self._failed else None
        title = escaped(self._line(result.headline or result.detail, 160))
        parts = [f"## {title} ({escaped(result.id)})", *self._rule(step)]
        parts += self._finding(step) if step else [fenced(self._line(result.detail))]
        parts += self._messages(step)
        parts += self._others()
        parts += ["**Builds**", fenced("\n".join(self._builds()))]
        parts.append(
            f"Seen by meshwatch {__version__} at {instant(result.at)}. Addresses and signatures "
            "are left out, and keys are called by their role. To repeat it:"
        )
        return "\n\n".join([*parts, fenced(f"meshwatch run --only {printable(result.id)}")]) + "\n"

    def _rule(self, step: Step | None) -> Iterator[str]:
        rule = all_rules().get(step.rule or "") if step else None
        cited = [rule.section] if rule else self._result.sections
        links = [
            f"[{sections.label(it)}]({url})"
            if (url := sections.url(it))
            else escaped(sections.label(it))
            for it in cited
        ]
        if rule:
            yield f"**Rule** `{rule.id}` ({rule.level}, {links[0]}): {rule.text}"
        else:
            yield " ".join([f"**Check** {escaped(self._line(self._result.title))}", *links])

    def _finding(self, step: Step) -> list[str]:
        said = {"problem": step.problem, "expected": step.expected, "seen": step.seen}
        said |= {"on": ", ".join(self._result.blamed_nodes)}
        return [fenced("\n".join(f"{name:<9}{self._line(it)}" for name, it in said.items() if it))]

    def _messages(self, step: Step | None) -> Iterator[str]:
        about = [it for it in self._result.messages if step is None or it.seq in step.messages]
        about = [it for it in about if not it.incidental] or about
        shown = about[:-_LAST_MESSAGES][:_FIRST_MESSAGES] + about[-_LAST_MESSAGES:]
        quoted = re.findall("`(.*?)`", step.finding) if step else []
        mentioned = set(re.findall(r"\w+", " ".join(quoted)))
        if shown:
            yield f"**Messages** ({len(shown)} of the run's {len(self._result.messages)})"
            yield fenced("\n\n".join(self._message(it, mentioned) for it in shown))

    def _message(self, message: Message, mentioned: set[str]) -> str:
        it = without_signatures(message)
        way = "note" if it.kind == "note" else _ARROWS[it.direction]
        status = f" ({it.status})" if it.status is not None else ""
        # A command line has its program's path, and whatever else its owner put there.
        subject = "a program" if it.kind == "process" else it.subject
        head = self._line(f"#{it.seq} {way}, {it.link}: {subject}{status}", 200)
        if (document := parse_object(it.body)) is None:
            return f"{head}\n{self._line(it.body, _LONGEST_BODY)}".rstrip()
        document = self._anonymiser.json(document)
        if len(body := self._with_roles(_dumped(document))) > _LONGEST_BODY:
            body = self._with_roles(_dumped(_pruned(document, mentioned | {"payload", "error"})))
        return f"{head}\n{printable(body, _LONGEST_BODY)}"

    def _others(self) -> Iterator[str]:
        others = list(dict.fromkeys(it.account for it in self._failed))[1:]
        if others:
            more = [f"and {len(others) - _MOST_OTHERS} more"] * (len(others) > _MOST_OTHERS)
            yield f"**{counted(len(others), 'other failure')} in the same run**"
            yield fenced("\n".join([*(self._line(it, 200) for it in others[:_MOST_OTHERS]), *more]))

    def _builds(self) -> Sequence[str]:
        builds = [f"{part}: {build}" for part, build in self._result.builds.items()]
        builds += (f"{it.name}: {it.version}, {it.status}" for it in self._result.nodes[:9])
        return [self._line(it, 120) for it in builds] or ["none answered"]

    def _line(self, text: str, limit: int = _LONGEST_LINE) -> str:
        return printable(self._with_roles(self._anonymiser.text(text)), limit)

    def _with_roles(self, text: str) -> str:
        roles = self._result.roles
        return re.sub(PUBLIC_KEY_PATTERN, lambda it: f"<{roles.get(it[0], it[0][:8] + '…')}>", text)


def _dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _pruned(value: Any, kept: set[str]) -> Any:
    """Without the long members that the failure does not mention, and with the others first."""
    if isinstance(value, list):
        return [_pruned(it, kept) for it in value[:3]] + ["…"] * (len(value) > 3)
    if not isinstance(value, dict):
        return printable(value, 2 * _LONGEST_MEMBER) if isinstance(value, str) else value

    def matters(name: str) -> bool:
        return name in kept or any(f'"{it}":' in _dumped(value[name]) for it in kept)

    return {
        name: _pruned(value[name], kept)
        if matters(name) or len(_dumped(value[name])) <= _LONGEST_MEMBER
        else "…"
        for name in sorted(value, key=lambda name: not matters(name))
    }
