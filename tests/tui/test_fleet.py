from dataclasses import replace
from unittest.mock import Mock

from meshwatch.model.status import Status
from meshwatch.tui.fleet import AgentLine
from meshwatch.verdict.decision import Reason, hold
from tests.tui.scene import fleet
from tests.tui.support import viewing
from tests.tui.test_hostile_text import NASTY


async def test_it_filters_5000_agents_and_draws_only_those_in_sight(monkeypatch):
    drawn, draw = Mock(), AgentLine.draw
    monkeypatch.setattr(AgentLine, "draw", lambda *given: (drawn(), draw(*given))[1])
    async with viewing() as at:
        await at.press("F")
        await at.sees("No roll has been called.")
        at.watch.board.fleet = agents = fleet(5000)
        await at.look()
        await at.press("G", "n", "n")
        assert "not heard ledger" in at.cursor
        await at.press("/", *"R-499", "enter", "j")
        await at.sees("agent (10 of 5000: /R-499)", agents.agents[4991].key)
        at.watch.board.fleet = replace(agents, agents=agents.agents[::-1])
        await at.look()
        assert "worker-4991" in at.cursor
        await at.press("escape", "f", "c")
        assert [row.split()[-4] for row in at.app.clipboard.split("\n")] == ["ledger", "billing"]
        await at.press("escape", "escape")
        assert "c01" in at.cursor
    assert drawn.call_count < 500


async def test_missing_agents_have_a_row_that_n_reaches_and_enter_opens():
    async with viewing() as at:
        at.watch.finish("c16", Status.FAIL)
        at.watch.board.fleet = fleet(12)
        at.watch.judge(hold(Reason.NOT_BACK, "agents are missing"))
        await at.sees("F lists them")
        await at.press("n", "space", "left", "r")
        assert "2 of 12 agents are not back: billing, ledger" in at.cursor
        await at.press("enter")
        await at.sees("1.3.9 → 1.4.0")


async def test_what_an_agent_calls_itself_stays_text():
    agents = fleet(2)
    hostile = replace(agents.agents[0], name=NASTY, version=NASTY, node=NASTY, key=NASTY)
    async with viewing(size=(140, 24)) as at:
        at.watch.board.fleet = replace(agents, agents=(hostile,), unseen=(NASTY,))
        await at.press("F", "c")
        assert "[/x][@click=app.quit]\\u001b" in at.cursor
        assert all(text.isprintable() for text in (*at.lines, at.app.clipboard))
