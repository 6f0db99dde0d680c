export { type Code, RpcError } from '@rdma-rpc/core'
