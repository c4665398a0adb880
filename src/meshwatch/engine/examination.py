"""What `doctor` finds: whether each thing that a target names can be used."""

import asyncio
import time
from dataclasses import dataclass, field

from meshwatch.checks import needs
from meshwatch.checks.access import Access
from meshwatch.checks.check import Check
from meshwatch.checks.outcome import Outcome
from meshwatch.checks.session import Session
from meshwatch.checks.survey import survey
from meshwatch.engine.renewal import expiry_warning
from meshwatch.model.errors import InputError, Missing, Unusable
from meshwatch.model.result import Status
from meshwatch.model.text import clock_time, counted, span
from meshwatch.protocol.credentials import Credential
from meshwatch.store.baseline import load_baseline
from meshwatch.wire.errors import Refused, WireError


@dataclass(frozen=True)
class Finding:
    topic: str
    ok: bool | None
    """None where there is nothing to judge."""
    text: str


@dataclass
class Examination:
    findings: list[Finding] = field(default_factory=list)
    unmet: dict[needs.Need, str] = field(default_factory=dict)
    """Prerequisites that are set, and turned out not to work."""

    def barrier_to(self, check: Check) -> Outcome | None:
        reasons = (self.unmet[need] for need in check.needs if need in self.unmet)
        return next((Outcome(Status.ERROR, reason) for reason in reasons), None)

    def note(self, topic: str, ok: bool | None, text: str) -> None:
        self.findings.append(Finding(topic, ok, text))


async def examine(session: Session) -> Examination:
    found = Examination()
    credential = _read_credential(session, found)
    async with Access(session) as access:
        reached = await asyncio.gather(
            *(_try_broker(access, url, credential, found) for url in session.urls)
        )
        if reached and not any(reached):
            found.unmet[needs.BROKER] = "no broker can be reached"
        if session.target.api:
            await _try_door(access, found)
    if any(reached):
        facts = await survey(session)
        parts = "".join(f", {'' if has else 'no '}{name}" for name, has in facts.parts.items())
        known = facts.dialect_source != "assumed" or None
        found.note("wire", known, f"{facts.dialect.name} ({facts.dialect_source}){parts}")
    _read_baseline(session, found)
    return found


def _read_credential(session: Session, found: Examination) -> Credential | None:
    try:
        credential = session.credential()
    except (Missing, Unusable) as error:
        found.note("credential", None if isinstance(error, Missing) else False, str(error))
        return None
    expiry = credential.expires_at
    life = (
        f"expires {clock_time(expiry)}, in {span(expiry - time.time())}"
        if expiry
        else "never expires"
    )
    found.note("credential", True, f"{session.target.creds}; it {life}")
    if warning := expiry_warning(session):
        found.note("credential", None, warning)
    try:
        pool = session.pool(1)
    except (Missing, Unusable) as error:
        found.note("keys", None if isinstance(error, Missing) else False, str(error))
    else:
        found.note("keys", True, f"a pool of {len(pool)}" if pool else "fresh ones, as it is broad")
    return credential


async def _try_broker(
    access: Access, url: str, credential: Credential | None, found: Examination
) -> bool:
    try:
        server = (await access.connect_as("doctor", credential, url=url)).server
    except Refused as refusal:
        found.note("address", True, f"{url} answers")
        if credential is not None:
            found.note("credential", False, str(refusal))
            found.unmet[needs.CREDENTIAL] = "the broker refuses our credential"
    except WireError as error:
        tls = "certificate" in str(error) or "TLS" in str(error)
        found.note("TLS" if tls else "address", False, str(error))
        return False
    else:
        who = "our credential" if credential else "us with no credential"
        found.note(
            "address",
            True,
            f"{url} is {server.name}, nats-server {server.version}, and admits {who}",
        )
    if url.startswith(("wss:", "tls:")):
        found.note("TLS", True, f"the certificate of {url} verifies")
    else:
        found.note("TLS", None, f"{url} does not require it")
    return True


async def _try_door(access: Access, found: Examination) -> None:
    try:
        response = await access.http.get(f"{access.api}/v1/capabilities")
    except WireError as error:
        found.note("HTTP", False, str(error))
        found.unmet[needs.API] = "the mesh's HTTP address does not answer"
    else:
        found.note(
            "HTTP",
            response.status < 500,
            f"{access.api} answers {response.status} for its capabilities",
        )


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
