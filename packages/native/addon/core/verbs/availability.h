#pragma once

// Only the headers of rdma-core are needed to build. Without them the addon exports no verbs.
#if __has_include(<infiniband/verbs.h>) && __has_include(<rdma/rdma_cma.h>) && !defined(RDMA_RPC_WITHOUT_VERBS)
#define RDMA_RPC_HAS_VERBS 1
#else
#define RDMA_RPC_HAS_VERBS 0
#endif
