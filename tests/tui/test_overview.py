from meshwatch.engine import clock, events
from meshwatch.model.result import BUILT_IN, Cause, Drift, NodeResult, Status
from meshwatch.store.baseline import baseline_path
from tests.support import write_baseline
from tests.tui.support import PROD, Played, check, viewing


async def test_a_row_says_in_words_all_that_qualifies_its_status():
    baseline_path(PROD).parent.mkdir(parents=True)
    write_baseline(baseline_path(PROD), c17="pass", t03="fail")
    async with viewing(size=(110, 24)) as at:
        assert "waiting" in at.row("c01")
        assert "on request" in at.row("t07")
        watch = at.watch
        watch.finish("c01", ago=45, drift=Drift("message 2", "a", "b", 1))
        watch.finish("c04", builds={"agent": BUILT_IN})
        for status in (Status.PASS, Status.FAIL, Status.PASS):
            watch.finish("c16", status)
        watch.finish("c17", Status.SKIP, detail="no sandbox")
        watch.finish("t03", Status.FAIL)
        watch.tell(events.CheckDeferred("c04", "throttled: 429"))
        watch.tell(events.CheckStarted("c16", clock.now() - 7), events.CheckStarted("t07", 0))
        await at.look()
        assert "drift stale pass" in at.row("c01")
        assert "40 s" in at.row("c01")
        assert "built-in throttled pass" in at.row("c04")
        assert all(it in at.row("c16") for it in ("↻ ✓", "flapping pass", "▁█▁", "7 s", "§18.2"))
        assert "lost env-skip no sandbox" in at.row("c17")
        assert "known fail" in at.row("t03")
        assert "running" in at.row("t07")


async def test_a_refresh_moves_neither_cursor_nor_folds_nor_scroll():
    checks = [check(f"{suite}{n:02}", "A rule") for suite in "fct" for n in range(20)]
    nodes = tuple(NodeResult(name, "ws://b", "2.9", Status.PASS) for name in "abc")
    async with viewing(Played(checks=checks)) as at:
        await at.press("space", "pagedown", "pagedown", "k", "k")
        cursor, position = at.cursor, at.lines.index(at.cursor)
        at.watch.finish("f03", Status.FAIL)
        at.watch.finish("c00", nodes=nodes)
        await at.look()
        await at.pilot.pause()
        assert at.lines[position] == cursor
        await at.press("g")
        assert "▶ fixtures  0/20 pass · 1 red" in at.cursor


async def test_each_broker_has_a_row_that_folds():
    nodes = (
        NodeResult("east", "ws://a", "2.9.10", Status.PASS),
        NodeResult("west", "ws://b", "2.10.1", Status.FAIL),
    )
    async with viewing() as at:
        at.watch.finish("c01", Status.FAIL, nodes=nodes)
        await at.sees("├ ✓ east 2.9.10", "└ ✗ west 2.10.1")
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
        assert "No check matches." in at.text
        await at.press("escape")
        assert all(map(at.row, at.watch.board.rows))
        assert at.watch.orders == []


async def test_reds_are_found_inside_folds_and_shown_alone():
    async with viewing() as at:
        await at.press("n")
        assert at.said == ["No check is red."]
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
        await at.is_told("no section of c17 has a public page")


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
