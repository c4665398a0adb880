import asyncio
import json
import re
from contextlib import closing

import pytest
from click.testing import CliRunner

from meshwatch.cli.main import main
from meshwatch.cli.target_options import TargetChoice
from meshwatch.lab.catalogue import all_faults
from meshwatch.model.result import Step
from meshwatch.model.status import Cause, Status
from meshwatch.model.timeline import Run
from meshwatch.reports.rule_results import rule_results
from meshwatch.spec import sections
from meshwatch.spec.register import all_rules
from meshwatch.spec.rule import Rule
from meshwatch.store.history import History, history_path
from tests.support import make_result

RULE = Rule("a-rule", "It holds.", "6.2", checks=("c01", "c02"), broken="it did not hold")
HELD = Step("It holds.", True, rule=RULE.id)
FAILED = Step("It holds.", False, "yes", "no", rule=RULE.id, cause=Cause.VIOLATION)
REMARK = Step("a remark", None, "yes", "no", rule=RULE.id, cause=Cause.VIOLATION)
UNTESTED = Step("not tested, as no grant: It holds.", None, rule=RULE.id, cause=Cause.MISSING)
KEEPS = make_result("c01", steps=(HELD,))


def rules(*arguments):
    return CliRunner().invoke(main, ["rules", *arguments])


def listed(*arguments):
    return json.loads(rules(*arguments, "--format", "json").stdout)


@pytest.mark.parametrize(
    ("results", "outcome", "why"),
    [
        ([], "not-run", "there is no result of c01 or c02"),
        ([KEEPS, make_result("c02", Status.SKIP)], "kept", "by c01"),
        ([KEEPS, make_result("c09", Status.FAIL, steps=(FAILED,))], "broken", "in c09: expected"),
        ([make_result("c01", Status.FAIL, steps=(HELD, FAILED))], "broken", "saw no"),
        ([make_result("c01", steps=(REMARK,))], "broken", "only a remark"),
        ([KEEPS, make_result("c02", Status.ERROR, unreached=(RULE.id,))], "not-reached", "c02 end"),
        ([make_result("c01", Status.NOT_VALIDATED)], "not-reached", "detail of c01"),
        ([make_result("c01")], "not-reached", "passed without asserting it"),
        ([make_result("c01", steps=(UNTESTED,))], "not-run", "c01: not tested, as no grant"),
        ([make_result("c01", Status.SKIP)], "not-run", "c01 was skipped: detail"),
    ],
)
def test_a_rule_is_kept_only_if_a_step_held_and_none_fell_short(results, outcome, why):
    found = rule_results([RULE], results)[RULE.id]
    assert found.outcome == outcome
    assert why in found.why


def test_json_is_the_whole_register_with_each_rules_faults():
    entries = listed()
    assert {it["id"] for it in entries} == set(all_rules())
    named = {"id", "section", "level", "party", "text", "status", "checks", "faults"}
    assert all(named <= set(it) and "result" not in it for it in entries)
    assert {(name, it["id"]) for it in entries for name in it["faults"]} == {
        (fault.name, id) for fault in all_faults().values() for id in fault.rules
    }


def test_a_section_selects_those_in_it_and_an_unknown_one_is_refused():
    assert {it["section"][:2] for it in listed("--section", " §6 ")} == {"6."}
    done = rules("--section", "6.2,99")
    assert done.exit_code == 2
    assert "no rule is in section '99'" in done.stderr


def test_with_a_target_it_adds_the_last_result_and_stores_nothing():
    id, path = "registration-accepted", history_path(TargetChoice(lab=True).resolve())
    assert {it["result"] for it in listed("--lab")} == {"not-run"}
    assert not path.exists()
    with closing(History(path)) as history:
        for status, ok in (Status.PASS, True), (Status.FAIL, False):
            result = make_result("c03", status, steps=(Step("", ok, "yes", "\x1b[2J", rule=id),))
            history.add([(Run.of(result), result)])
    assert [it["id"] for it in listed("--lab") if it["result"] == "broken"] == [id]
    said = rules("--lab", "--section", "6.2").stdout
    assert "expected yes, saw \\u001b[2J" in said
    assert said.endswith(f"broken: {id}\n")


async def test_doctor_counts_the_rules_that_this_credential_can_check(lab):
    def doctor(*arguments, **variables):
        env = lab.variables() | variables
        return asyncio.to_thread(CliRunner(env=env).invoke, main, ["doctor", *arguments])

    counts = json.loads((await doctor("--format", "json")).stdout)["rules"]
    total = counts.pop("total")
    assert total == sum(counts.values()) == len(listed("--party", "mesh"))
    said = (await doctor(MESH_CREDS_FILE=None)).stdout
    without = int(re.search(rf"(\d+) of the mesh's {total} rules can be checked", said)[1])
    assert without < counts["can_check"]


@pytest.mark.parametrize(
    ("section", "link"),
    [
        ("6.4a", "https://agentmessaging.ai/spec.html#6-4a-the-accept-signal"),
        ("9.6.99", "https://agentmessaging.ai/spec.html#9-6-presence-service"),
        ("naming 4.1", "https://agentnaming.ai/spec.html#4-1-agent-key-pairing-the-primary-path"),
        ("a2a 4", "/messaging/bindings/a2a.md#4-frames"),
        ("EXT-6", "/messaging/extensions/EXT-6-admission.md"),
    ],
)
def test_a_link_goes_to_the_heading_in_the_text_that_the_rule_came_from(section, link):
    assert sections.url(section).endswith(link)
