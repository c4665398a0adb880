"""A record of facts that a test writes, as several processes would."""

from dataclasses import replace

from meshwatch.model.facts import Expectations, StoredFact, WatchBegan
from meshwatch.model.status import Cause, Failure, Status, UnderTest
from meshwatch.model.timeline import Marker, Run
from meshwatch.verdict.fold import Fold, Scope
from meshwatch.verdict.judgement import verdict_of
from meshwatch.verdict.on_record import verdict_on_record

CHECKS = {"c02": UnderTest.SERVICE, "c16": UnderTest.BROKER}
LOOP = WatchBegan(tuple(CHECKS), {"c02": 1500, "c16": 20}, ("c16",), loops=True, setup="usual")
ALL_PASS = Expectations("b.json", dict.fromkeys(CHECKS, Status.PASS))
NOON = 1_800_000_000.0


def red(*failures, status=Status.FAIL, **fields):
    """A run's fields, from failures given as (rule, cause)."""
    failures = tuple(Failure(*it) for it in failures)
    return {"status": status, "cause": failures[0].cause, "failures": failures} | fields


WRONG = red(("a", Cause.VIOLATION))
SILENT = red((None, Cause.SILENCE))
FORBIDDEN = red(("gate", Cause.FORBIDDEN))
UNREACHED = red((None, Cause.UNREACHABLE), status=Status.ERROR)


class Record:
    def __init__(self, expectations=ALL_PASS, terms=LOOP):
        self.entries, self.now = [], 1000.0
        self.terms, self.baselines, self.scopes = {}, {}, {}
        self.begin("view", expectations, terms)

    def add(self, fact, by="view"):
        self.entries.append(StoredFact(fact, len(self.entries) + 1, by, self.now, NOON + self.now))

    def begin(self, by, expectations=ALL_PASS, terms=LOOP):
        self.terms[by] = terms
        self.add(terms, by)
        self.baseline(expectations, by)

    def baseline(self, expectations, by="view"):
        self.baselines[by] = expectations
        self.add(expectations, by)

    def mark(self, text="deploy", at=None, **fields):
        self.add(Marker(at or NOON + self.now, text, **fields), by="")

    def run(self, check, by="view", **fields):
        run = Run(check, NOON + self.now, Status.PASS, 10, f"detail of {check}")
        usual = {"under_test": CHECKS.get(check), "speaks_for_target": True}
        run = replace(run, **usual | {"after": len(self.entries)} | fields)
        self.add(self.baselines[by].judge(run), by)

    def sweep(self, times=1, by="view", without=(), **outcomes):
        """Five seconds each."""
        for _ in range(times):
            self.now += 5
            for check in self.terms[by].checks:
                if check not in without:
                    self.run(check, by, **outcomes.get(check, {}))
        return self.verdict(by)

    def verdict(self, of="view", entries=None, alone=False):
        fold = Fold(
            of,
            self.terms[of],
            Expectations(),
            Scope.OWN if alone else self.scopes.get(of, Scope.RECORD),
        )
        for entry in self.entries if entries is None else entries:
            fold.apply(entry)
        return verdict_of(fold, self.now)

    def status(self, entries=None):
        entries = self.entries if entries is None else entries
        return verdict_on_record(entries, Expectations(), self.now, NOON + self.now)
