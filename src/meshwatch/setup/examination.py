"""What `doctor` finds: whether each thing that a target names can be used."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from urllib.parse import urlsplit

from meshwatch.checks import needs
from meshwatch.checks.check import Check
from meshwatch.checks.harness.outcome import Outcome
from meshwatch.mesh.access import Access
from meshwatch.mesh.discovery import Visit, discover_nodes, visit
from meshwatch.mesh.headcount import count_heads, hides_its_brokers
from meshwatch.mesh.headroom import expiry
from meshwatch.mesh.headroom.room import room
from meshwatch.mesh.session import Session
from meshwatch.mesh.survey import take_survey
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.headroom import Headroom
from meshwatch.model.status import Status
from meshwatch.model.target import Target
from meshwatch.model.text import counted, few
from meshwatch.protocol.credentials import Credential
from meshwatch.store.baseline import load_baseline
from meshwatch.wire.errors import TlsFailed, WireError
from meshwatch.wire.tap import NoTap


@dataclass(frozen=True)
class DoctorFinding:
    topic: str
    ok: bool | None
    """None where there is nothing to judge."""
    text: str


@dataclass
class Examination:
    findings: list[DoctorFinding] = field(default_factory=list)
    unmet: dict[needs.Need, str] = field(default_factory=dict)
    """Prerequisites that are set, and turned out not to work."""
    headroom: list[Headroom] = field(default_factory=list)

    def barrier_to(self, check: Check) -> Outcome | None:
        reasons = (self.unmet[need] for need in check.needs if need in self.unmet)
        return next((Outcome(Status.ERROR, reason) for reason in reasons), None)

    def note(self, topic: str, ok: bool | None, text: str) -> None:
        self.findings.append(DoctorFinding(topic, ok, text))


async def examine(session: Session, *, discover: bool = False) -> Examination:
    found = Examination()
    credential = _read_credential(session, found)
    if discover and session.urls:
        news = await discover_nodes(session)
        found.note("discovery", None if news.warning else True, news.text or "")
    visits = await asyncio.gather(*(visit(session, url) for url in session.urls))
    for it in visits:
        _describe_login(it, credential, found)
        _describe_tls(it, session.target, found)
    reached = [it for it in visits if it.reached]
    await asyncio.gather(*(session.dialer.scout(it.url) for it in reached))
    if visits and not reached:
        found.unmet[needs.BROKER] = "no broker can be reached"
    _describe_duplicates(reached, session, found)
    await _describe_cluster(reached, session, found, discovered=discover)
    for it in reached:
        _describe_jetstream(it, found)
    if session.target.api:
        async with Access(session) as access:
            await _try_http_api(access, found)
    _mention_proxy(session.target, found)
    if reached:
        survey = await take_survey(session)
        parts = "".join(f", {'' if has else 'no '}{name}" for name, has in survey.parts.items())
        known = survey.dialect.known and (survey.dialect_source != "assumed" or None)
        found.note("wire", known, f"{survey.wire}{parts}")
        _compare_clocks(session, found)
    _read_baseline(session, found)
    found.headroom = [*expiry.credentials(session), *await expiry.certificates(session)]
    if reached:
        found.headroom += await room(session, NoTap(session.target.patience), each_mailbox=True)
    return found


def _compare_clocks(session: Session, found: Examination) -> None:
    if problem := session.clock.problem:
        found.note("clock", False, f"{problem}, and every verdict holds until that is mended")
    elif (offset := session.clock.offset) is not None:
        found.note("clock", True, f"this machine's is {offset:+.1f} s from the mesh's")


def _read_credential(session: Session, found: Examination) -> Credential | None:
    try:
        credential = session.credential()
    except (Missing, Unusable) as error:
        found.note("credential", None if isinstance(error, Missing) else False, str(error))
        return None
    found.note("credential", True, f"{session.target.creds}; its key is {credential.key.public}")
    try:
        pool = session.pool(1)
    except (Missing, Unusable) as error:
        found.note("keys", None if isinstance(error, Missing) else False, str(error))
    else:
        broad = "new ones for each check, as the credential is broad"
        found.note("keys", True, f"{len(pool)} enrolled, which the checks share" if pool else broad)
    return credential


def _describe_login(tried: Visit, credential: Credential | None, found: Examination) -> None:
    url, server, handshake = tried.url, tried.server, tried.handshake
    if not tried.reached:
        tls = isinstance(tried.failure, TlsFailed)
        found.note("TLS" if tls else "address", False, str(tried.failure))
        return
    if tried.failure:
        login = "demands a login"
    elif handshake.login_sent:
        login = "admits our credential"
    else:
        login = "admits us with no credential" + (": it did not ask for ours" if credential else "")
    peer = handshake.peer
    via = f" (at {peer[0]})" if peer and peer[0] != urlsplit(url).hostname else ""
    found.note(
        "address", True, f"{url}{via} is {server.name}, nats-server {server.version}, and {login}"
    )
    if tried.failure and credential is not None:
        unsent = "" if handshake.login_sent else "; it takes another kind of login than a JWT"
        found.note("credential", False, f"{tried.failure}{unsent}")
        found.unmet[needs.CREDENTIAL] = "the broker refuses our credential"


def _describe_tls(tried: Visit, target: Target, found: Examination) -> None:
    url, handshake = tried.url, tried.handshake
    if not tried.reached:
        return
    if handshake.tls is None:
        offer = "offers TLS, which tls:// would use" if handshake.broker_has_tls else "has no TLS"
        unused = "; your TLS files are not used" if target.ca_file or target.cert_file else ""
        found.note("TLS", None, f"the connection to {url} is not encrypted: it {offer}{unused}")
        return
    when = "from the first byte" if handshake.tls_first else "after the broker's greeting"
    seen = [f"the certificate of {url} verifies as {handshake.certificate_name}"]
    seen.append(f"{handshake.tls} {when}")
    if url.startswith("nats:"):
        seen.append("only tls:// insists on it")
    if target.cert_file:
        seen.append("we show our certificate if asked")
    found.note("TLS", True, "; ".join(seen))


def _describe_duplicates(reached: list[Visit], session: Session, found: Examination) -> None:
    own = [it for it in reached if it.url not in session.membership.balancers]
    for one, other in combinations(own, 2):
        if one.server.id == other.server.id:
            found.note("cluster", None, f"{one.url} and {other.url} reach the same broker")
        elif one.server.name == other.server.name:
            shared = f"{one.url} and {other.url} are both called {one.server.name}"
            found.note("cluster", None, f"{shared}, so results give their addresses too")


async def _describe_cluster(
    reached: list[Visit], session: Session, found: Examination, *, discovered: bool
) -> None:
    membership = session.membership
    hidden = next((it for it in reached if hides_its_brokers(it.server)), None)
    if hidden is not None:
        with suppress(Missing, Unusable, WireError):
            async with Access(session) as access:
                await count_heads(
                    await access.connect("count", url=hidden.url, probing=True), membership
                )
    cluster = membership.cluster()
    unseen = cluster.size > len(cluster.answered)
    for url in (it.url for it in reached):
        behind = few(sorted(member.name for member in membership.offered_at(url)))
        if url in membership.balancers:
            found.note("balancer", True, f"{url} is a load balancer, which led to {behind}")
        elif unseen and membership.may_be_balancer(url):
            doubt = "it is that broker's own, or a load balancer that keeps a client on one"
            found.note("balancer", None, f"{url} led to {behind} every time: {doubt}")
    uncounted = hidden is not None and hidden.server.cluster not in membership.headcounts
    advice = "name each broker with --url"
    advice += "" if discovered or hidden else ", or add --discover-nodes"
    answered = few(cluster.answered)
    if unseen:
        size = f"at least {cluster.size}" if uncounted else str(cluster.size)
        holds = "or a rollout holds; if those are enough, give it --one-broker"
        text = f"it has {size} brokers, and only {answered} answered: {advice}, {holds}"
        found.note("cluster", None, text)
    elif uncounted:
        text = (
            f"it does not advertise its brokers, and {answered} answered: if it has more, {advice}"
        )
        found.note("cluster", None, text)
    elif cluster.size > 1:
        found.note("cluster", True, f"all its {cluster.size} brokers answered: {answered}")


def _describe_jetstream(tried: Visit, found: Examination) -> None:
    """Noted only where the mesh's JetStream may be another than this broker's own."""
    if domain := tried.server.jetstream_domain:
        has = f"has JetStream in the domain {domain}"
    elif not tried.server.jetstream:
        has = "has no JetStream of its own"
    else:
        return
    found.note("JetStream", None, f"{tried.url} {has}; the checks look for the mesh's through it")


def _mention_proxy(target: Target, found: Examination) -> None:
    names = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
    given = [name for name in names if os.environ.get(name) or os.environ.get(name.lower())]
    if given and target.addresses:
        found.note("proxy", None, f"{given[0]} is set and not used: every connection is direct")


async def _try_http_api(access: Access, found: Examination) -> None:
    try:
        response = await access.http.get(f"{access.api}/v1/capabilities")
    except WireError as error:
        found.note("HTTP", False, str(error))
        found.unmet[needs.API] = "the mesh's HTTP address does not answer"
    else:
        text = f"{access.api} answers {response.status} for its capabilities"
        found.note("HTTP", response.status < 500, text)


def _read_baseline(session: Session, found: Examination) -> None:
    try:
        baseline = load_baseline(session.target)
    except InputError as error:
        found.note("baseline", False, str(error))
        return
    if baseline.entries:
        found.note(
            "baseline", True, f"{baseline.path} has {counted(len(baseline.entries), 'check')}"
        )
    else:
        found.note("baseline", None, f"none at {baseline.path}; record one with `run --update`")
