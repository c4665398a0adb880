"""A table that forgets the entries that were written longest ago, since a lab may run for days."""

from collections import OrderedDict
from typing import TypeVar

V = TypeVar("V")

CAPACITY = 1000


class Recent(OrderedDict[str, V]):
    def __setitem__(self, key: str, value: V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > CAPACITY:
            self.popitem(last=False)
