from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Sequence


class FreeRanges:
    """The unused parts of a pool, allocated first-fit."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        # Starts and ends, in order.
        self._ranges = list(ranges)
        self.total = sum(end - start for start, end in self._ranges)

    def copy(self) -> FreeRanges:
        return FreeRanges(self._ranges)

    def fits(self, lengths: Sequence[int]) -> bool:
        return sum(lengths) <= self.total and self.copy().take(lengths) is not None

    def take(self, lengths: Sequence[int]) -> list[int] | None:
        """Returns the starts. It takes all or none, so two messages cannot each hold half of what the other needs."""
        starts: list[int] = []
        for length in lengths:
            if (start := self._take_one(length)) is None:
                for taken, its_length in zip(starts, lengths, strict=False):
                    self.give(taken, taken + its_length)
                return None
            starts.append(start)
        return starts

    def give(self, start: int, end: int) -> None:
        ranges = self._ranges
        self.total += end - start
        first = last = bisect(ranges, (start, end))
        if first > 0 and ranges[first - 1][1] == start:
            first -= 1
            start = ranges[first][0]
        if last < len(ranges) and ranges[last][0] == end:
            end = ranges[last][1]
            last += 1
        ranges[first:last] = [(start, end)]

    def _take_one(self, length: int) -> int | None:
        for index, (start, end) in enumerate(self._ranges):
            if end - start >= length:
                self._ranges[index : index + 1] = [(start + length, end)] if start + length < end else []
                self.total -= length
                return start
        return None
