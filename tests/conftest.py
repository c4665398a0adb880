import os

import pytest
from hypothesis import settings

from meshwatch.lab.stage import Lab
from meshwatch.model.target import SETTINGS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test sees the developer's meshes, settings or history."""
    for name in [*(setting.variable for setting in SETTINGS.values()), "NO_COLOR"]:
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
async def lab():
    """A healthy lab of the `full` shape, in the test's own event loop."""
    async with Lab() as running:
        yield running
