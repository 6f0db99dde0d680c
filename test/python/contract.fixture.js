// The service that both languages serve and call. subject.py is its other half.
import { bytes, dict, list, method, oneOf, oneway, optional, service, stream, struct, value } from 'rdma-rpc'

const Point = struct({ id: 'u16', key: 'string', big: 'u64', raw: 'bytes', at: 'f32[]' })
const Order = struct({
  placedAt: 'date',
  state: oneOf('open', 'paid'),
  customer: struct({ name: 'string', email: optional('string') }),
  lines: list(struct({ sku: 'u32', price: 'f64' })),
  notes: dict('string'),
  payment: oneOf({ card: struct({ last4: 'string' }), cash: struct({}) }),
  pixels: 'u8clamped[]',
  weights: 'i16[]',
  extra: value(),
})
/** Python declares another: without `tag`, with an optional `note`, and with `count` as a u8. */
const Counter = struct({ count: 'u16', tag: optional('string') })

export const subject = service('subject', {
  echo: method(value(), value()),
  reverse: method(bytes(), bytes()),
  point: method(Point, Point),
  orders: method(list(Order), list(Order)),
  /** Adds one, and fails with `full` at 255. */
  count: method(Counter, Counter, { errors: { full: Counter } }),
  /** Adds one to the first byte of a block, and moves it back. */
  bounce: method(struct({ block: 'span' }), value()),
  /** Moves `count` blocks of `size` bytes, each filled with its index. */
  blocks: method(value(), stream(value())),
  /** Keeps a block beyond its call and its connection, or with null lets go of those that it has. */
  keep: method(value(), value()),
  /** The language's own name for the type of each member. */
  types: method(value(), value()),
  /** Its metadata, deadline and auth. It copies the metadata into the reply's. */
  context: method(value(), value()),
  fail: method(value(), value(), { errors: { overdrawn: value(), corrupt: bytes() } }),
  /** Answers after that many milliseconds. */
  sleep: method(value(), value()),
  /** `count` items of `size` bytes, each filled with its index. */
  produce: method(value(), stream(bytes())),
  sum: method(stream(value()), value()),
  double: method(stream(value()), stream(value())),
  /** Never reads its input. */
  stall: method(stream(bytes()), value()),
  note: oneway(value()),
  /** `{ notes, produced, sleeping, cancelled }` of the calls whose `tag` is the input. */
  record: method(value(), value()),
})

/** What only Python serves. */
export const control = service('control', {
  /** Runs a function of checks.py as a client of `address`. */
  check: method(value(), value()),
  /** A plain function, which holds its thread for that many milliseconds. */
  block: method(value(), value()),
  /** A plain generator, with a streamed input. */
  squares: method(stream(value()), stream(value())),
  unsendable: method(value(), value()),
  /** The bytes of its pool that are in use, and the first byte of each block that it keeps. */
  memory: method(value(), value()),
  close: method(value(), value()),
  /** Fills the exposed table with a mark, and then holds the GIL for good. */
  holdGil: method(value(), value()),
  /** Grants that many bytes of a pool. */
  lend: method(value(), value()),
  /** Revokes the last grant, and resolves to the bytes of that pool that are then in use. */
  revoke: method(value(), value()),
  countRegistrations: method(value(), value()),
})
