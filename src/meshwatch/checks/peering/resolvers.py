"""The resolver under test, built-in or outside, behind upstream's resolver command line."""

import re
import tempfile
from dataclasses import dataclass

from meshwatch.agent import outside, resolver
from meshwatch.checks.context import Context
from meshwatch.checks.peering.authorities import Authority
from meshwatch.model.result import BUILT_IN, UnderTest
from meshwatch.protocol.jsontext import Json, parse_object

# Upstream's 25 s at the default patience.
_PATIENCES_PER_RUN = 5
_REFUSAL = re.compile(r"discarding|did not resolve|giving up|refusing", re.IGNORECASE)
_STACK_TRACE = re.compile(r"^Traceback |^ {2,8}at .{1,300}:\d|panicked at", re.MULTILINE)
_PIN_ALARM = re.compile(r"different agent key|signing key for \S{1,300} changed", re.IGNORECASE)
_WARNING = re.compile(r"⚠|\bwarning:|conflict", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    result: Json
    output: str

    @property
    def resolved(self) -> bool:
        return self.result["resolved"] is True

    @property
    def alarmed(self) -> bool:
        """It says that a pin no longer holds."""
        return bool(self.result.get("warning") or _PIN_ALARM.search(self.output))

    @property
    def warned(self) -> bool:
        return self.alarmed or _WARNING.search(self.output) is not None

    def __str__(self) -> str:
        if self.resolved:
            return f"resolved to {self.result.get('agentId')}"
        return f"refused: {self.result.get('error') or self.output}"


def read_verdict(finished: outside.Finished) -> Verdict | None:
    """None for a run that crashed or said neither yes nor no. Warnings may surround the JSON."""
    if finished.code < 0 or _STACK_TRACE.search(finished.output):
        return None
    for text in (finished.stdout, finished.stderr):
        for start in (text.find("{"), text.rfind("\n{")):
            result = parse_object(text[max(start, 0) : text.rfind("}") + 1]) or {}
            if isinstance(result.get("resolved"), bool):
                return Verdict(result, finished.output)
    if finished.code <= 1 and _REFUSAL.search(finished.output) and "✓" not in finished.output:
        return Verdict({"resolved": False}, finished.output)
    return None


class ResolverUnderTest:
    """One resolver with its pins, which begin empty and last until the check ends."""

    def __init__(self, ctx: Context, anchor: Authority) -> None:
        self._ctx = ctx
        self._anchor = anchor
        self._command = outside.named_command(ctx.target, ctx.target.resolver_cmd, "resolver")
        state = tempfile.TemporaryDirectory(prefix="meshwatch-pins-", ignore_cleanup_errors=True)
        self._state = ctx.resources.enter_context(state)
        build = outside.describe(self._command) if self._command else BUILT_IN
        ctx.answered_by(UnderTest.RESOLVER, build)

    async def resolve(self, handle: str, registrar: str) -> Verdict:
        """A crash or a timeout ends the check, so that neither can pass for a refusal."""
        ctx = self._ctx
        arguments = ["diag", "resolve", handle, "--json", "--anchor-webfinger", self._anchor.url]
        variables = {"PAN_REGISTRAR": registrar, "MESH_ADAPTER_STATE": self._state}
        if self._command:
            within = _PATIENCES_PER_RUN * ctx.tap.patience
            command = [*self._command, *arguments]
            finished = await outside.run_to_end(command, variables, ctx.tap, "resolver", within)
        else:
            finished = await resolver.run(arguments, variables, ctx.http)
            said = finished.output.encode()
            ctx.tap.record("in", "process", "resolver", BUILT_IN, said, status=finished.code)
        verdict = read_verdict(finished)
        if verdict is None:
            ending = finished.output.rpartition("\n")[2] or "no output"
            ctx.expect(
                "the resolver gives a verdict",
                False,
                expected="a result with `resolved`",
                seen=f"exit code {finished.code}: {ending}",
            )
        assert verdict is not None
        return verdict

    async def expect_key(self, requirement: str, handle: str, registrar: str, key: str) -> Verdict:
        verdict = await self.resolve(handle, registrar)
        self._ctx.expect_equal(requirement, str(verdict), f"resolved to {key}")
        return verdict

    async def expect_refusal(
        self, requirement: str, handle: str, registrar: str, source: Authority
    ) -> None:
        """A refusal counts only if the resolver fetched what `source` had for it to refuse."""
        verdict = await self.resolve(handle, registrar)
        fetched = source.served[handle] > 0
        self._ctx.expect(
            requirement,
            fetched and not verdict.resolved,
            expected="refused",
            seen=str(verdict) if fetched else f"it never fetched the answer, and {verdict}",
            forbidden=verdict.resolved,
        )
