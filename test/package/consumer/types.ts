import {
  bytes,
  channel,
  connect,
  createPool,
  createServer,
  method,
  oneway,
  service,
  stream,
  struct,
  Tensor,
  tensor,
  topic,
  value,
} from 'rdma-rpc'
import { telemetry } from 'rdma-rpc/otel'
import { devices } from 'rdma-rpc/verbs'

// A library exports such things, so their inferred types must have names that its declarations can use.
export const Sums = service('Sums', { add: method(struct({ a: 'f64', b: 'f64' }), value<number>()) })
export const Model = service('Model', { run: method(struct({ image: tensor({ type: 'float16' }) }), tensor()) })
export const ones = new Tensor('float32', [1, 1])
export const dial = async () => (await connect('tcp://127.0.0.1:1')).client(Sums)
export const allocate = async () => (await createPool({ bytes: 4096 })).alloc(16)
export const openDevice = () => devices()[0]?.open()
export const serve = () => createServer()
export const Feed = service('Feed', {
  watch: method(value(), stream(bytes()), { errors: { gone: value<string>() } }),
  note: oneway(bytes()),
  chat: channel(bytes(), bytes()),
})
export const subscribe = () => topic<number>().subscribe({ onLag: 'wait' })
export const watch = async () => (await connect(['tcp://127.0.0.1:1'])).client(Feed).watch()
export const middleware = [telemetry()]

// Each expected error shows that a type arrived as itself, and not as `any`.
export async function use(): Promise<[number, Float32Array, string[]]> {
  createServer({ use: [telemetry()] }).add(Sums, { add: ({ a, b }) => a + b })
  // @ts-expect-error: the result is a number.
  createServer().add(Sums, { add: () => 'three' })
  const sums = await dial()
  // @ts-expect-error: b is missing.
  await sums.add({ a: 1 })
  const pool = await createPool({ bytes: 4096 })
  // @ts-expect-error: a size is a number.
  await pool.alloc('16')
  // @ts-expect-error: a device has no such member.
  devices().map((device) => device.colour)
  return [await sums.add({ a: 1, b: 2 }), (await pool.alloc(16)).view(Float32Array), devices().map(({ name }) => name)]
}
