"""The types in which generated modules describe their handlers and clients."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterable
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from .encoding.tensors import Tensor
from .errors import RpcError
from .memory.move import Moved
from .wire.fields import Metadata

__all__ = [
    "AnyInputOnewayStub",
    "AnyInputStub",
    "IncomingItems",
    "Items",
    "Moved",
    "OnewayStub",
    "Reply",
    "Result",
    "Stream",
    "Stub",
    "TensorLike",
]

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)


class BatchedResult(Protocol[T_co]):
    """What a `@batched` handler returns. Its type argument is one item of a batch's results, RpcError included.

    mypy turns a union into `object` when it has to take RpcError out, so that is left until the result is awaited.
    """

    @property
    def _item(self) -> T_co: ...

    def __await__(self: BatchedResult[T | RpcError]) -> Generator[Any, None, T]: ...


# What a handler returns, whether it is a `def`, an `async def` or `@batched`.
Result: TypeAlias = T | Awaitable[T] | BatchedResult[T | RpcError]
# The items that a caller or a handler sends.
Items: TypeAlias = Iterable[T] | AsyncIterable[T]
# What a client's method returns.
Reply: TypeAlias = Coroutine[Any, Any, T]
Stream: TypeAlias = AsyncGenerator[T, None]


class IncomingItems(Protocol[T_co]):
    """A handler's streamed input. Annotate it as an AsyncIterator in an `async def`, and as an Iterator in a `def`."""

    def __iter__(self) -> Self: ...

    def __next__(self) -> T_co: ...

    def __aiter__(self) -> Self: ...

    def __anext__(self) -> Awaitable[T_co]: ...


class _TorchTensor(Protocol):
    """`detach` keeps numpy's arrays out, so that the checker still sees an array of the wrong type."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...

    def detach(self) -> Any: ...


# What a sender may pass for a tensor, besides a numpy array. `Tensor` wraps the tensors of other DLPack libraries.
TensorLike: TypeAlias = Tensor | _TorchTensor | Moved


class Stub(Protocol[T_contra, T_co]):
    """A client's method, by its input and by what it returns."""

    def __call__(
        self,
        input: T_contra,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        on_metadata: Callable[[Metadata], None] | None = None,
        wait_for_ready: bool = False,
    ) -> T_co: ...


class AnyInputStub(Protocol[T_co]):
    """A client's method whose input is a `value()`, which may be left out."""

    def __call__(
        self,
        input: object = ...,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        on_metadata: Callable[[Metadata], None] | None = None,
        wait_for_ready: bool = False,
    ) -> T_co: ...


class OnewayStub(Protocol[T_contra]):
    """A client's one-way method. It has no reply, and so no `on_metadata`."""

    def __call__(
        self,
        input: T_contra,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        wait_for_ready: bool = False,
    ) -> Reply[None]: ...


class AnyInputOnewayStub(Protocol):
    """A client's one-way method whose input is a `value()`."""

    def __call__(
        self,
        input: object = ...,
        *,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        wait_for_ready: bool = False,
    ) -> Reply[None]: ...
