"""One HTML page that holds all that it needs: no script, and no request to anywhere."""

import html
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path

from meshwatch import __version__
from meshwatch.model.text import printable
from meshwatch.reports.document import Section

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
TONES = {"PROCEED": "good", "HOLD": "warn", "ROLL BACK": "bad", "not watched": "none"}
"""The style sheet's class for each word that has a colour."""


def text(words: str) -> str:
    """Names come from the mesh, and must not become markup."""
    return html.escape(printable(words))


def page(title: str, blocks: Iterable[str]) -> str:
    """`blocks` are HTML. The page is ASCII, so that no pipe or mailer can spoil it."""
    style = Path(__file__).with_name("page.css").read_text("ascii")
    whole = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f'<link rel="icon" href="data:,"><title>{text(title)}</title>\n<style>{style}</style>\n'
        "</head><body><main>\n" + "\n".join(blocks) + "\n"
        f"<footer>Made by meshwatch {__version__}</footer></main></body></html>"
    )
    return whole.encode("ascii", "xmlcharrefreplace").decode()


def heading(title: str, *lines: str) -> str:
    return f"<header><h1>{text(title)}</h1>{paragraphs(lines)}</header>"


def banner(decision: str, *lines: str, lead: str = "") -> str:
    said = f"<h2>{text(lead + decision)}</h2>{paragraphs(lines)}"
    return f'<div class="banner {TONES[decision]}">{said}</div>'


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{text(it)}</p>" for it in lines if it)


def section(it: Section, figure: str = "") -> str:
    """`figure` is HTML, and goes between the sentences and the table."""
    return f"<section><h2>{text(it.title)}</h2>{paragraphs(it.lines)}{figure}{_table(it)}</section>"


def _table(it: Section) -> str:
    """A narrow screen shows a table with sentences in it as a list, by the cells' labels."""
    if not it.rows:
        return ""
    head = "".join(f'<th scope="col">{text(name)}</th>' for name in it.header)
    labels = it.header or repeat("")
    rows = "\n".join(f"<tr>{''.join(map(_cell, labels, row))}</tr>" for row in it.rows)
    wordy = any(len(cell) > 60 for row in it.rows for cell in row)
    wide = len(it.header) > (2 if wordy else 4)
    content = f"<thead><tr>{head}</tr></thead><tbody>{rows}</tbody>"
    return f'<table class="{"wide" * wide}">{content}</table>'


def _cell(label: str, words: str) -> str:
    # In any other column, such a word is a name that someone chose.
    is_verdict = label == "Verdict" and words in TONES
    said = f'<b class="tag {TONES[words]}">{words}</b>' if is_verdict else text(words)
    short = ' class="short"' * (len(words) <= 18)
    return f'<td data-label="{text(label)}"{short}>{said}</td>'
