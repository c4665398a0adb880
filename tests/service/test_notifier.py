import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from meshwatch.cli.notify_options import NotifyChoice
from meshwatch.model.errors import InputError
from meshwatch.model.target import Target, read_setting
from meshwatch.model.text import Secret
from meshwatch.service.notifications import notifier as notifier_module
from meshwatch.service.notifications.announcer import Announced
from meshwatch.service.notifications.notification import Notification, Occasion
from meshwatch.service.notifications.outbox import MOST_WAITING, Outbox
from meshwatch.store import places
from meshwatch.verdict.decision import STARTING, Decision, Reason, Verdict
from meshwatch.wire.waiting import end_tasks
from tests.service.chat import HUSH
from tests.service.team import Team, until
from tests.support import meshwatch, write_baseline

TARGET = Target("prod", "config")
ROLL_BACK = Verdict(Decision.ROLL_BACK, "it broke", kind=Reason.REGRESSED)
PROCEED = Verdict(Decision.PROCEED, "all passed", kind=Reason.CLEAN)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(notifier_module, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(notifier_module, "FIRST_RETRY", 0.02)
    monkeypatch.setattr(notifier_module, "_SLOWEST_RETRY", 0.1)


@asynccontextmanager
async def notifying(*urls, commands=()):
    verdicts, notices = [STARTING], []
    notifier = NotifyChoice(urls, commands).notifier(
        TARGET, 60, lambda: verdicts[-1], notices.append
    )
    running = asyncio.create_task(notifier.run())
    await asyncio.sleep(0)
    try:
        yield verdicts, notices
    finally:
        await end_tasks([running])
        assert running.cancelled(), running.exception()


async def test_a_url_and_a_command_get_the_same_json(chat, tmp_path, monkeypatch):
    monkeypatch.setenv("MESHWATCH_NOTIFY", HUSH)
    command = Secret(f"cd {tmp_path}; cat > part; echo $MESHWATCH_NOTIFY >> part; mv part got")
    async with notifying(chat.url("a"), chat.url("a"), commands=(command,)) as (verdicts, notices):
        verdicts.append(ROLL_BACK)
        await until(lambda: chat.taken and (tmp_path / "got").exists())
    ((_, body),) = chat.taken
    assert json.loads((tmp_path / "got").read_text()) == body
    told = [body[it] for it in ("target", "verdict", "kind", "reason", "advice")]
    assert told == ["prod", "ROLL BACK", "regressed", "it broke", ROLL_BACK.advice]
    assert body["text"].startswith("ROLL BACK on `prod`\n`it broke`\nUndo")
    assert not notices


async def test_a_failing_receiver_delays_no_other_and_gets_all_in_order_after_a_restart(chat):
    chat.statuses["sick"] = 307
    urls = chat.url("sick"), chat.url("well")
    async with notifying(*urls) as (verdicts, notices):
        verdicts.append(ROLL_BACK)
        await until(lambda: chat.events("well") and len(chat.tried) > 3 and notices)
    chat.statuses["sick"] = 503
    async with notifying(*urls) as (verdicts, _):
        verdicts.append(ROLL_BACK)
        tries = len(chat.tried)
        await until(lambda: len(chat.tried) > tries + 2)
        verdicts.append(PROCEED)
        await until(lambda: len(chat.events("well")) == 2)
        stored = (places.target_dir(TARGET) / "notifications.json").read_text()
        chat.statuses.clear()
        await until(lambda: len(chat.events("sick")) == 2)
    assert chat.events("sick") == chat.events("well") == ["began", "cleared"]
    assert {path for path, _ in chat.tried} == {"sick", "well"}, "no redirect is followed"
    assert len({body["id"] for _, body in chat.tried}) == 2
    assert "URL 1: it answered HTTP 307" in notices[0].text
    assert not [it for it in (HUSH, "sick", "127.0") if it in stored + str(notices)]


async def test_what_a_wrong_url_never_got_goes_to_the_mended_one(chat):
    wrong = Secret(chat.url("a").reveal().replace("http:", "https:"))
    failing = (Secret(f"echo {HUSH} >&2; exit 3"),)
    async with notifying(wrong, commands=failing) as (verdicts, notices):
        verdicts.append(ROLL_BACK)
        await until(lambda: len({it.topic for it in notices}) == 2)
    assert "command 1: it ended with status 3" in str(notices)
    assert not [it for it in (HUSH, "127.0") if it in str(notices)]
    async with notifying(chat.url("a")):
        await until(lambda: chat.taken)
    assert chat.events("a") == ["began"]


@pytest.mark.parametrize("text", ["{", '{"format": 1}', '{"format": 2, "told": 1}'])
async def test_an_outbox_that_cannot_be_read_is_left_alone_and_people_are_still_told(chat, text):
    places.target_dir(TARGET).mkdir(parents=True)
    (path := places.target_dir(TARGET) / "notifications.json").write_text(text)
    async with notifying(chat.url("a")) as (verdicts, notices):
        verdicts.append(ROLL_BACK)
        await until(lambda: chat.taken)
    assert (path.read_text(), str(path) in notices[0].text) == (text, True)


async def test_two_watchers_do_not_share_an_outbox(chat):
    async with notifying(chat.url("a")):
        with pytest.raises(InputError, match="another watcher"):
            NotifyChoice((chat.url("b"),)).notifier(TARGET, 60, lambda: STARTING, print)


def test_a_full_outbox_drops_its_reminders_first():
    occasions = [Occasion.BEGAN, *[Occasion.REMINDER] * MOST_WAITING, Occasion.CLEARED]
    news = [Notification(it, 0, "HOLD", "outage", "") for it in occasions]
    kept = [it.notification for it in Outbox(1, Announced(0)).with_news(Announced(0), news).letters]
    assert (len(kept), kept[0], kept[-1]) == (MOST_WAITING, news[0], news[-1])


@pytest.mark.parametrize("text", [HUSH, f"ftp://a/{HUSH}", f"http://a:{HUSH}", f"http://a/ {HUSH}"])
def test_a_bad_url_is_refused_and_not_quoted(text):
    with pytest.raises(InputError, match="http://") as refusal:
        read_setting("notify", text, "--notify")
    assert HUSH not in str(refusal.value)


def test_a_targets_url_is_stored_and_never_listed():
    urls = ["--url", "nats://127.0.0.1:1", "--notify", f"http://127.0.0.1:1/{HUSH}"]
    for arguments in ["add", "prod", *urls], ["list"], ["list", "--format", "json"]:
        done = meshwatch("target", *arguments)
        assert (done.returncode, HUSH in done.stdout + done.stderr) == (0, False)
    assert HUSH in (places.config_dir() / "config.toml").read_text()


async def test_watch_prints_its_verdicts_and_shows_a_receiver_that_fails(lab, chat, tmp_path):
    def printed():
        lines = (it for it in team.log.read_text().split("\n")[:-1] if it.startswith("{"))
        return [it["verdict"] for it in map(json.loads, lines) if "verdict" in it]

    async def is_failing():
        return 'failing{target="environment"} 1' in (await team.http("GET", "/metrics"))[1]

    chat.statuses["gone"] = 404
    baseline = write_baseline(tmp_path / "baseline.json", c16="pass")
    arguments = (
        *("--only", "c16", "--sweeps", "1", "--interval", "0.2", "--baseline", baseline),
        *("--exclude", ",".join(f"w{n:02}" for n in range(1, 12)), "--max-lost", "100"),
        *("--format", "jsonl", "--verdicts", "--notify", chat.url("gone").reveal()),
    )
    async with Team(tmp_path, arguments, lab.variables()) as team:
        await until(lambda: "PROCEED" in printed())
        await lab.switch("broker-admits-anonymous", broken=True)
        await until(lambda: "ROLL BACK" in printed())
        await until(is_failing)
        team.process.terminate()
        assert await team.process.wait() == 0
    assert "cannot notify URL 1: it answered HTTP 404" in team.log.read_text()
    assert HUSH not in team.log.read_text()
