"""A bad rollout, in fixed data, so that no new check or rule changes what the screens show."""

import json
from dataclasses import replace
from pathlib import Path

from meshwatch.engine import events
from meshwatch.model.fleet import AgentState, Fleet, FleetAgent, TaskTally
from meshwatch.model.mesh import A2A_TASKS, PLAIN_TASKS, Server, Survey
from meshwatch.model.result import BUILT_IN, Drift, NodeResult, Step, Traffic
from meshwatch.model.status import Cause, Status
from meshwatch.model.status import UnderTest as Under
from meshwatch.protocol.keys import KeyPair
from meshwatch.spec.rule import Rule
from meshwatch.store.baseline import Baseline, baseline_path
from meshwatch.store.files import write_atomically
from meshwatch.verdict.decision import Decision, Progress, Reason, Slowdown, Verdict
from meshwatch.verdict.incidents import Incident
from tests.tui.support import LONG_AGO, PROD, check, signed

KEY = KeyPair(bytes(32))
SUITE_SIZES = {"c": 28, "t": 15, "r": 39, "w": 7, "f": 11}
NAMED = {
    "c01": check("c01", "Events reach their subscribers", "6.6", "6.7"),
    "c04": check("c04", "A repeated request runs once", "5.5", under_test=Under.AGENT),
    "c16": check("c16", "The broker refuses a stranger", "4.6", "18.2"),
    "r09": check("r09", "Presence follows heartbeats", "9.6", under_test=Under.SERVICE),
}
MANY_CHECKS = [
    NAMED.get(id) or check(id, f"The mesh keeps what {id} asks of it", "6.2")
    for suite, size in SUITE_SIZES.items()
    for id in (f"{suite}{number:02}" for number in range(1, size + 1))
]
STRANGER = Rule(
    "login-needs-a-credential",
    "The broker admits no login without a credential.",
    "4.6",
    "MUST NOT",
    checks=("c16",),
    broken="a login with no credential was admitted",
    forbidden=True,
)


def checked(id, text, section, check):
    return Rule(id, text, section, checks=(check,), broken="it was not so")


RULES = {
    rule.id: rule
    for rule in (
        checked("credential-admits", "A valid credential is let in.", "4.6", "c16"),
        STRANGER,
        checked("revocation-cuts", "A revoked credential is cut off.", "4.8", "c16"),
        Rule("keys-stay-home", "A seed never leaves its host.", "4.8", unobservable="it is local"),
        checked("events-arrive", "An event reaches each subscriber.", "6.6", "c01"),
        checked("beats-count", "A heartbeat marks its node online.", "9.6", "r09"),
    )
}
ADMITTED = "node-2 admitted a login with no credential: expected a refusal, saw a welcome"


def held(id):
    return Step(RULES[id].text, True, "yes", "yes", (0,), id)


def exchange(answer, beat):
    fixed = {"id": "0b0e7f0a-0000-4000-8000-000000000001", "ts": "2023-11-14T22:13:20.000Z"}
    fixed["trace"] = {"trace_id": "1" * 32, "span_id": "2" * 16}
    subject, payload = f"mesh.agent.{KEY.public}.inbox", {"at": beat, "login": answer}
    return signed(0, "out", subject, KEY, **fixed), signed(
        1, "in", subject, KEY, payload=payload, **fixed
    )


def nodes(*statuses):
    return tuple(
        NodeResult(f"node-{number}", f"wss://n{number}.test", "2.10.27", status)
        for number, status in enumerate(statuses, 1)
    )


def pass_all(watch, ids):
    steps = {"c01": ["events-arrive"], "r09": ["beats-count"]}
    steps["c16"] = ["credential-admits", STRANGER.id, "revocation-cuts"]
    for id in ids:
        fields = {"steps": tuple(map(held, steps.get(id, ())))}
        if id in ("c01", "c16"):
            beat = int(LONG_AGO * 1000) + watch.runs
            fields |= {"nodes": nodes(*[Status.PASS] * 3), "messages": exchange("refused", beat)}
        if id == "c04":
            fields["builds"] = {"agent": BUILT_IN}
        if id == "t09":
            fields |= {"status": Status.SKIP, "detail": "needs a registrar: set REGISTRAR"}
        watch.finish(id, **fields)


def healthy(watch):
    entries = dict.fromkeys(watch.board.rows, Status.PASS) | {"t09": Status.SKIP}
    write_atomically(baseline_path(PROD), json.dumps(entries))
    watch.tell(events.BaselineLoaded(Baseline(Path("/mesh/expectations.json"), entries=entries)))
    pass_all(watch, [*watch.board.rows, "c16", "c16"])
    reason = "99 passed, 1 skipped, in 3 clean sweeps"
    watch.tell(
        events.MeshSurveyed(Survey(parts={"sandbox": False, PLAIN_TASKS: True, A2A_TASKS: True})),
        events.BrokersSeen((Server("wss://n1.test", "1", "node-1", "2.10.27", 1),), (), None, 0),
        events.SweepFinished(214, 900, 998),
        events.Spent(Traffic(5120, 2_400_000), {}),
    )
    watch.judge(Verdict(Decision.PROCEED, reason, kind=Reason.CLEAN, progress=Progress(100, 100)))


def waiting(watch):
    healthy(watch)
    watch.marker("deploy 0.6.2")
    pass_all(watch, [id for id in watch.board.rows if id not in ("c06", "r07")])
    progress = Progress(98, 100, 20)
    watch.judge(
        Verdict(
            Decision.HOLD,
            "waiting for c06, r07",
            ("c06", "r07"),
            kind=Reason.WAITING,
            progress=progress,
        )
    )


def broken(watch):
    waiting(watch)
    watch.finish("c01", Status.ERROR, cause=Cause.SILENCE, detail="an event did not arrive in 5 s")
    watch.finish(
        "c16",
        Status.FAIL,
        cause=Cause.FORBIDDEN,
        detail=ADMITTED,
        headline="node-2 admitted a login with no credential",
        part="broker",
        steps=(
            held("credential-admits"),
            Step(
                STRANGER.text, False, "a refusal", "a welcome", (1,), STRANGER.id, Cause.FORBIDDEN
            ),
        ),
        unreached=("revocation-cuts",),
        messages=exchange("admitted", int(LONG_AGO * 1000) + 5555),
        nodes=nodes(Status.PASS, Status.FAIL, Status.PASS),
    )
    cause = watch.history.runs("c16", limit=1)[0]
    lost = f"the mail that waited for {KEY.public} is gone"
    watch.finish("w02", Status.FAIL, cause=Cause.LOST, detail=lost)
    watch.finish("t05", drift=Drift("message 2, payload.ttl", "300", "60", 1))
    incident = Incident("broker", ("c16", "c01"), ("node-2",), ADMITTED)
    watch.tell(events.IncidentsChanged((incident,), ()))
    watch.board.fleet = fleet(12)
    reason = f"{cause.headline}: c16 saw a forbidden thing succeed on node-2, 5 s after the marker"
    verdict = replace(watch.verdict_told, decision=Decision.ROLL_BACK, kind=Reason.FORBIDDEN)
    slow = (Slowdown("presence", "mesh.presence.get", 12, 410, ("r09",)),)
    watch.judge(
        replace(verdict, reason=reason, checks=("c16",), runs=(cause,), slow=slow, advice="")
    )


def fleet(size):
    states = [AgentState.GONE, AgentState.UNHEARD, *[AgentState.BACK] * (size - 2)]
    names = ["billing", "ledger", *(f"worker-{number:04}" for number in range(2, size))]
    agents = (
        FleetAgent(
            f"U{n:055}", name, "1.4.0", f"N{n % 3:055}", not state.is_missing, state, "1.3.9"
        )
        for n, (name, state) in enumerate(zip(names, states, strict=True))
    )
    unseen = ("Other owners' private agents cannot be seen.",)
    return Fleet(LONG_AGO, tuple(agents), unseen, TaskTally(40, 19), TaskTally(200, 4))
