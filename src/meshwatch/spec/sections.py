"""Where each cited section of the specifications can be read."""

import re
from functools import lru_cache

from meshwatch.spec.titles import TITLES

_PAGES = {"": "https://agentmessaging.ai/spec.html", "naming": "https://agentnaming.ai/spec.html"}
# These have no page of their own, so the link is to the revision that the rules were taken from.
_REVISION = (
    "https://github.com/CommonAgent/common-agent-standards/blob/"
    "10a09d4c2da58c2ef5c4911190ffa30c695f8d72/messaging"
)
_FILES = {
    "a2a": "bindings/a2a.md",
    "EXT-5": "extensions/EXT-5-rooms.md",
    "EXT-6": "extensions/EXT-6-admission.md",
    "EXT-8": "extensions/EXT-8-allowance.md",
}
_SECTION = re.compile(r"(naming|a2a|EXT-\d+|) ?(.*)", re.DOTALL)


def label(section: str) -> str:
    """`4.6` as `§4.6`, `naming 5.3` as `naming §5.3`, `EXT-6` as it is."""
    return re.sub(r"(^| )(?=\d)", r"\1§", section)


def title(section: str) -> str:
    return TITLES.get(section, "")


@lru_cache(512)
def chapter(section: str) -> str:
    """`4` for `4.6`. A companion document, such as `naming`, is one chapter."""
    document, number = _split(section)
    return document or number.partition(".")[0]


def reading_order(section: str) -> tuple[str, list[str]]:
    document, number = _split(section)
    return document.lower(), re.sub(r"\d+", lambda it: it[0].zfill(4), number).split(".")


def url(section: str) -> str | None:
    """The section's own heading, or else the nearest known one above it."""
    document, number = _split(section)
    while number and not title(f"{document} {number}".strip()):
        number = number.rpartition(".")[0]
    heading = f"{number} {title(f'{document} {number}'.strip())}".lower() if number else ""
    if document in _FILES:
        page = f"{_REVISION}/{_FILES[document]}"
        anchor = re.sub(r"[^\w -]", "", heading).replace(" ", "-")
    elif document in _PAGES and (document or heading):
        page = _PAGES[document]
        anchor = re.sub(r"[^a-z0-9]+", "-", heading.replace("&", "and")).strip("-")
    else:
        return None
    return f"{page}#{anchor}" if anchor else page


def within(section: str, wanted: str) -> bool:
    """Whether `section` is `wanted` or one of its subsections, however `wanted` was typed."""
    cited, asked = section.lower(), " ".join(wanted.replace("§", " ").lower().split())
    return re.fullmatch(re.escape(asked) + r"([. ].+|[a-z])?", cited) is not None


def _split(section: str) -> tuple[str, str]:
    found = _SECTION.fullmatch(section)
    assert found is not None
    return found[1], found[2]
