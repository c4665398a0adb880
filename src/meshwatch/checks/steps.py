"""The assertions of one run, each with the messages that led to it."""

from meshwatch.model.result import Step
from meshwatch.model.text import brief
from meshwatch.wire.tap import Tap


class Violation(Exception):
    """A step did not hold."""

    def __init__(
        self, lead: str, step: Step, *, forbidden: bool = False, part: str | None = None
    ) -> None:
        super().__init__(f"{lead}: expected {step.expected}, saw {step.seen}")
        self.forbidden = forbidden
        self.part = part


class Steps:
    def __init__(self, tap: Tap) -> None:
        self.tap = tap
        self.steps: list[Step] = []
        self._cited = 0

    def expect(
        self,
        requirement: str,
        holds: bool,
        *,
        expected: object,
        seen: object,
        forbidden: bool = False,
        part: str | None = None,
    ) -> None:
        """Record a step, and end the check unless it holds.

        `forbidden` says that its failure shows the success of something the mesh must refuse,
        which rolls a deploy back at once.
        """
        step = self.add_step(requirement, holds, expected, seen)
        if not holds:
            raise Violation(f"{step.requirement}? No", step, forbidden=forbidden, part=part)

    def expect_equal(
        self, requirement: str, seen: object, expected: object, *, part: str | None = None
    ) -> None:
        # In JSON, unlike Python, true is not 1.
        same = seen == expected and isinstance(seen, bool) == isinstance(expected, bool)
        self.expect(requirement, same, expected=expected, seen=seen, part=part)

    def remark(self, text: str) -> None:
        """A step that asserts nothing: what was left untested, and why."""
        self.add_step(text, None, "", "")

    def add_step(self, requirement: str, ok: bool | None, expected: object, seen: object) -> Step:
        messages = tuple(message.seq for message in self.tap.messages[self._cited :])
        self._cited += len(messages)
        said = [self.tap.scrub(brief(it, 600)) for it in (requirement, expected, seen)]
        self.steps.append(step := Step(said[0], ok, said[1], said[2], messages))
        return step
