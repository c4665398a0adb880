import gc
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from meshwatch.checks.explore import explorer
from meshwatch.lab.stage import Lab
from meshwatch.mesh import session
from meshwatch.model.target import SETTINGS
from tests.brokers import Site
from tests.support import leave_out_the_peers

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


STARTUP = Path(__file__).parent / "startup"
# Without the second, each process would load every public CA.
EVERY_PYTHON = {"PYTHONPATH": str(STARTUP), "SSL_CERT_FILE": os.devnull}
# A broker that has the cores to itself spins and collects, which is a third of what it costs.
THRIFTY_BROKERS = {"GOMAXPROCS": "1", "GOGC": "400"}
MOSTLY_WAIT = ("rollout", "engine", "fleet", "service")
NEVER_RUN_T10 = (
    "agent",
    "console",
    "continuity",
    "core",
    "fleet",
    "mesh",
    "rules",
    "service",
    "wire",
)


def pytest_configure(config):
    gc.set_threshold(50_000, 20, 100)  # At the default, collecting takes a tenth of the time.
    os.environ.update(THRIFTY_BROKERS)
    if not hasattr(config, "workerinput"):  # The workers share these.
        stop_passing_on_ignored_signals()
        config.add_cleanup(start_fork_server().close)


def stop_passing_on_ignored_signals():
    """Under `nohup` or `&`, the programs that the tests interrupt would ignore them too."""
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def start_fork_server():
    resources = ExitStack()
    address = f"{resources.enter_context(tempfile.TemporaryDirectory())}/fork-server"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-m", "fork_server", str(listener.fileno())],
            env=os.environ | EVERY_PYTHON,
            cwd=STARTUP,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
        )
    resources.enter_context(server)
    os.environ["FORK_SERVER"] = address
    return resources


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each worker gets one stretch of the list. Begin every stretch with a share of the tests that
    mostly wait, or they would be left for the end, with the cores idle."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    if workers > 1:
        slow = [it for it in items if it.path.parent.name in MOSTLY_WAIT]
        rest = [it for it in items if it.path.parent.name not in MOSTLY_WAIT]
        total = len(items)
        items.clear()
        for worker in range(workers):
            share = slow[worker::workers]
            room = max(0, (total - len(items)) // (workers - worker) - len(share))
            items += share + rest[:room]
            del rest[:room]
        items += rest


def pytest_collection_finish():
    """Else each full collection goes through every test, and stalls a check for a while."""
    gc.freeze()


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test sees the developer's meshes, settings or history."""
    for name in [*(setting.variable for setting in SETTINGS.values()), "NO_COLOR"]:
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in EVERY_PYTHON.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(autouse=True)
def brief_second_looks(request, monkeypatch):
    """Loops in the test's own process take their second looks at once, unless it is marked."""
    if not request.node.get_closest_marker("full_second_looks"):
        monkeypatch.setattr(session, "LONG_LOOK", 0)


@pytest.fixture(autouse=True)
def seeded_exploring(monkeypatch):
    monkeypatch.setattr(explorer, "new_seed", itertools.count(1).__next__)


@pytest.fixture(autouse=True)
def peers_only_where_needed(request, monkeypatch):
    if request.path.parent.name in NEVER_RUN_T10:
        leave_out_the_peers(monkeypatch)


@pytest.fixture
async def lab():
    """A healthy lab of the `full` shape, in the test's own event loop."""
    async with Lab() as running:
        yield running


@pytest.fixture
async def site(tmp_path):
    """Bare brokers, set up as the test says."""
    made = Site(tmp_path)
    yield made
    for node in made.nodes:
        await node.remove()
