import { type ByteView, RpcError } from '@rdma-rpc/core'
import { malformed } from '../faults.js'
import { maxObjects, maxValues } from './format.js'

export const cutShort = () => malformed('it ends within a value')
export const tooDeep = () =>
  new RpcError('RESOURCE_EXHAUSTED', 'It nests too deeply. Flatten it, or raise maxDepth on both ends.')
export const badKey = () => malformed('a key is no string, or is __proto__')
export const badToken = (token: number) => malformed(`MessagePack type 0x${token.toString(16)} is not allowed`)

const protoKey = Buffer.from('__proto__')

/**
 * Steps over one MessagePack value and returns where it ends. What passes is safe to hand to msgpackr: it is complete,
 * of bounded depth and count, and has no extension, and so no record and nothing that `addExtension` registered.
 * The memory must be private, or the bytes could change after the check.
 */
export function checkBody(memory: ByteView, start: number, end: number, maxDepth: number): number {
  return new BodyCheck(memory, end).value(start, maxDepth)
}

class BodyCheck {
  private values = 1
  private objects = 0

  constructor(
    private readonly memory: ByteView,
    private readonly end: number,
  ) {}

  value(start: number, depthLeft: number): number {
    const at = this.pass(start, 1)
    const token = this.memory.view.getUint8(start)
    if (token < 0x80 || token >= 0xe0) return at
    if (token < 0x90) return this.object(at, token & 0x0f, depthLeft)
    if (token < 0xa0) return this.array(at, token & 0x0f, depthLeft)
    if (token < 0xc0) return this.pass(at, token & 0x1f)
    // biome-ignore format: a table reads best with one row a line
    switch (token) {
      case 0xc0: case 0xc2: case 0xc3: return at
      case 0xcc: case 0xd0: return this.pass(at, 1)
      case 0xcd: case 0xd1: return this.pass(at, 2)
      case 0xca: case 0xce: case 0xd2: return this.pass(at, 4)
      case 0xcb: case 0xcf: case 0xd3: return this.pass(at, 8)
      case 0xd9: return this.pass(at + 1, this.length(at, 1))
      case 0xda: return this.pass(at + 2, this.length(at, 2))
      case 0xdb: return this.pass(at + 4, this.length(at, 4))
      case 0xdc: return this.array(at + 2, this.length(at, 2), depthLeft)
      case 0xdd: return this.array(at + 4, this.length(at, 4), depthLeft)
      case 0xde: return this.object(at + 2, this.length(at, 2), depthLeft)
      case 0xdf: return this.object(at + 4, this.length(at, 4), depthLeft)
      default: throw badToken(token)
    }
  }

  private pass(at: number, count: number): number {
    if (count > this.end - at) throw cutShort()
    return at + count
  }

  private length(at: number, size: number): number {
    this.pass(at, size)
    const { view } = this.memory
    return size === 1 ? view.getUint8(at) : size === 2 ? view.getUint16(at) : view.getUint32(at)
  }

  private enter(at: number, values: number, depthLeft: number): void {
    if (depthLeft <= 0) throw tooDeep()
    this.pass(at, values)
    this.values += values
    if (this.values > maxValues || ++this.objects > maxObjects) throw malformed('it holds too many values')
  }

  private array(start: number, length: number, depthLeft: number): number {
    this.enter(start, length, depthLeft)
    let at = start
    for (let index = 0; index < length; index++) at = this.value(at, depthLeft - 1)
    return at
  }

  private object(start: number, count: number, depthLeft: number): number {
    this.enter(start, 2 * count, depthLeft)
    let at = start
    for (let index = 0; index < count; index++) at = this.value(this.key(at), depthLeft - 1)
    return at
  }

  private key(at: number): number {
    const token = this.length(at, 1)
    const short = (token & 0xe0) === 0xa0
    if (!short && (token < 0xd9 || token > 0xdb)) throw badKey()
    const size = short ? 0 : 1 << (token - 0xd9)
    const length = short ? token & 0x1f : this.length(at + 1, size)
    const start = at + 1 + size
    const end = this.pass(start, length)
    const { bytes } = this.memory
    if (length === protoKey.length && bytes[start] === protoKey[0] && protoKey.compare(bytes, start, end) === 0) {
      throw badKey()
    }
    return end
  }
}
