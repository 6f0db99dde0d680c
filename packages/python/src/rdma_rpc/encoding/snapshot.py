"""Copies of values that cannot be encoded yet, so that their owners are free to change them."""

from __future__ import annotations

import numpy as np

from ..errors import Data, RpcError
from .binary import Attachment
from .faults import PayloadError
from .tensors import OpenTensor, Tensor, open_tensor


def snapshot(value: Data) -> Data:
    """What no encoder takes stays as it is, for the encoder to refuse. So do moved blocks and regions."""
    try:
        return _copy(value, {})
    except (RecursionError, PayloadError):
        return value


def snapshot_error(error: BaseException) -> BaseException:
    """A declared error's data is a payload too."""
    if not isinstance(error, RpcError) or getattr(error, "data", None) is None:
        return error
    return copy_error(error).with_traceback(error.__traceback__)


def copy_error(error: RpcError) -> RpcError:
    copy = RpcError.__new__(type(error))
    RpcError.__init__(copy, error.code, error.message)
    vars(copy).update(vars(error), data=snapshot(error.data))
    copy.__cause__ = error.__cause__
    return copy


def _copy(value: Data, copies: dict[int, tuple[object, object]]) -> Data:
    """`copies` keeps the time in proportion to the size of a value that holds the same parts many times."""
    if value is None or isinstance(value, str | int | float | bytes):
        return value
    if id(value) not in copies:
        copies[id(value)] = value, _copy_anew(value, copies)
    return copies[id(value)][1]


def _copy_anew(value: Data, copies: dict[int, tuple[object, object]]) -> Data:
    if isinstance(value, dict):
        return {key: _copy(member, copies) for key, member in value.items()}
    if isinstance(value, list | tuple):
        members = [_copy(member, copies) for member in value]
        return members if isinstance(value, list) else tuple(members)
    if isinstance(value, np.ndarray | set | bytearray):
        return value.copy()
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, Tensor) or hasattr(value, "__dlpack__"):
        tensor = open_tensor(value)
        return value if isinstance(tensor.elements, Attachment) else OpenTensor(tensor.name, tensor.elements.copy())
    return value
