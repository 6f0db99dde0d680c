import { bytes, method, RpcError, service, struct, value } from 'rdma-rpc'
import * as valibot from 'valibot'
import { deferred, pattern } from '../../support/observe.js'

export const everyField = struct({
  flag: 'bool',
  u8: 'u8',
  u16: 'u16',
  u32: 'u32',
  i8: 'i8',
  i16: 'i16',
  i32: 'i32',
  u64: 'u64',
  i64: 'i64',
  f32: 'f32',
  f64: 'f64',
  text: 'string',
  blob: 'bytes',
  u32s: 'u32[]',
  i32s: 'i32[]',
  f32s: 'f32[]',
  f64s: 'f64[]',
})

export const everyFieldSample = {
  flag: true,
  u8: 255,
  u16: 65_535,
  u32: 2 ** 32 - 1,
  i8: -128,
  i16: -32_768,
  i32: -(2 ** 31),
  u64: 2n ** 64n - 1n,
  i64: -(2n ** 63n),
  f32: 0.5,
  f64: Math.PI,
  text: 'grüße 🌍',
  blob: Uint8Array.of(1, 2, 3),
  u32s: Uint32Array.of(4, 5),
  i32s: Int32Array.of(-6),
  f32s: new Float32Array(0),
  f64s: Float64Array.of(Number.MIN_VALUE, -0),
}

export const oddNames = ['a b', '"]; throw 1; //', '`\u2028\\', 'constructor', '0']
const oddlyNamed = struct(Object.fromEntries(oddNames.map((name) => [name, 'u8'])))

export const json = {
  id: 'json',
  encode: (message) => Buffer.from(JSON.stringify(message)),
  decode: (encoded) => JSON.parse(new TextDecoder().decode(encoded)),
}

export const echo = service('echo', {
  value: method(value(), value()),
  later: method(value(), value()),
  bytes: method(bytes(), bytes()),
  struct: method(everyField, everyField),
  oddlyNamed: method(oddlyNamed, oddlyNamed),
  json: method(json, json),
  checked: method(valibot.object({ count: valibot.number() }), valibot.number()),
  length: method(bytes(), value()),
  generate: method(value(), bytes()),
  keep: method(value(), value()),
  hold: method(value(), value()),
  release: method(value(), value()),
  block: method(value(), value()),
  fail: method(value(), value()),
  unsendable: method(value(), value()),
  describe: method(value(), value()),
})

export default function setUp(createServer) {
  const gates = new Map()
  const gate = (name) => gates.get(name) ?? gates.set(name, deferred()).get(name)
  const kept = []
  const same = (input) => input
  createServer().add(echo, {
    value: same,
    later: (input) => new Promise((resolve) => setImmediate(resolve, input)),
    bytes: same,
    struct: same,
    oddlyNamed: same,
    json: same,
    checked: ({ count }) => count,
    length: (input) => input.length,
    generate: (length) => pattern(length),
    keep: (input) => void kept.push(input),
    hold: (name) => gate(name).promise,
    release: (name) => gate(name).resolve(name),
    block: (ms) => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms),
    fail({ code, thrown, isAsync }) {
      const error = code === undefined ? thrown : new RpcError(code, `It is ${code}.`, { cause: 'a secret' })
      const failure = error === 'an Error' ? new Error('a secret') : error
      if (isAsync) return Promise.reject(failure)
      throw failure
    },
    unsendable: () => ({ result: [() => {}] }),
    describe: (_, { method, side, peer, metadata, remainingMs, signal }) => {
      return { method, side, transport: peer.transport, metadata, remainingMs, aborted: signal.aborted }
    },
  })
  return { kept: () => kept }
}
