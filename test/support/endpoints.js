import { connect, createServer } from 'rdma-rpc'
import { afterAll, beforeAll, onTestFinished } from 'vitest'
import { HostProcess } from './host-process.js'
import { endpointOptions, freeAddress } from './link.js'

let sharedHost
let nextId = 0

/**
 * Starts a server in another process, until the end of the test.
 *
 * `fixture` is the URL of a module whose default export is `(createServer, ...args) => probes`. It creates one server
 * and adds its services; `options` are passed on to it. Each probe becomes an async method of the result, beside
 * `address`, `stats`, `logs`, `memory`, `close` and `stop`. A probe named `stop` runs after the server has closed.
 *
 * Servers share one process. With `ownProcess` (true, or `{ execArgv, env }`) the result also has `process`, to kill.
 */
export async function startServer(fixture, settings) {
  const server = await launch(fixture, settings)
  onTestFinished(server.stop)
  return server
}

/** Connects until the end of the test. The connection's warnings and errors are in its `logs`. */
export async function dial(address, options) {
  const connection = await open(address, options)
  onTestFinished(() => connection.close({ graceMs: 0 }))
  return connection
}

/**
 * One server and one connection for all tests of a file or `describe`: `{ server, connection, client }`, filled in
 * before the first test. It takes the settings of `startServer`, the `service` of the client, and `connect` options.
 */
export function useServer(fixture, { service, connect: connectOptions, ...settings } = {}) {
  const shared = {}
  beforeAll(async () => {
    shared.server = await launch(fixture, settings)
    shared.connection = await open(shared.server.address, connectOptions)
    shared.client = service && shared.connection.client(service)
  })
  afterAll(async () => {
    await shared.connection?.close({ graceMs: 0 })
    await shared.server?.stop()
  })
  return shared
}

/** A listening server in this process, until the end of the test. It has `address` and `logs` too. */
export async function localServer(options, address = freeAddress()) {
  const logs = []
  const server = createServer(endpointOptions(options, logs))
  onTestFinished(() => server.close({ graceMs: 0 }))
  return Object.assign(server, { logs, address: await server.listen(address) })
}

/** Both ends in this process, for a test that must look at both. `both` holds options that they share. */
export async function localPair(service, handlers, options = {}) {
  const server = await localServer({ ...options.both, ...options.server })
  server.add(service, handlers)
  const connection = await dial(server.address, { ...options.both, ...options.connect })
  return { server, connection, client: connection.client(service) }
}

async function open(address, options) {
  const logs = []
  return Object.assign(await connect(address, endpointOptions(options, logs)), { logs })
}

async function launch(fixture, { ownProcess, ...settings } = {}) {
  if (!ownProcess && (sharedHost === undefined || sharedHost.ending)) sharedHost = new HostProcess()
  const host = ownProcess ? new HostProcess(ownProcess) : sharedHost
  const id = nextId++
  const { address, probes } = await host.request(id, 'start', [{ ...settings, fixture: String(fixture) }])
  const server = Object.fromEntries(probes.map((name) => [name, (...args) => host.request(id, name, args)]))
  // An unhandled rejection ends a server's process, and so fails the test here.
  let stopping
  const stop = () => (stopping ??= ownProcess ? stopProcess(host) : host.request(id, 'stop', []))
  return { ...server, address, stop, ...(ownProcess && { process: host }) }
}

async function stopProcess(host) {
  await host.kill()
  if (!host.ending.message.includes('ended with SIGKILL')) throw host.ending
}
