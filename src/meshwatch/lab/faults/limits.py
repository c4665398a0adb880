"""Faults in the limit on calls that the services share."""

from meshwatch.lab.faults import fault_for, state
from meshwatch.lab.limits import ServiceLimit
from meshwatch.protocol.envelope import ProtocolError
from meshwatch.protocol.jsontext import Json
from meshwatch.spec import rules


class _RemembersFlood(ServiceLimit):
    last_stopped = state(str)
    """The call that last took a sender over the limit."""

    def wait_for(self, sender: str, call: str) -> float:
        was_stopped = sender in self._stopped_until
        if (wait := super().wait_for(sender, call)) and not was_stopped:
            self.last_stopped = call
        return wait


@fault_for(rules.FLOODS_ARE_TOLD_TO_RETRY, "limit-forbids-retries")
class WrongCode(_RemembersFlood):
    """A flood draws QUOTA_EXCEEDED, which is not to be retried."""

    def wait_for(self, sender: str, call: str) -> float:
        if (wait := super().wait_for(sender, call)) and call == self.last_stopped:
            raise ProtocolError("QUOTA_EXCEEDED", "too many calls")
        return wait


@fault_for(rules.FLOODS_ARE_TOLD_HOW_LONG, "limit-names-no-wait")
class NoAdvice(ServiceLimit):
    """A sender over the limit is not told how long to wait."""

    def wait_for(self, sender: str, call: str) -> float:
        if super().wait_for(sender, call):
            raise ProtocolError("RATE_LIMITED", "too many calls", retryable=True)
        return 0


@fault_for(rules.LIMIT_IS_EACH_SENDERS_OWN, "limit-shared-by-senders")
class ForEveryone(_RemembersFlood):
    """A flood limits the next sender too."""

    def wait_for(self, sender: str, call: str) -> float:
        wait = super().wait_for(sender, call)
        return 60 if call == self.last_stopped else wait


@fault_for(rules.SERVICES_SHARE_ONE_LIMIT, "limit-spares-the-registry")
class SparesTheRegistry(ServiceLimit):
    """The registry serves a sender that is over the limit."""

    def charge(self, request: Json, subject: str) -> None:
        if not subject.startswith("mesh.registry."):
            super().charge(request, subject)


@fault_for(rules.GUARD_REQUESTS_ARE_LIMITED, "limit-spares-admission")
class SparesAdmission(ServiceLimit):
    """Admission serves a sender that is over the limit."""

    def charge(self, request: Json, subject: str) -> None:
        if not subject.startswith("mesh.admission."):
            super().charge(request, subject)
