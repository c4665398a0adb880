import os
import subprocess
import sys

import pytest

from meshwatch.agent import child_driver
from meshwatch.agent.child_driver import ChildDriver
from meshwatch.model.errors import Missing, Unusable
from meshwatch.model.status import Status
from meshwatch.protocol.keys import KeyPair
from meshwatch.wire.errors import Flooded, Throttled, WireError
from meshwatch.wire.tap import Tap
from tests.support import run_check, run_checks, target_of

DRIVER = (sys.executable, "-m", "meshwatch.agent.driver")
READY = """echo '{"ev":"ready","agent_id":"UA","sdk":"script 1"}'"""


@pytest.fixture
async def start():
    """Starts a shell script as an agent."""
    drivers = []

    async def started(script, patience=5, **variables):
        drivers.append(ChildDriver(["sh", "-c", script], "sh", Tap(patience)))
        await drivers[-1].start(variables, "UA")
        return drivers[-1]

    yield started
    for driver in drivers:
        await driver.resources.aclose()


def replying(members):
    return f"""{READY}; read _; echo '{{"ev":"reply","id":1,{members}}}'; read _"""


async def test_noise_a_bom_and_crlf_are_passed_over(start):
    noise = r"""echo hello; echo '[1]'; echo '{"ev":[]}'; printf '\377\n'"""
    ready = r"""printf '\357\273\277{"ev":"ready","agent_id":"UA","commands":7}\r\n'"""
    driver = await start(f"{noise}; {ready}; read _")
    assert (driver.build, driver.commands) == ("sh", ["register", "deregister"])


@pytest.mark.parametrize(
    ("members", "error"),
    [
        ('"ok":false,"unsupported":true', Unusable),
        ('"ok":false,"error":"RATE_LIMITED: slow down"', Throttled),
        ('"ok":false,"error":"UNAUTHORIZED: agent_unnamed"', Missing),
        ('"ok":false,"error":{"any":"shape"}', WireError),
        ('"ok":"true"', WireError),
    ],
)
async def test_each_failed_reply_has_its_error(start, members, error):
    driver = await start(replying(members))
    with pytest.raises(error) as raised:
        await driver.command("register", {})
    assert raised.type is error


async def test_one_that_never_gets_ready_is_unusable(start, monkeypatch):
    monkeypatch.setattr(child_driver, "START_SECONDS", 0.1)
    with pytest.raises(Unusable, match="in vain for the agent's `ready` line"):
        await start("read _")


async def test_one_that_uses_another_key_is_unusable(start):
    with pytest.raises(Unusable, match="MESH_AGENT_SEED"):
        await start(f"{READY.replace('UA', 'UB')}; read _")


async def test_one_that_hangs_is_named_and_then_killed(start):
    driver = await start(f"""echo "{{\\"ev\\":\\"pid\\",\\"is\\":$$}}"; {READY}; sleep 99""", 0.05)
    with pytest.raises(WireError, match="in vain for the agent's reply to `register`"):
        await driver.command("register", {})
    await driver.resources.aclose()
    with pytest.raises(ProcessLookupError):
        os.kill(driver.reports[0]["is"], 0)


@pytest.mark.parametrize("flood", ["yes", "yes >&2", "cat /dev/zero", """yes '{"ev":"handled"}'"""])
async def test_one_that_floods_is_cut_off(start, flood):
    driver = await start(f"{READY}; read _; {flood}")
    with pytest.raises(Flooded):
        await driver.command("register", {})
    assert len(driver.reports) <= child_driver.MAX_LINES + 1


async def test_one_that_dies_leaves_its_last_words_and_no_seed(start):
    seed = KeyPair.generate().reveal_seed()
    driver = await start(f"{READY}; read _; echo bad seed $SEED >&2; exit 7", SEED=seed)
    for _ in range(2):
        with pytest.raises(WireError, match=r"exited with status 7.*bad seed <redacted>"):
            await driver.command("register", {})


async def test_a_missing_program_is_not_validated(lab):
    result = await run_check(target_of(lab, agent_cmd=("/no/such/agent",)), "c04")
    assert result.status is Status.NOT_VALIDATED
    assert "cannot run /no/such/agent" in result.detail


async def test_the_built_in_agent_passes_as_an_outside_one(lab):
    results = await run_checks(target_of(lab, agent_cmd=DRIVER), "c01", "c05", "c07", "c11")
    for result in results.values():
        assert result.status is Status.PASS, result.detail
        assert result.builds["agent"].startswith("meshwatch's own agent")


async def test_a_driver_with_only_upstreams_protocol_gets_true_results(lab):
    plain = "from meshwatch.agent import driver; driver.EXTRA_COMMANDS = (); driver.main()"
    target = target_of(lab, agent_cmd=(sys.executable, "-c", plain))
    results = await run_checks(target, "c01", "c04", "c05")
    statuses = [result.status for result in results.values()]
    assert statuses == [Status.NOT_VALIDATED, Status.PASS, Status.NOT_VALIDATED]


def test_the_driver_names_the_variables_that_it_lacks():
    ended = subprocess.run(DRIVER, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "MESH_URL" in ended.stderr
