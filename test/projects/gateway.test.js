import { httpStatus } from 'rdma-rpc'
import { expect, test } from 'vitest'

test.each([
  [400, ['INVALID_ARGUMENT', 'FAILED_PRECONDITION', 'OUT_OF_RANGE']],
  [401, ['UNAUTHENTICATED']],
  [403, ['PERMISSION_DENIED']],
  [404, ['NOT_FOUND']],
  [409, ['ALREADY_EXISTS', 'ABORTED']],
  [429, ['RESOURCE_EXHAUSTED']],
  [499, ['CANCELLED']],
  [500, ['UNKNOWN', 'INTERNAL', 'DATA_LOSS']],
  [501, ['UNIMPLEMENTED']],
  [503, ['UNAVAILABLE']],
  [504, ['DEADLINE_EXCEEDED']],
])('HTTP answers %i for %j', (status, codes) => {
  expect(codes.map(httpStatus)).toEqual(codes.map(() => status))
})

test.each(['ENOENT', 'toString', 5, undefined])('%j is no code', (code) => {
  expect(() => httpStatus(code)).toThrow('takes the code of an RpcError')
})
