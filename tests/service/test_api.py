"""The routes, with the watcher in the test's own loop."""

import asyncio
import json
import socket
import struct
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
import trustme

from meshwatch.cli import judge_child
from meshwatch.cli.listening import Listening
from meshwatch.engine import clock, events, questions, watcher
from meshwatch.engine.options import LoopOptions
from meshwatch.engine.selection import Selection
from meshwatch.engine.watchers.codec import encode
from meshwatch.engine.watchers.local import LocalWatcher
from meshwatch.model.errors import InputError, Unanswered
from meshwatch.model.headroom import Headroom, Resource
from meshwatch.model.target import Target
from meshwatch.model.text import Secret
from meshwatch.rollout.plan import Wishes
from meshwatch.rollout.request import Request
from meshwatch.service import api, guard, listener
from meshwatch.service import feed as feeds
from meshwatch.service.api import Served
from meshwatch.service.certificate import ServedCertificate
from meshwatch.service.client import RemoteWatcher, list_targets
from meshwatch.service.exchange import Call, Exchange
from meshwatch.service.guard import Guard, Refusal, Role
from meshwatch.service.supervisor import keep_watching
from meshwatch.store import places
from meshwatch.store.attachment import Advert, Attachment
from meshwatch.verdict.decision import Decision
from tests.mesh.test_headroom import issue
from tests.network import Balancer
from tests.service.team import READ_TOKEN, TOKEN, attached, until
from tests.support import meshwatch, target_of, write_baseline

TOKENS = {Role.OPERATOR: Secret(TOKEN), Role.READER: Secret(READ_TOKEN)}
OPTIONS = LoopOptions(interval=0.2, sweeps=1, settle=1)
ANY_PORT = ("127.0.0.1", 0)


@pytest.fixture
async def serve(lab, tmp_path):
    target = target_of(lab, baseline=write_baseline(tmp_path / "baseline.json", c16="pass"))

    async def start(tls=None):
        feed, stopping = feeds.Feed(target, tls), asyncio.Event()
        listening = Listening(ANY_PORT, ANY_PORT, TOKENS, tls)
        stack.enter_context(listening.bound())
        judges = judge_child.judges_for(target, Selection(only=("c16",)), OPTIONS)
        await stack.enter_async_context(listening.serving([Served(feed, judges)]))
        new_watcher = partial(LocalWatcher, target, ["c16"], OPTIONS)
        watching = asyncio.create_task(keep_watching(feed, new_watcher, stopping, None))
        stack.push_async_callback(lambda: watching)
        stack.callback(stopping.set)
        await until(lambda: feed.verdict().decision is Decision.PROCEED)
        ports = {name: it.getsockname()[1] for name, it in listening._sockets.items()}
        session = await stack.enter_async_context(aiohttp.ClientSession())

        async def http(method, path, token=READ_TOKEN, port=ports["team"], **options):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            url = f"http://127.0.0.1:{port}{path}"
            async with session.request(method, url, headers=headers, **options) as response:
                return response.status, await response.text()

        def remote(token=TOKEN, port=ports["team"]):
            return RemoteWatcher(Attachment(f"http://127.0.0.1:{port}", Secret(token)))

        return SimpleNamespace(feed=feed, http=http, remote=remote, ports=ports, target=target)

    async with AsyncExitStack() as stack:
        yield start


async def test_only_health_and_metrics_are_open_and_a_reader_gives_no_order(serve):
    it = await serve()
    for path in ("/healthz", "/metrics"):
        assert (await it.http("GET", path, None))[0] == 200
    reads = ["verdict", "targets", "events", "standing", "nothing"]
    posts = ["orders", "questions", "judge", "flagger/confirm", "flagger/rollback"]
    for method, route in [*(("GET", it) for it in reads), *(("POST", it) for it in posts)]:
        for token in (None, "wrong", TOKEN[:-1], "é"):
            assert (await it.http(method, f"/v1/{route}", token))[0] == 401, route
    for route in ("orders", "judge"):
        assert (await it.http("POST", f"/v1/{route}"))[0] == 403
    async with attached(it.remote(READ_TOKEN)) as (board, told):
        await until(lambda: told)
        assert not board.may_order
    with pytest.raises(InputError, match="token is wrong"):
        await anext(it.remote("wrong").events())

    status, page = await it.http("GET", "/", None, it.ports["metrics"])
    assert status == 200 and 'meshwatch_verdict{target="lab",verdict="proceed"} 1.0' in page
    assert "reason" not in (await it.http("GET", "/v1/verdict", TOKEN, it.ports["metrics"]))[1]
    assert (await it.http("GET", "/metrics", None, it.ports["local"]))[0] == 401
    assert await list_targets(Advert(it.target).read()) == ["lab"]
    assert (places.target_dir(it.target) / "watcher.json").stat().st_mode & 0o077 == 0


async def test_bad_requests_are_refused_and_the_watch_goes_on(serve, tmp_path):
    it = await serve()
    post = partial(it.http, "POST", token=TOKEN)
    for order in (
        b"",
        b"[1]",
        b"[" * 50_000,
        b'{"@":"Mark"}',
        b'{"@":"Mark","text":5}',
        b'{"@":["Mark"]}',
        b'{"@":"Pause","paused":"no"}',
        b'{"@":"Evidence","check":"c16","at":1}',
    ):
        assert (await post("/v1/orders", data=order))[0] == 400, order
    for order, status in (
        (watcher.Stop(), 403),
        (watcher.Rerun("x"), 422),
        (watcher.Mark(""), 422),
    ):
        assert (await post("/v1/orders", data=encode(order)))[0] == status

    async def endless():
        while True:
            yield b" " * 8192
            await asyncio.sleep(0.01)

    for body in (b" " * (guard.MAX_BODY_BYTES + 1), endless()):
        assert (await post("/v1/questions", data=body))[0] == 413
    assert (await post("/v1/questions", data=encode(questions.PastRuns("c16", 0, None))))[0] == 200
    status, said = await it.http("GET", "/v1/verdict?target=lap")
    assert (status, json.loads(said)["error"]) == (404, "unknown target 'lap'; did you mean 'lab'?")

    wishes = Wishes("x", Selection(), 5)
    for bad, status in (
        (replace(wishes, selection=Selection(own=tmp_path)), 400),
        (replace(wishes, id="../../../x"), 422),
        (replace(wishes, timeout=-1), 422),
    ):
        call = Call(Request("gate", bad, LoopOptions()))
        assert (await post("/v1/judge", data=encode(call)))[0] == status
    await until(lambda: it.feed.verdict().decision is Decision.PROCEED)


async def test_readers_cannot_take_up_an_operators_places(serve, monkeypatch):
    monkeypatch.setattr(api, "MOST_STREAMS", 1)
    it = await serve()
    async with attached(it.remote(READ_TOKEN)) as (_, told):
        await until(lambda: told)
        assert (await it.http("GET", "/v1/events"))[0] == 429
        async with attached(it.remote()) as (_, told):
            await until(lambda: told)


def test_a_flood_is_refused_and_uses_up_nobody_elses_share(monkeypatch):
    it, now = Guard(TOKENS), [0.0]
    monkeypatch.setattr(clock, "now", lambda: now[0])

    def status(role, needed=Role.READER):
        try:
            it.admit(role, needed, "127.0.0.1")
        except Refusal as refusal:
            return refusal.status
        return 200

    for role, usual in ((Role.ANONYMOUS, 401), (Role.READER, 200)):
        statuses = [status(role) for _ in range(2 * guard.BURST)]
        assert statuses.count(usual) == pytest.approx(guard.BURST, abs=1) and statuses[-1] == 429
        assert status(Role.OPERATOR) == status(Role.ANONYMOUS, Role.ANONYMOUS) == 200
    now[0] += 1
    assert status(Role.READER) == 200


async def test_stalled_and_garbled_clients_keep_nobody_out(serve, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 8)
    it = await serve()
    address = "127.0.0.1", it.ports["team"]
    with ExitStack() as stack:
        async with attached(it.remote()) as (board, told):
            await until(lambda: told)
            for sent in (b"", b"GET /met", b"GET http://[ HTTP/1.0\r\n\r\n", b"\x16\x03\n"):
                with socket.create_connection(address) as probe:
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    probe.sendall(sent)
            stalled = []
            for _ in range(20):
                stalled.append(await asyncio.open_connection(*address))
                stack.callback(stalled[-1][1].close)
                assert (await it.http("GET", "/healthz"))[0] == 200
            assert await stalled[0][0].read() == b""
            sweeps = it.feed.board.sweep.number
            await until(lambda: board.sweep.number > sweeps + 1)
            assert len([event for event in told if isinstance(event, events.Started)]) == 1


async def test_argo_and_flagger_wait_for_fresh_results_and_abort_only_at_a_roll_back(serve, lab):
    it = await serve()

    async def argo(key):
        status, said = await it.http("GET", f"/v1/verdict?after={key}")
        assert status == 200
        return json.loads(said)["verdict"]

    async def flagger(hook, **canary):
        canary = {"name": "mesh", "phase": "Progressing", "checksum": "1"} | canary
        body = canary | {"metadata": {"token": READ_TOKEN, "target": "LAB"}}
        return (await it.http("POST", f"/v1/flagger/{hook}", None, json=body))[0]

    async def becomes(ask, answer):
        while await ask() != answer:
            assert await flagger("rollback") == 409 or answer == "ROLL BACK"
            await asyncio.sleep(0.05)

    assert await argo("one") == "HOLD"
    await becomes(partial(argo, "one"), "PROCEED")
    assert await flagger("confirm") == 409
    await becomes(partial(flagger, "confirm"), 200)

    await it.feed.watcher.order(watcher.Pause(True))  # So its PROCEED is from before the deploy.
    await lab.switch("broker-admits-anonymous", broken=True)
    assert await argo("two") != "PROCEED"
    assert await flagger("confirm", checksum="2") == 409
    await it.feed.watcher.order(watcher.Pause(False))
    await becomes(partial(argo, "two"), "ROLL BACK")
    assert (await flagger("rollback"), await flagger("confirm")) == (200, 409)


async def test_a_watcher_that_was_suspended_does_not_say_proceed(serve, monkeypatch):
    it = await serve()
    later = clock.now() + 60
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: later)
        assert it.feed.verdict().decision is Decision.HOLD


async def test_a_reader_that_was_cut_off_misses_and_repeats_nothing(serve, monkeypatch):
    it, heard = await serve(), []
    it.feed.listeners.append(heard.append)

    def runs(told):
        return [event.run.id for event in told if isinstance(event, events.CheckFinished)]

    async def cut_off_for_a_while():
        working, proxy.urls = proxy.urls, ["http://127.0.0.1:1"]
        proxy.cut()
        count = len(runs(heard))
        await until(lambda: len(runs(heard)) > count + 2)
        proxy.urls = working
        await until(lambda: runs(told)[-1] > runs(heard)[count + 2])

    proxy = Balancer([f"http://127.0.0.1:{it.ports['team']}"])
    async with (
        proxy.listening() as url,
        attached(RemoteWatcher(Attachment(url, Secret(TOKEN)))) as (board, told),
    ):
        await until(lambda: runs(told))
        await cut_off_for_a_while()
        assert runs(told)[1:] == [id for id in runs(heard) if runs(told)[0] < id <= runs(told)[-1]]
        assert sum(isinstance(event, events.Started) for event in told) == 1

        monkeypatch.setattr(feeds, "_KEPT_BYTES", 1)  # So it has to be told the present afresh.
        await cut_off_for_a_while()
        recent = [run.id for run in board.rows["c16"].recent]
        assert recent == list(range(1, recent[-1] + 1))[-20:]


async def test_each_order_is_on_record_with_who_gave_it(serve):
    it = await serve()
    remote = it.remote()
    await remote.order(watcher.Rerun("c16"))
    assert (await remote.mark("deploy")).marker.text == "deploy"
    markers = await remote.ask(questions.LatestMarkers(5))
    assert [it.text for it in markers] == ["rerun c16", "deploy"]
    assert all(it.by.endswith(" at 127.0.0.1") for it in markers)


async def test_it_serves_tls_and_picks_up_a_renewed_certificate(serve, tmp_path):
    def new_ca(name):
        (ca := trustme.CA()).cert_pem.write_to_path(tmp_path / name)
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "cert")
        return tmp_path / name

    old = new_ca("old-ca")
    it = await serve(ServedCertificate(tmp_path / "cert", None))
    url = f"https://127.0.0.1:{it.ports['team']}"
    assert await list_targets(Attachment(url, Secret(TOKEN), old)) == ["lab"]
    assert await list_targets(Attachment(url, Secret(TOKEN), new_ca("new-ca"))) == ["lab"]
    with pytest.raises(Unanswered, match=r"bad certificate.*--watcher-ca"):
        await list_targets(Attachment(url, Secret(TOKEN), old))


async def test_its_own_certificate_is_warned_of_until_a_renewal_is_served(tmp_path, monkeypatch):
    ca, now = trustme.CA(), [0.0]
    monkeypatch.setattr(clock, "now", lambda: now[0])
    file = issue(ca, tmp_path / "cert", days_left=2)
    feed = feeds.Feed(Target("prod"), ServedCertificate(file, None))
    disk = Headroom(Resource.STORAGE, "disk", True, "nearly full")

    async def batches():
        yield [events.Started(feed.target.info)]
        [warning] = feed.board.warnings.values()
        assert warning.startswith("the watcher's own certificate expires in 4")
        yield [events.HeadroomMeasured((disk,))]
        assert list(feed.board.warnings.values()) == ["nearly full", warning]

        issue(ca, file, days_left=90)
        whole = file.read_text()
        file.write_text(whole[whole.index("-----BEGIN CERTIFICATE") :])  # Without its key.
        now[0] += 3600
        yield []
        assert len(feed.board.warnings) == 2
        file.write_text(whole)
        now[0] += 3600
        yield []

    await feed.follow(SimpleNamespace(events=batches))
    assert [it.low for it in feed.board.headroom] == [True, False]


@pytest.mark.parametrize("state", ["answering", "suspended", "stopped"])
async def test_a_client_has_vanished_only_if_it_could_have_called(state, tmp_path, monkeypatch):
    monkeypatch.setattr(judge_child, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(judge_child, "_PROBE_SECONDS", 0.1)
    monkeypatch.setattr(judge_child, "_WATCHER_AWAY_SECONDS", 90 if state == "answering" else 0.5)
    target, exchange, interrupts = Target("prod"), Exchange(tmp_path / "exchange"), []
    exchange.write_call(Call(Request("rollout", Wishes("x", Selection(), 5), LoopOptions())))
    caller = judge_child.AttachedCaller(exchange, target)
    async with AsyncExitStack() as stack:
        # A suspended watcher keeps its advert and its port, and answers nothing there.
        port = stack.enter_context(listener.bind(*ANY_PORT))
        if state != "stopped":
            advert = Attachment(listener.origin(port), Secret(TOKEN))
            stack.enter_context(Advert(target).posted(advert))
        if state == "answering":
            app = api.Api({"prod": None}).app(Guard(TOKENS))
            await stack.enter_async_context(listener.serving(app, port))
        with caller.listening(lambda: interrupts.append(1)):
            failure = (await caller.deploy()).failure
    blamed = "the client has vanished" if state == "answering" else "the watcher was stopped or"
    assert blamed in failure and interrupts and exchange.reply(0).may_deploy


def test_on_a_watcher_its_options_fill_in_and_its_exclusions_hold():
    def asked(selection, **options):
        request = Request(
            "gate", Wishes("", selection, 5), LoopOptions(**options), given=("sweeps",)
        )
        theirs = Selection(suites=("core",), exclude=("c20",))
        return request.on_a_watcher(theirs, LoopOptions(sweeps=7, settle=9), "me")

    usual, own = asked(Selection()), asked(Selection(only=("c20", "r01")), sweeps=2, settle=1)
    assert {it.suite for it in usual.wishes.checks} == {"core"}
    assert [it.id for it in own.wishes.checks] == ["r01"]
    assert (own.loop.sweeps, own.loop.settle, own.loop.since_marker) == (2, 9, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("watch --lab --listen 0", "--listen needs --token-file"),
        ("watch --lab --listen 0.0.0.0:0 --token-file a", "in the clear"),
        ("watch --lab --listen 0 --token-file a --read-token-file a", "tokens are the same"),
        ("watch --lab --listen 0 --token-file empty", "holds no token"),
        ("watch --lab --listen 0 --token-file a --tls-listen-cert a", "it is not PEM"),
        ("watch --lab --behind-proxy", "go with --listen"),
        ("watch --target a --target b --creds a", "--creds is for one mesh"),
        ("status --watcher http://127.0.0.1:1", "needs its token"),
        ("status --watcher 127.0.0.1:1 --token-file a", "must start with http://"),
        ("status --baseline a --watcher http://127.0.0.1:1", "--baseline does not go with"),
        ("gate --lab --watcher http://127.0.0.1:1 --token-file a", "does not go with a watcher"),
        ("gate --checks . --watcher http://127.0.0.1:1 --token-file a", "--checks does not go"),
    ],
)
def test_a_bad_set_up_is_named(arguments, said, tmp_path):
    (tmp_path / "a").write_text(TOKEN)
    (tmp_path / "empty").write_text("\n")
    done = meshwatch(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
