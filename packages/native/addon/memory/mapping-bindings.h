#pragma once

#include <napi.h>

#include "core/memory/mapping.h"

namespace rdma_rpc {

// From the `mapping` of a MemfdSlab that is still open.
std::shared_ptr<Mapping> MappingOf(Napi::Value handle);

}  // namespace rdma_rpc
