"""The real command, in a terminal of the test's own."""

import asyncio
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pyte
import pytest

from meshwatch.engine.watcher import Mark
from meshwatch.model.target import Target
from meshwatch.package_data import shipped
from meshwatch.protocol.keys import KeyPair
from meshwatch.store import places
from meshwatch.store.history import History, history_path
from tests.service.team import Team
from tests.support import MESHWATCH, meshwatch, meshwatch_beside

OFFLINE = ("--only", "f01", "--url", "ws://127.0.0.1:1")
NOHUP = ("sh", "-c", 'trap "" HUP; exec "$@"', "sh")


class Terminal:
    def __init__(self, command, env, controlling):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        self.process = subprocess.Popen(
            command,
            env=os.environ | {"TERM": "xterm-256color"} | env,
            **{"preexec_fn": lambda: os.login_tty(slave)}
            if controlling
            else {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": True},
        )
        os.close(slave)
        self.output = b""

    def read_until(self, text=None):
        """With no text, until the command has let go of the terminal."""
        deadline = time.monotonic() + 60
        with suppress(OSError):
            while text is None or text.encode() not in self.output:
                assert select.select([self.master], [], [], deadline - time.monotonic())[0]
                if not (chunk := os.read(self.master, 65536)):
                    break
                self.output += chunk
        assert text is None or text.encode() in self.output, self.output[-2000:]


@contextmanager
def in_terminal(*command, controlling=True, **env):
    terminal = Terminal(command, env, controlling)
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        with suppress(OSError):
            os.close(terminal.master)


def parents():
    listed = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    return dict(map(int, line.split()) for line in listed.splitlines())


def descendants(pid, parent_of):
    children = [child for child, parent in parent_of.items() if parent == pid]
    return {*children, *(it for child in children for it in descendants(child, parent_of))}


@pytest.mark.parametrize("ending", ["q", "SIGTERM", "SIGKILL", "closed terminal"])
def test_with_no_target_it_opens_on_the_lab_and_leaves_no_process(ending):
    with in_terminal(*MESHWATCH, "--only", "c16") as terminal:
        terminal.read_until("LAB")
        terminal.read_until("1/1 pass")
        family = descendants(terminal.process.pid, parents())
        assert len(family) >= 2
        if ending == "SIGKILL":
            processes = list(map(psutil.Process, family))
            terminal.process.kill()
            wait_for(lambda: all(map(has_ended, processes)))
            return
        if ending == "closed terminal":
            os.close(terminal.master)
        else:
            if ending == "q":
                os.write(terminal.master, b"q")
            else:
                terminal.process.send_signal(signal.SIGTERM)
            terminal.read_until()
            assert b"\x1b[?1049l" in terminal.output
        assert terminal.process.wait(60) == 0
        assert not family & set(parents())


def watcher_of(terminal):
    children = psutil.Process(terminal.process.pid).children()
    return next(it for it in children if not has_ended(it))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_watcher_that_hangs_or_dies_is_named_and_takes_proceed_away():
    with in_terminal(*MESHWATCH, "--only", "c16", "--interval", "0.2") as terminal:
        terminal.read_until("PROCEED")
        watcher = watcher_of(terminal)
        lab = watcher.children(recursive=True)
        watcher.suspend()
        try:
            terminal.read_until("MONITOR SILENT")
            terminal.read_until("the monitor does not answer")
        finally:
            watcher.resume()
        terminal.output = b""
        terminal.read_until("PROCEED")
        watcher.kill()
        terminal.read_until("its process was killed by signal 9")
        terminal.read_until("nothing is being watched")
        os.write(terminal.master, b"q")
        terminal.read_until()
        assert terminal.process.wait(60) == 1
    wait_for(lambda: all(map(has_ended, lab)))


OWN_CHECK = """
import asyncio, os, sys
from meshwatch.checks import needs
from meshwatch.checks.check import check
from meshwatch.model.status import UnderTest

@check("slow", "Waits", under_test=UnderTest.SERVICE, needs=needs.MESH, keys=1, deadline=600)
async def slow(ctx):
    print("NOISE"), print("NOISE", file=sys.stderr, flush=True), os.system("echo NOISE >/dev/tty")
    await ctx.register(await ctx.client("agent"), "left-behind")
    await asyncio.sleep(600)
"""


async def test_a_killed_view_s_watcher_cleans_up_with_a_piped_credential_and_never_draws(
    lab, tmp_path
):
    (tmp_path / "slow.py").write_text(OWN_CHECK)
    piped = ("bash", "-c", 'exec "$@" --creds <(cat "$MESH_CREDS_FILE")', "bash")
    command = (*piped, *MESHWATCH, "--checks", tmp_path, "--only", "slow")
    before, variables = lab.census()["agents"], lab.variables()

    def kill_the_view():
        with in_terminal(*command, **variables) as terminal:
            terminal.read_until("slow")
            wait_for(lambda: lab.census()["agents"] > before)
            watcher = watcher_of(terminal)
            terminal.process.kill()
            terminal.read_until()
        wait_for(lambda: has_ended(watcher))
        return terminal.output

    assert b"NOISE" not in await asyncio.to_thread(kill_the_view)
    assert lab.census()["agents"] == before


def test_an_ignored_hang_up_stays_ignored_and_ctrl_c_quits():
    with in_terminal(*NOHUP, *MESHWATCH, *OFFLINE) as terminal:
        terminal.read_until("1/1 pass")
        terminal.process.send_signal(signal.SIGHUP)
        (watcher := watcher_of(terminal)).send_signal(signal.SIGHUP)
        os.write(terminal.master, b"mstill here\ri")
        terminal.read_until("timeline")
        os.write(terminal.master, b"\x03")
        terminal.read_until()
        assert terminal.process.wait(60) == 0
        assert has_ended(watcher)


def polls_its_terminal(pid):
    with suppress(FileNotFoundError):  # A descriptor was closed meanwhile.
        descriptors = Path(f"/proc/{pid}/fdinfo").iterdir()
        return any(re.search(r"tfd: +0 ", it.read_text()) for it in descriptors)
    return True


def test_with_hang_ups_ignored_it_outlives_its_terminal_and_stops_reading_it():
    with in_terminal(*NOHUP, *MESHWATCH, *OFFLINE) as terminal:
        terminal.read_until("1/1 pass")
        watcher = watcher_of(terminal)
        os.close(terminal.master)
        if sys.platform == "linux":
            wait_for(lambda: not polls_its_terminal(terminal.process.pid))
        assert terminal.process.poll() is None and not has_ended(watcher)
        terminal.process.terminate()
        assert terminal.process.wait(60) == 0
        assert has_ended(watcher)


def test_it_ends_with_a_terminal_that_sends_no_hang_up():
    with in_terminal(*MESHWATCH, *OFFLINE, controlling=False) as terminal:
        terminal.read_until("1/1 pass")
        watcher = watcher_of(terminal)
        os.close(terminal.master)
        assert terminal.process.wait(60) == 0
        assert has_ended(watcher)


def test_the_watcher_goes_on_while_the_view_stands_still():
    looping = ("--only", "f01", "--fixtures", str(shipped("conformance")), "--interval", "0.01")
    with in_terminal(*MESHWATCH, *looping) as terminal:
        terminal.read_until("1/1 pass")
        terminal.process.send_signal(signal.SIGSTOP)
        with closing(History(history_path(Target("lab", "lab")))) as history:
            before = history.tally("f01", 0).runs
            wait_for(lambda: history.tally("f01", 0).runs > before + 20)


def test_a_file_given_as_a_pipe_reaches_the_watcher():
    piped = ("bash", "-c", """exec "$@" --baseline <(echo '{"f01": "fail"}')""", "bash")
    with in_terminal(*piped, *MESHWATCH, *OFFLINE) as terminal:
        terminal.read_until("1/1 pass")
        os.write(terminal.master, b"u")
        terminal.read_until("fail → pass")


def test_the_view_itself_loads_no_check_and_no_client_but_for_the_console():
    script = """if True:
        import sys
        from meshwatch.cli.main import main
        from meshwatch.tui.overview.screen import OverviewScreen
        heavy = {"nats", "aiohttp", "meshwatch.checks.context"}
        OverviewScreen.action_fold = lambda it: it.view.say(f"loaded {heavy & set(sys.modules)}")
        main(["--only", "c16"])
    """
    with in_terminal(sys.executable, "-c", script) as terminal:
        terminal.read_until("1/1 pass")
        os.write(terminal.master, b"\x10")
        terminal.read_until("broker-admits-anonymous")
        os.write(terminal.master, b"\r")
        terminal.read_until("ROLL BACK")
        for keys, shown in ("n\r2", "→"), ("3", "last good"), ("4", "failed"), ("i", "brokers"):
            os.write(terminal.master, keys.encode())
            terminal.read_until(shown)
        os.write(terminal.master, b"i\x1b[27u ")
        terminal.read_until("loaded set()")
        os.write(terminal.master, b"s")
        terminal.read_until("LIVE")


def test_an_arrow_key_moves_the_cursor_and_leaves_the_rows_as_they_were():
    screen = pyte.Screen(80, 24)
    stream = pyte.ByteStream(screen)

    def shows(*rows):
        deadline = time.monotonic() + 60
        while not set(rows) <= {it[:14].replace("↻", " ") for it in screen.display}:
            assert time.monotonic() < deadline, screen.display
            assert select.select([terminal.master], [], [], 60)[0], screen.display
            stream.feed(os.read(terminal.master, 65536))
        return True

    with in_terminal(*MESHWATCH, "--only", "f01,f10", "--url", "ws://127.0.0.1:1") as terminal:
        assert shows("▌  ✓ f01  pass", "   ✓ f10  pass")
        os.write(terminal.master, b"\x1b[B")
        assert shows("   ✓ f01  pass", "▌  ✓ f10  pass")


def test_keys_typed_ahead_go_where_they_were_meant():
    with in_terminal(*MESHWATCH, "--only", "f01,f10", "--url", "ws://127.0.0.1:1") as terminal:
        terminal.read_until("2/2 pass")
        os.write(terminal.master, b"/f10\rmquit now\r\r")
        terminal.read_until("Envelopes")
        os.write(terminal.master, b"i")
        terminal.read_until("quit now")
        terminal.output = b""
        os.write(terminal.master, b"\x1b")  # Alone, it is the Escape key.
        terminal.read_until("Envelopes")
        assert terminal.process.poll() is None


@pytest.mark.parametrize(
    "env", [{"LC_ALL": "C"}, {"PYTHONIOENCODING": "iso-8859-1"}, {"TERM": "linux"}], ids=str
)
def test_a_plain_terminal_gets_ascii_and_survives_a_key_that_is_not_utf_8(env):
    env = {"COLORTERM": ""} | env
    with in_terminal(*MESHWATCH, "--only", "f01", "--url", "ws://127.0.0.1:1", **env) as terminal:
        terminal.read_until("1/1 pass")
        os.write(terminal.master, b"mcaf\xe9 au lait\r")
        terminal.read_until(" au lait")
        os.write(terminal.master, b"\x10")
        terminal.read_until("Theme dark")
        assert terminal.process.poll() is None
    assert terminal.output.isascii()
    assert not re.search(rb"\\u25|\x1b]8", terminal.output)
    if "TERM" in env:
        assert re.search(rb"\x1b\[32[;0-9]*m[^\x1b]*pass", terminal.output)


def test_a_dumb_terminal_is_told_what_to_use_instead():
    with in_terminal(*MESHWATCH, TERM="dumb") as terminal:
        terminal.read_until()
        assert terminal.process.wait(60) == 2
    assert b"TERM is dumb; use `meshwatch watch`" in terminal.output
    assert b"\x1b" not in terminal.output


def test_a_crash_exits_1_and_shows_no_locals():
    script = """if True:
        import os
        from meshwatch.cli.main import main
        from meshwatch.tui.overview.screen import OverviewScreen
        def crash(self):
            secret = os.environ["SECRET"]
            raise ZeroDivisionError(os.environ["SEED"])
        OverviewScreen.action_fold = crash
        main(["--only", "f01", "--url", "ws://127.0.0.1:1"])
    """
    seed = KeyPair.generate().reveal_seed()
    with in_terminal(sys.executable, "-c", script, SECRET="hunter2", SEED=seed) as terminal:
        terminal.read_until("f01")
        os.write(terminal.master, b" ")
        terminal.read_until()
        assert terminal.process.wait(60) == 1
    assert b"ZeroDivisionError: <redacted>" in terminal.output
    assert b"hunter2" not in terminal.output


def test_a_watcher_s_crash_exits_1_with_its_traceback_and_no_secret(tmp_path):
    saboteur = """if True:
        import os
        from meshwatch.checks.check import check
        from meshwatch.engine.watch.monitor import Monitor
        from meshwatch.model.status import UnderTest
        async def sabotaged_sweep(self):
            raise ZeroDivisionError(os.environ["SEED"])
        Monitor._sweep = sabotaged_sweep
        @check("own", "Never runs", under_test=UnderTest.OFFLINE)
        async def own(ctx): ...
    """
    (tmp_path / "own.py").write_text(saboteur)
    seed = KeyPair.generate().reveal_seed()
    with in_terminal(*MESHWATCH, *OFFLINE, "--checks", tmp_path, SEED=seed) as terminal:
        terminal.read_until("ZeroDivisionError: <redacted>")
        os.write(terminal.master, b"q")
        terminal.read_until()
        assert terminal.process.wait(60) == 1
    assert b"in sabotaged_sweep" in terminal.output
    assert seed.encode() not in terminal.output


def test_a_lab_that_cannot_start_exits_2_and_says_why():
    with in_terminal(*MESHWATCH, "--lab", "--fault", "broker-admits-anonymus") as terminal:
        terminal.read_until("did you mean 'broker-admits-anonymous'")
        terminal.read_until()
        assert terminal.process.wait(60) == 2


@pytest.mark.parametrize(
    ("file", "content", "arguments", "problem"),
    [
        ("config.toml", '[keys]\nquitt = "Q"', (), "did you mean 'quit'"),
        ("config.toml", "", ("--theme", "ligt"), "did you mean 'light'"),
        ("b.json", '{"c01": "pas"}', ("--baseline", "b.json"), "b.json, line 1"),
        ("b.json", "{}", ("open", "b.json"), "not a meshwatch bundle"),
        ("config.toml", "", (), "needs a terminal"),
    ],
)
def test_bad_input_exits_2_before_the_screen_opens(file, content, arguments, problem):
    places.config_dir().mkdir(parents=True)
    (places.config_dir() / file).write_text(content)
    done = meshwatch(*arguments, cwd=places.config_dir())
    assert (done.returncode, done.stdout) == (2, "")
    assert problem in done.stderr
    assert "\x1b" not in done.stderr


def test_the_first_paint_waits_for_no_engine_and_no_other_screen():
    script = "import sys, meshwatch.cli.view, meshwatch.tui.launch; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    late = "engine.events engine.monitor checks.harness.catalogue model.facts spec.register "
    late += "model.result model.timeline store.history tui.check.screen tui.console tui.palette"
    assert not loaded & {"nats", "aiohttp", "nacl", *(f"meshwatch.{it}" for it in late.split())}


async def test_it_attaches_by_itself_or_with_a_token_and_outlasts_the_watchers_restart(tmp_path):
    mesh, home = ("--url", "ws://127.0.0.1:1"), tmp_path / "empty"
    elsewhere = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(home))

    async def sees(terminal, *texts):
        for text in texts:
            await asyncio.to_thread(terminal.read_until, text)
        terminal.output = b""

    async with Team(tmp_path, ("--only", "f01", *mesh)) as team:
        token = ("--watcher", team.url, "--token-file", str(tmp_path / "read-token"))
        with in_terminal(*MESHWATCH, *token, **elsewhere) as remote:
            await sees(remote, f"watcher at {team.url.removeprefix('http://')}", "read-only", "f01")
            os.write(remote.master, b"q")
            await sees(remote, None)
            assert remote.process.wait(60) == 0
        assert not home.exists() and team.process.returncode is None
        with in_terminal(*MESHWATCH, *mesh) as near:
            await sees(near, "watcher on this machine", "1/1 pass")
            assert not psutil.Process(near.process.pid).children()
            await team.kill()
            await team.start()
            await team.remote().order(Mark("after the restart"))
            await sees(near, "after the restart")
        refused = await meshwatch_beside(*token, "--only", "c16")
        assert refused.returncode == 2 and "has its own checks" in refused.stderr
