"""A bounded store of task records, and what each piece of the task manager is built on."""

from meshwatch.lab.part import Service
from meshwatch.protocol.jsontext import Json
from meshwatch.protocol.tasks import NEXT_STATES

MAX_RECORDS = 1000


class TaskStore(dict[str, Json]):
    def add(self, record: Json) -> Json:
        """When full, it drops the oldest finished task: someone may still read an open one."""
        if len(self) >= MAX_RECORDS:
            finished = (id for id, it in self.items() if is_finished(it))
            del self[next(finished, next(iter(self)))]
        self[record["id"]] = record
        return record


class Piece:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.broken = service.broken


def is_finished(record: Json) -> bool:
    return record["state"] not in NEXT_STATES


def is_party(record: Json, agent: str) -> bool:
    return agent in (record["requester"], record["responder"])


def picked(record: Json, *names: str) -> Json:
    return {name: record[name] for name in names if name in record}
