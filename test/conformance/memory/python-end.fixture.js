// Stand-ins for an end that lives in Python. Each passes its calls on to test/python/puppet.py.
import { holdSpan } from '@rdma-rpc/core'
import { isSpan, method, RpcError, service, value } from 'rdma-rpc'
import { onTestFinished } from 'vitest'
import { expectQuietPython, startPython } from '../../python/python.fixture.js'
import { rdmaOptionsOfRun } from '../../support/device.js'
import { dial, freeAddress, localServer } from '../../support/index.js'

expectQuietPython()

const Control = service('puppet', { run: method(value(), value()) })
const Courier = service('Courier', {
  hello: method(value(), value()),
  deliver: method(value(), value()),
  collect: method(value(), value()),
})

const poolIds = new Map()
let running

/** One Python process for each test. */
function puppet() {
  if (running === undefined) {
    running = startPython({}, 'tcp://127.0.0.1:0').then(async ({ address }) => (await dial(address)).client(Control))
    onTestFinished(() => {
      running = undefined
      poolIds.clear()
    })
  }
  return running
}

function mapMembers(payload, convert) {
  if (Array.isArray(payload)) return payload.map(convert)
  if (payload instanceof Map) return new Map([...payload].map(([key, member]) => [key, convert(member)]))
  if (payload?.constructor !== Object) return payload
  return Object.fromEntries(Object.entries(payload).map(([key, member]) => [key, convert(member)]))
}

function toPython(argument) {
  if (argument instanceof PythonRegion) return argument.token
  if (!isSpan(argument)) return mapMembers(argument, toPython)
  const hold = holdSpan(argument, 'The span')
  const { slab, offset, byteLength } = hold.extent
  hold.end()
  if (!poolIds.has(slab)) poolIds.set(slab, poolIds.size)
  return {
    $span: [poolIds.get(slab), `/proc/${process.pid}/fd/${slab.fd}`, slab.byteLength],
    offset,
    length: byteLength,
  }
}

/** Calls a method of the Python object with that index, or of the puppet itself. */
async function run(index, name, args, options = {}, peer = undefined) {
  const command = toPython([index === undefined ? null : { $object: index }, name, args, options])
  const { result, code, message } = await (await puppet()).run(command)
  if (code !== undefined) throw new RpcError(code, message)
  const fromPython = (it) => (it?.$region === undefined ? mapMembers(it, fromPython) : new PythonRegion(peer, it))
  return fromPython(result)
}

class PythonRegion {
  constructor(peer, { $region, addr, ...details }, offset = 0) {
    Object.assign(this, details, { peer, addr: BigInt(addr) })
    this.token = { $region, offset, length: this.byteLength }
  }

  subspan(offset, byteLength = this.byteLength - offset) {
    const { access, rkey, token } = this
    const details = { $region: token.$region, addr: this.addr + BigInt(offset), access, rkey, byteLength }
    return new PythonRegion(this.peer, details, token.offset + offset)
  }

  async revoke() {
    await run(this.token.$region, 'revoke', [])
  }

  [Symbol.asyncDispose]() {
    return this.revoke()
  }
}

class PythonPeer {
  constructor(index) {
    this.run = (name, args = [], options = {}) => run(index, name, args, options, this)
  }

  region = (...args) => this.run('region', args)
  grant = (...args) => this.run('grant', args)
  read = (...args) => this.transfer('read', ...args)
  write = (...args) => this.transfer('write', ...args)
  fetchAdd = async (...args) => BigInt(await this.run('fetch_add', args))
  compareSwap = async (...args) => BigInt(await this.run('compare_swap', args))

  async transfer(way, regions, spans, { timeoutMs } = {}) {
    await this.run(way, [regions, spans], { timeout: typeof timeoutMs === 'number' ? timeoutMs / 1000 : timeoutMs })
  }
}

function pythonOptions({ rdma, expose = {} }) {
  const { windows } = { ...rdmaOptionsOfRun, ...rdma }
  return { rdma: { windows: windows ?? true }, expose: mapMembers(expose, ({ span, access }) => [span, access]) }
}

/** Each end's `peer`, and the function that passes a payload from it to the other end. */
export async function withPythonServer(serverOptions, connectOptions) {
  const [address, index, listening] = await run(undefined, 'listen', [freeAddress()], pythonOptions(serverOptions))
  const connection = await dial(address, { ...connectOptions, reconnect: false })
  const [courier, peer] = [connection.client(Courier), new PythonPeer(index)]
  await courier.hello()
  peer.close = () => run(listening, 'close', [0])
  return {
    server: { peer, pass: async (payload) => (await Promise.all([courier.collect(), peer.run('post', [payload])]))[0] },
    client: { peer: connection, pass: (payload) => courier.deliver(payload).then(() => peer.run('take')) },
  }
}

/** As `withPythonServer`. */
export async function withPythonClient(serverOptions, connectOptions) {
  const [inbox, outbox] = [[], []]
  const server = (await localServer(serverOptions)).add(Courier, {
    hello: (_, call) => void inbox.push(call.peer),
    deliver: (payload) => void inbox.push(payload),
    collect: () => outbox.shift(),
  })
  const peer = new PythonPeer(await run(undefined, 'connect', [server.address], pythonOptions(connectOptions)))
  peer.close = () => peer.run('close', [0])
  const call = (name, payload = null) => peer.run('call', [`Courier/${name}`, payload])
  // A declared method needs no reflection, so its call leaves before the next command runs.
  await peer.run('declare', ['Courier/deliver'])
  await call('hello')
  return {
    server: { peer: inbox.pop(), pass: (payload) => outbox.push(payload) && call('collect') },
    client: { peer, pass: (payload) => call('deliver', payload).then(() => inbox.pop()) },
  }
}
