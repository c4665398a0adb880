from dataclasses import replace

from meshwatch.engine import clock, events
from meshwatch.model.result import BUILT_IN, Drift, NodeResult
from meshwatch.model.status import Cause, Status
from meshwatch.model.timeline import Marker, Run
from meshwatch.store.baseline import baseline_path
from meshwatch.verdict.decision import Decision, Reason, because_of
from meshwatch.verdict.incidents import Incident
from tests.support import write_baseline
from tests.tui import scene
from tests.tui.scene import KEY, MANY_CHECKS
from tests.tui.support import PROD, SUITES, Played, viewing

LONG = 100_000


def words(line):
    return " ".join(line.split())


async def test_a_row_has_one_state_and_at_most_one_qualifier():
    baseline_path(PROD).parent.mkdir(parents=True)
    write_baseline(baseline_path(PROD), c17="pass", t03="fail")
    async with viewing(size=(110, 24)) as at:
        assert "waiting" in at.row("c01")
        assert "on request" in at.row("t07")
        watch = at.watch
        watch.finish("c01", ago=LONG, drift=Drift("message 2", "a", "b", 1))
        watch.finish("c04", ago=LONG, builds={"agent": BUILT_IN})
        for status in (Status.PASS, Status.FAIL, Status.PASS):
            watch.finish("c16", status)
        watch.judge(replace(watch.board.verdict, flapping=("c16",)))
        watch.finish("c17", Status.SKIP, detail="no sandbox")
        watch.finish("t03", Status.FAIL, detail=f"{KEY.public} got in")
        watch.tell(events.CheckDeferred("c04", "throttled: 429"))
        watch.tell(events.CheckStarted("c16", clock.now() - 7), events.CheckStarted("t07", 0))
        await at.look()
        assert words(at.row("c01")).endswith("drift b, where a was recorded, at message 2 stale")
        assert "· c04 stale A repeated request runs once throttled" in words(at.row("c04"))
        assert "built-in" not in at.row("c04")
        assert all(it in at.row("c16") for it in ("↻ ✓", "pass", "flapping", "▁█▁", "§4.6"))
        assert words(at.row("c17")) == "○ c17 lost no longer checked: no sandbox"
        assert words(at.row("t03")) == "✗ t03 fail UA5WUJ…TYM5 got in known"
        assert "running" in at.row("t07")
        await at.press("G", "k", "c")
        assert f"{KEY.public} got in" in at.app.clipboard


async def test_every_suite_stays_in_sight_however_much_is_red():
    async with viewing(Played(checks=MANY_CHECKS)) as at:
        scene.healthy(at.watch)
        await at.look()
        assert not any(map(at.row, at.watch.board.rows))
        for id in list(at.watch.board.rows)[:60]:
            at.watch.finish(id, Status.ERROR)
        cause = at.watch.finish("f11", Status.FAIL)
        at.watch.judge(because_of([Run.of(cause)], Decision.ROLL_BACK, Reason.REGRESSED, "f11"))
        await at.sees(*(f"▶ {suite}" for suite in SUITES.values()), "28 red", "more folded")
        await at.until(lambda: at.row("f11") and at.row("c01") and "▶ fixtures" in at.text)
        assert "▶ core" in at.cursor


async def test_news_moves_no_cursor_and_undoes_no_fold():
    async with viewing(Played(checks=MANY_CHECKS)) as at:
        scene.healthy(at.watch)
        at.watch.finish("t05", Status.FAIL)
        await at.look()
        await at.press("left", "n")
        at.watch.finish("c03", Status.FAIL)
        at.watch.finish("t05")
        await at.sees("27/28 pass · 1 red")
        assert "✓ t05" in at.cursor
        assert not at.row("c03")

        await at.press("G", "k", "k", "space", "pagedown", "pagedown", "k", "k")
        await at.pilot.pause()
        cursor, position = at.cursor, at.lines.index(at.cursor)
        at.watch.finish("t01", Status.FAIL)
        await at.look()
        await at.pilot.pause()
        assert at.lines[position] == cursor


async def test_after_a_mend_n_leads_to_the_run_behind_the_verdict():
    async with viewing(Played(checks=MANY_CHECKS)) as at:
        scene.broken(at.watch)
        at.watch.finish("c16", detail="all is well again")
        await at.look()
        await at.sees("m clears this", "✗ fail    node-2")
        assert words(at.row("c16")).startswith("✗ c16 fail node-2 admitted a login")
        assert "passes now" in at.row("c16")
        await at.press("j", "n", "enter")
        await at.sees("seen      a welcome", "latest ✓ pass")
        await at.press("escape", "n")
        assert "c01" in at.cursor
        await at.press("m")
        await at.sees("clears the ROLL BACK")
        at.watch.tell(events.Marked(Marker(1, "undone"), at.watch.verdict_told))
        await at.is_told('"undone" cleared: ROLL BACK  node-2 admitted')


async def test_one_key_shows_the_rules_by_section_and_their_steps(fixed_rules, monkeypatch):
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    async with viewing(Played(checks=MANY_CHECKS)) as at:
        scene.broken(at.watch)
        await at.look()
        await at.press("n", "b")
        assert words(at.cursor) == "▌ ✗ §4.6 broken a login with no credential was admitted"
        await at.press("j", "o", "j", "enter")
        await at.is_told("no check here asserts this rule: it is local")
        await at.until(lambda: opened)
        assert opened[0].endswith("#4-8-credential-lifecycle")
        await at.press("/", *"9.6", "enter", "enter")
        await at.sees("r09  Presence follows", "beats-count")
        at.watch.finish("r09", ago=LONG, steps=(scene.held("beats-count"),))
        await at.press("escape")
        await at.sees("0/1 kept · 1 stale")
        await at.press("escape", "b")
        assert "r09" in at.cursor


async def test_only_a_red_broker_has_a_row_until_its_check_is_unfolded():
    nodes = (
        NodeResult("east", "ws://a", "2.9.10", Status.PASS),
        NodeResult("west", "ws://b", "2.10.1", Status.FAIL),
    )
    async with viewing() as at:
        at.watch.finish("c01", Status.FAIL, nodes=nodes)
        await at.sees("✗ fail    west")
        assert "east" not in at.text
        await at.press("right")
        await at.sees("✓ pass    east  2.9.10")
        await at.press("j", "j", "r", "space")
        assert at.watch.orders == [("rerun", "c01")]
        assert "west" not in at.text
        assert "c01" in at.cursor


async def test_the_filter_takes_ids_words_and_sections_and_lands_on_the_first_match():
    async with viewing() as at:
        for typed, wanted in {
            "C16": "c16",
            "§6": "c01",
            "key t": "t07",
            "t03,c04": "c04 t03",
        }.items():
            await at.press("/", *typed, "enter")
            assert [id for id in at.watch.board.rows if at.row(id)] == wanted.split()
            assert wanted[:3] in at.cursor
        await at.press("/", "z", "escape")
        assert at.row("t03")
        await at.press("/", "z", "enter", "r", "enter", "space", "n")
        assert "Nothing matches." in at.text
        await at.press("escape")
        assert all(map(at.row, at.watch.board.rows))
        assert at.watch.orders == []


async def test_reds_are_found_inside_folds_and_shown_alone():
    async with viewing() as at:
        await at.press("n")
        assert at.said == ["Nothing is red, slow or lost."]
        at.watch.finish("c16", Status.FAIL)
        at.watch.finish("t03", Status.ERROR)
        await at.press("space")
        for key, id in ("n", "c16"), ("n", "t03"), ("n", "c16"), ("N", "t03"):
            await at.press(key)
            assert id in at.cursor
        await at.press("f")
        assert [id for id in at.watch.board.rows if at.row(id)] == ["c16", "t03"]
        assert "t03" in at.cursor


async def test_keys_reach_the_monitor():
    async with viewing() as at:
        at.watch.tell(events.CheckStarted("c01", clock.now()))
        await at.press("r", "x", "R", "p")
        assert "PAUSED" in at.text
        await at.press("p", "m", *"q 1", "enter", "m", "space", "enter", "G", "k", "k", "r")
        assert at.watch.orders == [
            ("rerun", "c01"),
            ("cancel", "c01"),
            ("rerun_all",),
            ("pause", True),
            ("pause", False),
            ("mark", "q 1"),
            ("rerun", "t03"),
        ]
        at.watch.finish("c01", Status.ERROR, cause=Cause.CANCELLED)
        await at.is_told("c01 cancelled")
        assert "cancelled" in at.row("c01")


async def test_a_rerun_that_was_throttled_is_not_called_cancelled():
    async with viewing() as at:
        await at.press("r")
        at.watch.finish("c01", Status.SKIP, cause=Cause.THROTTLED)
        await at.is_told("c01 throttled")


async def test_a_marker_without_a_text_is_refused_aloud():
    async with viewing() as at:
        await at.press("m", "enter")
        await at.is_told("No marker was dropped")
        assert at.watch.orders == []


async def test_sections_are_links_only_where_there_is_a_page(monkeypatch):
    opened = []
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr("webbrowser.open", opened.append)
    async with viewing() as at:
        for id in ("c17", "c16"):
            row = at.row(id)
            await at.pilot.click(offset=(len(row.rstrip()) - 1, at.lines.index(row)))
        await at.until(lambda: opened)
        await at.press("o")
        await at.until(lambda: len(opened) == 2)
        assert [url.split("#")[1][:4] for url in opened] == ["4-6-", "18-2"]
        await at.press("j", "o")
        await at.is_told("EXT-99 has no public page")


async def test_without_a_desktop_the_link_is_copied(monkeypatch):
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    async with viewing() as at:
        await at.press("o")
        assert at.app.clipboard.endswith("#6-6-emit")
        at.watch.finish("c01", Status.FAIL, detail="an event was lost")
        await at.look()
        await at.press("c")
        assert "✗ fail\nan event was lost" in at.app.clipboard


async def test_a_terminal_of_no_size_does_no_harm():
    async with viewing() as at:
        at.watch.finish("c04", Status.FAIL)
        await at.press("j")
        for size in ((0, 0), (3, 9), (80, 24)):
            await at.pilot.resize_terminal(*size)
            await at.press("enter", "4", "escape")
        assert "✗ c04" in at.cursor


async def test_the_mouse_opens_a_check_and_works_its_tabs_and_hints():
    async with viewing() as at:

        async def click(text, times=1):
            y = next(y for y, line in enumerate(at.lines) if text in line)
            await at.pilot.click(offset=(at.lines[y].index(text) + 1, y), times=times)

        await click("refuses a stranger", times=2)
        await at.sees("Steps")
        await click("History")
        await at.sees("No run is recorded yet.")
        await click("r rerun")
        await at.until(lambda: at.watch.orders == [("rerun", "c16")])


async def test_a_lost_broker_is_one_red_and_hides_no_wrong_answer():
    cut_off = ("c01", "c04", "c17")
    async with viewing() as at:
        for id in cut_off:
            at.watch.finish(id, Status.ERROR, cause=Cause.UNREACHABLE, disturbed=True)
        at.watch.finish("c16", Status.FAIL, cause=Cause.FORBIDDEN, disturbed=True)
        incident = Incident("broker", (*cut_off, "c16"), (), "lost the connection")
        at.watch.tell(events.IncidentsChanged((incident,), ()))
        await at.sees("2 red", "2 cut off", "detail of c01", "detail of c16")
