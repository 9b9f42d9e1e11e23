"""What an aggregator is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result", covariant=True)


class Aggregator(ABC, Generic[Result]):
    """Folds a key's values into one result, partly before the exchange.

    `add` and `merge` return the accumulator, and may change the first one that they are given.
    """

    @abstractmethod
    def create(self) -> Any:
        """A new, empty accumulator."""

    @abstractmethod
    def add(self, accumulator: Any, value: Any, /) -> Any:
        """The accumulator with one more value in it."""

    @abstractmethod
    def merge(self, earlier: Any, later: Any, /) -> Any:
        """One accumulator for two runs of values, given in input order."""

    def finish(self, accumulator: Any, /) -> Result:
        """The result. By default it is the accumulator."""
        return accumulator  # type: ignore[no-any-return]

    def of(self, values: Iterable[Any]) -> Result:
        """The result for these values, computed here."""
        accumulator = self.create()
        for value in values:
            accumulator = self.add(accumulator, value)
        return self.finish(accumulator)

    def __repr__(self) -> str:
        return type(self).__name__
