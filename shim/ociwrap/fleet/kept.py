"""What is costly to ask is kept until it may have changed."""

import time
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Kept(Generic[_Value]):
    """The last answer to a question. It holds for some time, while its key stays the same."""

    def __init__(self, value: _Value) -> None:
        self.value = value
        self._key: object = None
        self._until = 0.0

    def is_stale(self, key: object = None) -> bool:
        return key != self._key or time.monotonic() > self._until

    def keep(self, value: _Value, seconds: float, key: object = None) -> None:
        self.value, self._key, self._until = value, key, time.monotonic() + seconds

    def expire(self) -> None:
        self._until = 0
