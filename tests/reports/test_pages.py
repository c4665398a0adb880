"""The HTML pages, as a real browser lays them out."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from meshwatch.checks.harness.index import check_index
from meshwatch.engine.board import Board
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.questions import Review
from meshwatch.engine.watchers.answers import answer_from
from meshwatch.model.coverage import Owed, State
from meshwatch.model.facts import AfterDeploy
from meshwatch.model.target import Target
from meshwatch.reports.document import Section
from meshwatch.reports.page import section
from meshwatch.reports.review import report_of
from meshwatch.reports.review_page import review_html
from meshwatch.reports.rollout import rollout_html
from meshwatch.rollout.outcome import RolloutOutcome
from meshwatch.store.history import History
from meshwatch.verdict.decision import Decision, Slowdown, Verdict
from tests.reports.weekend import HOSTILE, LONG_WORD, c14, record_weekend

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
    *["--no-sandbox"] * (os.geteuid() == 0),
)
MEASURE = """<link rel="icon" href="data:,"><pre></pre><script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
    hacked: "hacked" in window,
    reds: [...page.querySelectorAll("rect.bad")].map(it => it.getBoundingClientRect())
      .filter(it => it.width >= 0.9 && it.height >= 3).length,
    fill: getComputedStyle(page.querySelector("rect.bad")).fill,
  })));
</script>"""


def report_page():
    record_weekend(history := History(None))
    return review_html(report_of(HOSTILE, answer_from(history, Review("3d"))))


def rollout_page():
    board = Board(Target("prod"), [check_index()[id] for id in ("c14", "c16")], LoopOptions())
    board.rows["c14"].result = c14(1e9, ok=False, detail=f"{LONG_WORD} {HOSTILE}")
    owed = (
        Owed("waiting mail", State.FAILED, HOSTILE, "Restore it.", check="w02"),
        Owed("a registration", State.SHOWN, check="w01"),
    )
    slow = (Slowdown("registry", HOSTILE, 10, 400, ("c14",)),)
    verdict = Verdict(Decision.ROLL_BACK, HOSTILE, coverage=owed, slow=slow)
    away = {HOSTILE: 4.5, "tasks": 1}
    outcome = RolloutOutcome(
        HOSTILE, board, verdict, began=True, deploy=AfterDeploy(None, 40), seconds_away=away
    )
    return rollout_html(outcome, 1e9)


@pytest.mark.parametrize("make", [report_page, rollout_page])
def test_a_page_holds_all_that_it_needs_and_no_markup_from_the_wire(make):
    page = make()
    tags = re.findall(r"<(\w+)([^>]*)>", page)
    assert not {name for name, _ in tags} & {"script", "img", "iframe", "a"}
    assert [it for _, rest in tags for it in re.findall(r'(?:href|src)="(.*?)"', rest)] == [
        "data:,"
    ]
    assert (page.isascii(), "url(" in page, "@import" in page) == (True, False, False)


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
def test_each_page_fits_a_phone_and_a_desk_shows_its_red_and_asks_for_nothing(tmp_path):
    pages, asked = {"report.html": report_page(), "rollout.html": rollout_page()}, set()
    frames = (f'<iframe src="{it}" width="{px}"></iframe>' for it in pages for px in (360, 1100))
    for name, page in (pages | {"all.html": MEASURE + "".join(frames)}).items():
        # Without its policy, so that a page which tried to fetch something would be seen to.
        (tmp_path / name).write_text(re.sub("<meta http-equiv.*", "", page))

    class Files(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.add(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/all.html"
        command = [CHROMIUM, *QUIET, f"--user-data-dir={tmp_path}/profile", "--dump-dom", url]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        finally:
            server.shutdown()
    measured = re.search("<pre>(.+)</pre>", done.stdout)
    assert measured, done.stderr
    seen = json.loads(html.unescape(measured[1]))
    assert asked == {"/all.html", "/report.html", "/rollout.html"}
    assert [(it["overflow"], it["hacked"], it["reds"] >= 2) for it in seen] == [
        (0, False, True)
    ] * 4
    for it in seen:
        assert it["fill"] == "rgb(196, 38, 46)"
        assert all(words in it["text"] for words in ("ROLL BACK", '<img src="/stolen">', LONG_WORD))


def test_a_name_that_reads_like_a_verdict_is_not_coloured_as_one():
    table = section(Section("Rollouts", (), ("Name", "Verdict"), [("PROCEED", "HOLD")]))
    assert re.findall(r'class="tag \w+">([^<]+)', table) == ["HOLD"]
