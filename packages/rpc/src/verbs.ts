export * from '@rdma-rpc/native/verbs'
