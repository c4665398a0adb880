import re

import pytest
from markdown_it import MarkdownIt

from meshwatch.engine import events
from meshwatch.model.facts import Phase, PhaseBegan, RolloutPlan, StoredFact
from meshwatch.model.headroom import Headroom, Resource
from meshwatch.model.target import Target
from meshwatch.model.timeline import Marker
from meshwatch.service.notifications.announcer import Announced, Announcer
from meshwatch.service.notifications.notification import Notification, Occasion
from meshwatch.verdict.decision import STARTING, Decision, Reason, Verdict, hold

PROCEED = Verdict(Decision.PROCEED, "all passed", kind=Reason.CLEAN)
ROLL_BACK = Verdict(Decision.ROLL_BACK, "c16 let anyone in", kind=Reason.FORBIDDEN)
WAITING, OUTAGE = hold(Reason.WAITING, "waiting for c01"), hold(Reason.OUTAGE, "unreachable")
DEPLOYING = hold(Reason.CONCERN, "a deploy is in progress")
NO_BASELINE = hold(Reason.NO_BASELINE, "there is no baseline", final=True)
MINUTE, HOUR = 60, 3600


class Scene:
    def __init__(self):
        self.now, self.facts, self.sent = 1_800_000_000.0, [], []
        self.announcer = Announcer(Announced(self.now), settle=60)
        self.stands(PROCEED)

    def stands(self, verdict, seconds=5):
        self.announcer.on_event(events.VerdictChanged(verdict))
        for _ in range(seconds // 5):
            self.now += 5
            self.sent += self.announcer.poll(verdict, self.now)

    def store(self, *facts, heard=True):
        for fact in facts:
            self.now += 0.01
            self.facts.append(StoredFact(fact, len(self.facts), at=self.now))
            if heard:
                self.announcer.on_event(events.FactStored(self.facts[-1]))

    def mark(self, **how):
        self.store(Marker(self.now, "undone"), **how)

    def deploy(self, **how):
        self.store(RolloutPlan("id", "v2"), PhaseBegan(Phase.FIT, "id"), **how)
        self.mark(**how)
        self.store(PhaseBegan(Phase.BEFORE, "id"), PhaseBegan(Phase.DEPLOY, "id"), **how)

    def decide(self, it, **how):
        self.store(PhaseBegan(Phase.DECIDED, "id", it.kind, it.decision, it.reason), **how)

    def restart(self, told=None):
        self.announcer = Announcer(told or self.announcer.told, settle=60)
        self.announcer.on_event(events.Started(Target().info))
        self.sent += self.announcer.poll(STARTING, self.now)
        for entry in self.facts:
            self.announcer.on_event(events.FactStored(entry))
        self.stands(STARTING, 30)

    def news(self):
        sent, self.sent = self.sent, []
        return [f"{it.event} {it.verdict}" for it in sent]


@pytest.fixture
def scene():
    return Scene()


def test_a_roll_back_is_told_at_once_then_each_hour_and_clears_only_with_a_proceed(scene):
    scene.stands(ROLL_BACK)
    assert scene.news() == ["began ROLL BACK"]
    scene.stands(Verdict(Decision.ROLL_BACK, "and a loss", kind=Reason.LOST), 150 * MINUTE)
    assert scene.news() == ["reminder ROLL BACK"] * 2
    scene.mark()
    scene.stands(WAITING, 5 * MINUTE)
    assert scene.news() == []
    scene.stands(PROCEED, 2 * HOUR)
    assert scene.sent[0].previous == "ROLL BACK"
    assert scene.news() == ["cleared PROCEED"]


def test_a_roll_back_that_returns_after_a_marker_is_new(scene):
    scene.stands(ROLL_BACK)
    scene.mark()
    scene.stands(ROLL_BACK)
    assert scene.news() == ["began ROLL BACK"] * 2


def test_holds_that_wait_or_pass_are_never_told(scene):
    for _ in range(3):
        scene.stands(WAITING, 30 * MINUTE)
        scene.stands(hold(Reason.ROLL, "rolling"), 20 * MINUTE)
        scene.stands(OUTAGE, MINUTE)
        scene.stands(PROCEED)
    assert scene.news() == []


def test_a_hold_that_keeps_coming_back_lasts_and_a_new_cause_is_told_once(scene):
    for _ in range(9):
        scene.stands(OUTAGE, 30)
        scene.stands(WAITING, 30)
    assert scene.news() == ["began HOLD"]
    for verdict in NO_BASELINE, OUTAGE, NO_BASELINE:
        scene.stands(verdict, 5 * MINUTE)
    assert [it.kind for it in scene.sent] == ["no-baseline"]
    scene.stands(PROCEED)
    assert scene.news() == ["began HOLD", "cleared PROCEED"]


def test_a_harmless_rollout_is_one_message(scene):
    scene.deploy()
    scene.stands(DEPLOYING, 30 * MINUTE)
    scene.stands(OUTAGE, 5 * MINUTE)
    scene.store(PhaseBegan(Phase.AFTER, "id"))
    scene.stands(WAITING, 5 * MINUTE)
    scene.decide(PROCEED)
    scene.stands(PROCEED, HOUR)
    assert scene.sent[0].rollout == "v2"
    assert scene.news() == ["rollout PROCEED"]


@pytest.mark.parametrize("result", [ROLL_BACK, hold(Reason.CONCERN, "it failed", final=True)])
@pytest.mark.parametrize("seen_first", [True, False])
def test_a_harmful_rollout_is_one_message_and_then_stands(scene, result, seen_first):
    scene.deploy()
    scene.store(PhaseBegan(Phase.AFTER, "id"))
    scene.stands(result if seen_first else WAITING, 20)
    scene.decide(result)
    scene.stands(result, 90 * MINUTE)
    scene.mark()
    scene.stands(PROCEED)
    told = result.decision
    assert scene.news() == [f"rollout {told}", f"reminder {told}", "cleared PROCEED"]


def test_harm_in_a_long_deploy_does_not_wait_for_its_end(scene):
    scene.deploy()
    scene.stands(ROLL_BACK, 20)
    assert scene.news() == ["began ROLL BACK"]
    scene.decide(ROLL_BACK)
    scene.stands(ROLL_BACK, MINUTE)
    assert scene.news() == ["rollout ROLL BACK"]


def test_a_rollout_that_was_killed_is_told_in_the_end(scene):
    scene.deploy()
    scene.stands(DEPLOYING, 65 * MINUTE)
    assert scene.news() == ["began HOLD"]


def test_a_rollout_that_never_began_leaves_nothing_to_clear(scene):
    scene.decide(hold(Reason.UNKNOWN, "the mesh is not fit to judge"))
    scene.stands(PROCEED, MINUTE)
    assert scene.news() == ["rollout HOLD"]


def test_a_restart_repeats_nothing_and_tells_what_happened_meanwhile(scene):
    scene.deploy()
    scene.decide(ROLL_BACK)
    scene.stands(ROLL_BACK)
    assert scene.news() == ["rollout ROLL BACK"]
    scene.restart()
    scene.stands(ROLL_BACK, MINUTE)
    assert scene.news() == []
    scene.deploy(heard=False)
    scene.decide(PROCEED, heard=False)
    for _ in range(2):
        scene.restart()
        scene.stands(PROCEED)
    assert scene.news() == ["rollout PROCEED", "cleared PROCEED"]


def test_a_first_start_tells_what_stands_and_no_earlier_rollout(scene):
    scene.deploy(heard=False)
    scene.decide(ROLL_BACK, heard=False)
    scene.restart(Announced(scene.now + 1))
    scene.stands(ROLL_BACK)
    assert scene.news() == ["began ROLL BACK"]


def test_a_warning_is_told_daily_and_only_a_good_look_clears_it(scene):
    def measured(low, seconds):
        left = Headroom(Resource.CERTIFICATE, "tls://a", low, "it expires", "renew it")
        scene.announcer.on_event(events.HeadroomMeasured((left,)))
        scene.stands(PROCEED, seconds)
        return scene.news()

    assert measured(False, 5) == []
    assert measured(True, 25 * HOUR) == ["warning PROCEED"] * 2
    scene.restart()
    assert measured(True, 5) == measured(None, 5) == []
    assert measured(False, MINUTE) == ["warning-cleared PROCEED"]


@pytest.mark.parametrize(
    "hostile",
    [
        "@channel @here @ann",
        "<!channel> <@U123> <#C1> <https://bad.invalid|click> &lt;!here&gt; &#64;all",
        "`@all` ``` [click](https://bad.invalid) ![](//bad.invalid/a.png)",
        "www.bad.invalid ann@bad.invalid http://127.0.0.1/",
        "line\n\n# @all **bold** \u202e\ud800 \\",
    ],
)
def test_text_from_the_wire_mentions_nobody_and_makes_no_link(hostile):
    message = Notification(Occasion.ROLLOUT, 0, "HOLD", "red", hostile, hostile, hostile)
    text = message.to_json("prod", 0)["text"]
    # Slack acts on these even in inline code, and Mattermost on the first.
    assert not re.search(r"[<>]|&#?\w+;|@\w|://|\w\.[a-z]", text)
    _, paragraph, _ = MarkdownIt().parse(text)
    outside = [it.content for it in paragraph.children if it.type != "code_inline"]
    assert "".join(outside) == "The rollout  on  ended in HOLD"
    text.encode()


def test_an_ordinary_message_reads_as_it_is_and_a_late_one_says_when():
    message = Notification(Occasion.BEGAN, 0, "HOLD", "broker-down", "node-2 of v1.2 is down")
    assert message.to_json("prod", 5)["text"] == "HOLD on `prod`\n`node-2 of v1.2 is down`"
    assert "(as of 1970-01-01 00:00 UTC)" in message.to_json("prod", HOUR)["text"]
