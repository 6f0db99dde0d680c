// This contract, its server and its checks run on both releases, so they use nothing that the last one lacks.
import { bytes, channel, method, oneway, service, stream, struct, value } from 'rdma-rpc'

const row = struct({
  flag: 'bool',
  small: 'i8',
  count: 'u32',
  wide: 'i64',
  ratio: 'f64',
  name: 'string',
  blob: 'bytes',
  samples: 'f32[]',
})

const json = {
  id: 'json',
  encode: (input) => Buffer.from(JSON.stringify(input)),
  decode: (encoded) => JSON.parse(Buffer.from(encoded).toString()),
}

/** A Standard Schema by hand, since a schema library takes seconds to load in a guest. */
const integer = {
  '~standard': {
    version: 1,
    vendor: 'test',
    validate: (input) => (Number.isInteger(input) ? { value: input } : { issues: [{ message: 'Not an integer' }] }),
  },
}

export const mixed = service('mixed', {
  value: method(value(), value(), { idempotent: true }),
  struct: method(row, row),
  bytes: method(bytes(), bytes()),
  custom: method(json, json),
  validated: method(integer, value()),
  inspect: method(value(), value()),
  fail: method(value(), value(), { errors: { missing: struct({ key: 'string' }), busy: value() } }),
  hang: method(value(), value()),
  hangStreaming: method(value(), stream(value())),
  /** Resolves to what the server has noted under a key, once it has. */
  noted: method(value(), value()),
  note: oneway(value()),
  count: method(value(), stream(value())),
  sum: method(stream(value()), value()),
  relay: method(stream(bytes()), stream(bytes())),
  chat: channel(value(), value()),
  callBack: method(value(), value()),
  lend: method(value(), value()),
  takeBack: method(value(), value()),
  copy: method(value(), value()),
  /** Starts another server in the same process, and resolves to its address. */
  startServer: method(value(), value()),
  closeServer: oneway(value()),
})

export const callback = service('callback', { double: method(value(), value()) })

export const TOKEN = 'open sesame'
export const BLOCK_BYTES = 64 * 1024
export const LONG_MS = 1_000_000
