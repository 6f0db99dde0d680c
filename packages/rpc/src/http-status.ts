import { type Code, codes, invalid } from '@rdma-rpc/core'

const statuses: Record<Code, number> = {
  CANCELLED: 499,
  UNKNOWN: 500,
  INVALID_ARGUMENT: 400,
  DEADLINE_EXCEEDED: 504,
  NOT_FOUND: 404,
  ALREADY_EXISTS: 409,
  PERMISSION_DENIED: 403,
  RESOURCE_EXHAUSTED: 429,
  FAILED_PRECONDITION: 400,
  ABORTED: 409,
  OUT_OF_RANGE: 400,
  UNIMPLEMENTED: 501,
  INTERNAL: 500,
  UNAVAILABLE: 503,
  DATA_LOSS: 500,
  UNAUTHENTICATED: 401,
}

/** The HTTP status with which a gateway answers for an error's code, as gRPC's gateways do. */
export function httpStatus(code: Code): number {
  if (codes.includes(code)) return statuses[code]
  const given = typeof code === 'string' ? JSON.stringify(code) : `a value of type ${typeof code}`
  throw invalid(`httpStatus() takes the code of an RpcError, such as "NOT_FOUND", not ${given}.`)
}
