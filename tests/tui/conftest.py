import pytest

from tests.tui.scene import RULES


@pytest.fixture
def fixed_rules(monkeypatch):
    """The scene's few rules, in place of the register."""
    monkeypatch.setattr("meshwatch.spec.register.all_rules", lambda: RULES)
    monkeypatch.setattr("meshwatch.tui.overview.by_section._rules", lambda: list(RULES.values()))
