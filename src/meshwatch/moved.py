"""Released Python names that live elsewhere now, and the import hook that still serves them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# The old name, then today's, both below `meshwatch`. A row is for a whole module, for a
# `module:name`, or for a `module:Class.member`, whose new name is that of another member.
# Rows of the last two kinds name the module as it is called today, if it has moved as a whole.
MOVED = {
    "checks.access": "checks.base.access",
    "checks.session": "checks.base.session",
    "checks.steps": "checks.base.steps",
    "checks.holdings": "checks.base.holdings",
    "checks.attempt": "checks.harness.attempt",
    "checks.catalogue": "checks.harness.catalogue",
    "checks.cleanup": "checks.harness.cleanup",
    "checks.index": "checks.harness.index",
    "checks.nodes": "checks.harness.nodes",
    "checks.outcome": "checks.harness.outcome",
    "checks.survey": "checks.harness.survey",
    "checks.adapter_folder": "checks.support.adapter_folder",
    "checks.adapters": "checks.support.adapters",
    "checks.agents": "checks.support.agents",
    "checks.fences": "checks.support.fences",
    "checks.guests": "checks.support.guests",
    "checks.heartbeats": "checks.support.heartbeats",
    "checks.listings": "checks.support.listings",
    "checks.logins": "checks.support.logins",
    "checks.minting": "checks.support.minting",
    "protocol.sections": "spec.sections",
    "store.places:shipped": "package_data:shipped",
    "engine.standards": "engine.expected",
    "engine.expected:Standards": "engine.expected:ExpectedResults",
    "engine.upkeep": "engine.housekeeping",
    "engine.housekeeping:Upkeep": "engine.housekeeping:Housekeeping",
    "engine.sentinel": "engine.brokers",
    "engine.brokers:Sentinel": "engine.brokers:BrokerWatch",
    "engine.brokers:BrokerWatch.shaken_since": "engine.brokers:BrokerWatch.changed_since",
    "engine.verdict:Rollout": "engine.verdict:LiveVerdict",
    "engine.options:loops": "model.pace:loops",
    "engine.options:cadence": "model.pace:cadence",
    "engine.verdict:LiveVerdict.restart": "engine.verdict:LiveVerdict.start_over",
    "engine.verdict:LiveVerdict.look_away": "engine.verdict:LiveVerdict.forget_silences",
    "engine.verdict:LiveVerdict.spoil": "engine.verdict:LiveVerdict.reset_clean_sweeps",
    "engine.verdict:LiveVerdict.shaken": "engine.verdict:LiveVerdict.broker_restarted",
    "store.history:HistoryError": "store.history_reader:HistoryError",
    "store.history:FORMAT": "store.history_format:FORMAT",
    "store.baseline:who": "store.decisions:who",
    "snapshots.signatures:Verdict": "snapshots.signatures:SignatureState",
    "snapshots.folder:History": "snapshots.folder:RecordedHistory",
    "console.lines:Line": "console.lines:TranscriptLine",
    "console.lines:Outcome": "console.lines:CallOutcome",
    "console.call:Call": "console.call:PendingCall",
    "console.recorder:Recorder": "console.recorder:MessageRecorder",
    "engine.examination:Finding": "engine.examination:DoctorFinding",
    "cli.main:Commands": "cli.main:LazyCommands",
    "checks.peering.authorities:Authority": "checks.peering.authorities:NamingAuthority",
    "engine.gate:Gate": "engine.gate:RolloutGate",
    "lab.routing:Refusal": "lab.routing:DoorRefusal",
    "lab.registrar.records:Refusal": "lab.registrar.records:RegistrarRefusal",
    "lab.registrar.api:Registrar": "lab.registrar.api:LabRegistrar",
    "agent.sdk.python_driver:Session": "agent.sdk.python_driver:SdkSession",
    "checks.peering.resolvers:Verdict": "checks.peering.resolvers:ResolverAnswer",
    "checks.check:SUITES": "model.check_info:SUITES",
}
_PREFIX = "meshwatch."
_MODULES_WITH_ROWS = {old.partition(":")[0] for old in MOVED}


class MovedNames:
    """An entry of `sys.meta_path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or name.removeprefix(_PREFIX) not in _MODULES_WITH_ROWS:
            return None
        present = PathFinder.find_spec(name, path)
        spec = present or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        short = self.name.removeprefix(_PREFIX)
        if short in MOVED:
            sys.modules[self.name] = importlib.import_module(_PREFIX + MOVED[short])
            return
        if self.path:
            super().exec_module(module)

        def moved_name(name: str) -> Any:
            if (new := MOVED.get(f"{short}:{name}")) is None:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            home, _, name = new.partition(":")
            return getattr(importlib.import_module(_PREFIX + home), name)

        vars(module)["__getattr__"] = moved_name
        for old, new in MOVED.items():
            home, _, name = old.partition(":")
            if home == short and "." in name:
                owner, member = name.split(".")
                setattr(getattr(module, owner), member, _Renamed(new.rpartition(".")[2]))


class _Renamed:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(owner if instance is None else instance, self._name)

    def __set__(self, instance: object, value: object) -> None:
        setattr(instance, self._name, value)
