"""Builds the functions that write and read one schema, so that no value pays for a walk of its types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from ..errors import Data


class Source:
    """The source of one function.

    A peer may choose the schema, so no name or other text of a schema ever enters the source: `constant` binds it to a
    generated name.
    """

    def __init__(self, parameters: str, helpers: dict[str, object]) -> None:
        self._lines = [f"def generated({parameters}):"]
        self._scope = dict(helpers)
        self._numbers = count()
        self._indent = 1

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: object) -> str:
        name = self.variable()
        self._scope[name] = value
        return name

    def add(self, *lines: str) -> None:
        self._lines += (" " * self._indent + line for line in lines)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(f"{opening}:")
        self._indent += 1
        yield
        self._indent -= 1

    def compile(self) -> Callable[..., Data]:
        exec(compile("\n".join(self._lines), "<rdma_rpc schema>", "exec"), self._scope)
        function: Callable[..., Data] = self._scope["generated"]  # type: ignore[assignment]
        return function
