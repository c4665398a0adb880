import json
import ssl
import time
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from meshwatch.mesh.access import Access
from meshwatch.mesh.headroom.expiry import certificates
from meshwatch.mesh.headroom.room import mailboxes, room, storage
from meshwatch.mesh.session import Session
from meshwatch.model.target import Target
from meshwatch.verdict.decision import Decision
from meshwatch.wire import jetstream
from meshwatch.wire.tap import Tap
from tests.brokers import url_of
from tests.support import Watch, meshwatch_beside, target_of, write_baseline

MIB = 2**20


def issue(ca, path, *, days_left, days_old=60):
    now = datetime.now(UTC)
    made = ca.issue_cert(
        "localhost",
        not_before=now - timedelta(days=days_old),
        not_after=now + timedelta(days=days_left),
    )
    made.private_key_and_cert_chain_pem.write_to_path(path)
    return path


def ending_issuer(root, days_left):
    """trustme cannot set the end of an authority, so its certificate is signed again."""
    child = root.create_child_ca()
    old = x509.load_pem_x509_certificate(child.cert_pem.bytes())
    end, extensions = datetime.now(UTC) + timedelta(days=days_left), list(old.extensions)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 2, datetime(2000, 1, 1), end, extensions
    )
    key = serialization.load_pem_private_key(root.private_key_pem.bytes(), None)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    issuer = trustme.CA.from_pem(pem, child.private_key_pem.bytes())
    issuer.parent_cert = root
    return issuer


async def test_doctor_warns_of_each_certificate_that_ends_and_still_exits_0(site, tmp_path):
    own = str(issue(site.ca, tmp_path / "broker.pem", days_left=2, days_old=0.01))
    node = await site.start(tls=site.tls(cert_file=own, key_file=own))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(issue(ending_issuer(site.ca, 5), tmp_path / "api.pem", days_left=80))
    client = issue(site.ca, tmp_path / "client.pem", days_left=300)

    async def answer(_):
        return web.json_response({})

    await (server := RawTestServer(answer, host="127.0.0.1")).start_server(ssl=tls)
    async with server:
        urls = [url_of(node, "tls"), url_of(node, "wss"), f"https://localhost:{server.port}"]
        done = await meshwatch_beside(
            *("doctor", "--format", "json", "--only", "c16", "--api", urls[2]),
            *("--url", urls[0], "--url", urls[1], "--creds", site.creds),
            *("--ca-file", site.ca_file, "--cert-file", client),
            env={"MESHWATCH_PATIENCE": "20"},
        )
    assert done.returncode == 0, done.stdout + done.stderr
    found = {it["subject"]: it for it in json.loads(done.stdout)["headroom"]}
    days = {url: round((found[url]["expires_at"] - time.time()) / 86400) for url in urls}
    assert list(days.values()) == [2, 2, 5]
    assert [found[it]["low"] for it in (*urls, "cert_file", "disk")] == [*[True] * 3, False, None]
    assert "an issuer in the chain" in found[urls[2]]["detail"]


@pytest.mark.parametrize(
    ("days_old", "days_left", "low"),
    [
        (60, 30, False),
        (80, 10, True),
        (340, 25, False),
        (0, 2, True),
        (0.6, 0.4, False),
        (0.9, 0.1, True),
        (90, -1, True),
        (1, 20000, False),
    ],
)
async def test_a_certificate_is_low_only_after_its_renewal_was_due(
    tmp_path, days_old, days_left, low
):
    path = issue(trustme.CA(), tmp_path / "own.pem", days_left=days_left, days_old=days_old)
    (found,) = await certificates(Session(Target(cert_file=path)))
    assert found.low is low
    assert round((found.expires_at - time.time()) / 86400, 1) == days_left


async def test_a_real_account_and_its_mailboxes_are_seen_to_fill(site, tmp_path):
    limits = {"jetstream": {"max_file": 5 * MIB, "max_mem": 0}}
    node = await site.start(
        open=True,
        jetstream={"store_dir": str(tmp_path / "store")},
        accounts={site.authority.system.public: {}, "mesh": limits | {"users": [{"user": "us"}]}},
        no_auth_user="us",
    )
    session = Session(site.target(node.url))
    async with Access(session) as access:
        link = await access.connect("filler")
        for name in "AB":
            box = {"name": f"MESH_INBOX_{name}", "subjects": [name], "max_bytes": 5 * MIB // 2 - 9}
            assert "config" in await jetstream.call(link, f"STREAM.CREATE.{box['name']}", box)
        before = {it.key: it.low for it in await room(session, Tap(20), each_mailbox=True)}
        for name in "AB" * 9:
            await link.request(name, bytes(MIB // 4))
        full = {it.key: it for it in await room(session, Tap(20), each_mailbox=True)}
        for name in "AB":
            stream = f"MESH_INBOX_{name}"
            await jetstream.ensure_consumer(link, stream, f"inbox_{name}", deliver_policy="new")
        read = {it.key: it.low for it in await room(session, Tap(20), each_mailbox=True)}
    assert before == {"storage disk": False, "mailboxes count": True, "mailboxes fullest": False}
    assert [it.low for it in full.values()] == [True] * 3
    assert full["storage disk"].limit == 5 * MIB
    assert "leaves room for 0 more" in full["mailboxes count"].detail
    assert read["mailboxes fullest"] is False


async def test_a_warning_reaches_the_board_and_leaves_the_verdict_alone(lab, tmp_path):
    ending = issue(trustme.CA(), tmp_path / "own.pem", days_left=2)
    baseline = write_baseline(tmp_path / "baseline.json", c16="pass")
    async with Watch(target_of(lab, cert_file=ending, baseline=baseline), "c16") as watch:
        await watch.until(lambda: "certificate cert_file" in watch.board.warnings)
        await watch.until_verdict(Decision.PROCEED)
    assert {it.key: it.low for it in watch.board.headroom}["storage disk"] is None


@pytest.mark.parametrize(("gigabytes", "low"), [(1, None), (9, True), (11, None)])
def test_with_no_limit_to_see_storage_is_never_fine_and_warns_near_the_stock_one(gigabytes, low):
    account = {"storage": gigabytes * 10**9, "limits": {"max_storage": -1, "max_memory": -1}}
    assert [it.low for it in storage(account, alone=True)] == [low]
    assert [it.low for it in storage(account, alone=False)] == [None]


@pytest.mark.parametrize(
    ("count", "max_storage", "alone", "low"),
    [
        (100, -1, True, None),
        (300, -1, True, True),
        (300, -1, False, None),
        (450, -1, False, True),
        (900, -1, True, None),
        (100, 10**11, True, False),
        (100, 4 * 10**9, True, True),
    ],
)
def test_mailboxes_run_out_by_their_number_or_by_what_they_reserve(count, max_storage, alone, low):
    reserved = 2**30 + count * 25 * MIB
    usage = {"streams": count, "reserved_storage": reserved, "limits": {"max_storage": max_storage}}
    for account in usage, {"streams": count, "tiers": {"R1": usage}}:
        assert mailboxes(account, None, alone=alone).low is low
