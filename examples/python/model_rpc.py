"""Written by `rdma-rpc generate python`. Change the contract and run that again."""

# The names are those of the contract, whatever their style and length.
# ruff: noqa

from abc import abstractmethod
from typing import Protocol, TypedDict

import numpy as np
from numpy.typing import NDArray

import rdma_rpc as rpc
from rdma_rpc.stubs import Items, Reply, Result, Stream, Stub, TensorLike


class ModelPredictInput(TypedDict):
    context: NDArray[np.uint8]


class ModelPredictInputInit(TypedDict):
    context: NDArray[np.uint8] | TensorLike


class ModelPredictOutput(TypedDict):
    logits: NDArray[np.float32]


class ModelPredictOutputInit(TypedDict):
    logits: NDArray[np.float32] | TensorLike


class ModelPredictUnknownTokenErrorData(TypedDict):
    token: int


class ModelPredictUnknownTokenError(
    rpc.DeclaredError[ModelPredictUnknownTokenErrorData],
):
    reason = "unknownToken"


class ModelGenerateInput(TypedDict):
    context: NDArray[np.uint8]
    maxTokens: int


class ModelGenerateInputInit(TypedDict):
    context: NDArray[np.uint8] | TensorLike
    maxTokens: int


class ModelGenerateOutput(TypedDict):
    token: int


class ModelGenerateUnknownTokenErrorData(TypedDict):
    token: int


class ModelGenerateUnknownTokenError(
    rpc.DeclaredError[ModelGenerateUnknownTokenErrorData],
):
    reason = "unknownToken"


class ModelHandlers(Protocol):
    """What `server.add` takes. Each method may be a `def` or an `async def`."""

    @abstractmethod
    def predict(
        self,
        request: ModelPredictInput,
        call: rpc.Call,
        /,
    ) -> Result[ModelPredictOutput | ModelPredictOutputInit]: ...

    @abstractmethod
    def generate(
        self,
        request: ModelGenerateInput,
        call: rpc.Call,
        /,
    ) -> Result[Items[ModelGenerateOutput]]: ...


class ModelClient(Protocol):
    """What `connection.client` returns."""

    predict: Stub[ModelPredictInput | ModelPredictInputInit, Reply[ModelPredictOutput]]
    generate: Stub[
        ModelGenerateInput | ModelGenerateInputInit,
        Stream[ModelGenerateOutput],
    ]


Model: rpc.Service[ModelHandlers, ModelClient] = rpc.service(
    "Model",
    {
        "predict": rpc.method(
            rpc.struct({"context": rpc.tensor("uint8", dims=[8])}),
            rpc.struct({"logits": rpc.tensor("float32", dims=[256])}),
            errors={ModelPredictUnknownTokenError: rpc.struct({"token": "u8"})},
            idempotent=True,
        ),
        "generate": rpc.method(
            rpc.struct({"context": rpc.tensor("uint8", dims=[8]), "maxTokens": "u16"}),
            rpc.stream(rpc.struct({"token": "u8"})),
            errors={ModelGenerateUnknownTokenError: rpc.struct({"token": "u8"})},
        ),
    },
)
