"""Results for programs: JSON and JUnit."""

import json
from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from meshwatch.model.mesh import Survey
from meshwatch.model.result import Result
from meshwatch.model.status import Status
from meshwatch.model.target import Target, TargetInfo
from meshwatch.model.text import printable
from meshwatch.protocol.instants import instant
from meshwatch.protocol.jsontext import Json
from meshwatch.reports.text import builds_of, explanation

SCHEMA = 1
_JUNIT_TAGS = {
    Status.FAIL: "failure",
    Status.NOT_VALIDATED: "failure",
    Status.ERROR: "error",
    Status.SKIP: "skipped",
}


def target_json(target: Target | TargetInfo, survey: Survey | None) -> Json:
    return target.to_json() | {
        "dialect": survey and survey.dialect.name,
        "dialect_source": survey and survey.dialect_source,
        "parts": survey.parts if survey else {},
        "task_wires": [it.name for it in survey.task_wires] if survey else [],
    }


def json_report(
    target: Target, survey: Survey | None, results: Sequence[Result], duration_ms: float
) -> str:
    report = {
        "schema": SCHEMA,
        "target": target_json(target, survey),
        "builds": builds_of(results),
        "duration_ms": duration_ms,
        "results": [result.to_json() for result in results],
    }
    return json.dumps(report, indent=2)


def junit_report(
    target: Target, survey: Survey | None, results: Sequence[Result], duration_ms: float
) -> str:
    by_suite: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_suite[result.suite].append(result)
    root = ElementTree.Element("testsuites", _totals("meshwatch", results, duration_ms))
    described = {"target": target.name, "urls": " ".join(target.urls)} | builds_of(results)
    if survey is not None:
        described["dialect"] = survey.dialect.name
    for name, members in by_suite.items():
        totals = _totals(name, members, max(result.duration_ms for result in members))
        suite = _add(root, "testsuite", **totals, timestamp=instant(members[0].at)[:19])
        properties = _add(suite, "properties")
        for key, value in described.items():
            _add(properties, "property", name=key, value=value)
        for result in members:
            _add_case(suite, result)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root).decode()}'


def _add_case(suite: ElementTree.Element, result: Result) -> None:
    seconds = f"{result.duration_ms / 1000:.3f}"
    name, group = f"{result.id} {result.title}", f"meshwatch.{result.suite}"
    case = _add(suite, "testcase", name=name, classname=group, time=seconds)
    if tag := _junit_tag(result):
        kind = {} if tag == "skipped" else {"type": result.status.value}
        _add(case, tag, "\n".join(explanation(result)), message=result.detail, **kind)
    marks = {True: "ok", False: "NOT OK", None: "note"}
    steps = [f"{marks[step.ok]}: {step.requirement}" for step in result.steps]
    labels = [f"tested the built-in {result.under_test}"] * result.built_in
    _add(case, "system-out", "\n".join([*labels, *steps, *explanation(result)]))


def _junit_tag(result: Result) -> str | None:
    return _JUNIT_TAGS.get(result.status if result.counts else Status.SKIP)


def _totals(name: str, results: Sequence[Result], duration_ms: float) -> dict[str, str]:
    tags = [_junit_tag(result) for result in results]
    return {
        "name": name,
        "tests": str(len(tags)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
        "skipped": str(tags.count("skipped")),
        "time": f"{duration_ms / 1000:.3f}",
    }


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: str
) -> ElementTree.Element:
    # ElementTree would write control characters as they are, which is not XML.
    element = ElementTree.SubElement(parent, tag, {k: printable(v) for k, v in attributes.items()})
    element.text = printable(text, lines=True) or None
    return element
