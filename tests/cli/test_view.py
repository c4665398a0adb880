"""The real command, in a terminal of the test's own."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress

import pytest

from meshwatch.protocol.keys import KeyPair
from meshwatch.store import places
from tests.support import MESHWATCH, meshwatch


class Terminal:
    def __init__(self, command, env):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        self.process = subprocess.Popen(
            command,
            env=os.environ | {"TERM": "xterm-256color"} | env,
            preexec_fn=lambda: os.login_tty(slave),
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
def in_terminal(*command, **env):
    terminal = Terminal(command, env)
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


@pytest.mark.parametrize("ending", ["q", "SIGTERM", "closed terminal"])
def test_with_no_target_it_opens_on_the_lab_and_leaves_no_process(ending):
    with in_terminal(*MESHWATCH, "--only", "c16") as terminal:
        terminal.read_until("LAB")
        terminal.read_until("1/1 pass")
        family = descendants(terminal.process.pid, parents())
        assert len(family) >= 2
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


def test_keys_typed_ahead_go_where_they_were_meant():
    with in_terminal(*MESHWATCH, "--only", "f01,f10", "--url", "ws://127.0.0.1:1") as terminal:
        terminal.read_until("2/2 pass")
        os.write(terminal.master, b"/f10\rmquit now\r\r")
        terminal.read_until("Envelopes")
        os.write(terminal.master, b"i")
        terminal.read_until("quit now")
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
