import { clearTimeout, FrameType, performance, RpcError, setTimeout } from '@rdma-rpc/core'
import type { Peer } from '../api/peer.js'
import { serves } from '../connection/health.js'
import { type PeerSession, SessionPeer } from '../connection/peer.js'
import { reflection, type ServiceDescription } from '../endpoints/reflection.js'
import { type Command, exitCodes } from './command.js'
import { connectionFlags, timeoutMsOf, withConnection } from './connection.js'
import { fetchServices } from './services.js'

const defaultCount = 100

export const ping: Command = {
  name: 'ping',
  operands: { usage: 'ADDRESS', min: 1, max: 1 },
  summary: "Show a server's transport, health and round trips",
  details: [
    'It exits with 1 if the server is not serving. It runs none of your handlers, and needs no reflection.',
    'Where reflection answers, a --service that the server does not have fails with NOT_FOUND.',
  ].join('\n'),
  flags: {
    count: { value: 'N', help: `Round trips to time (default ${defaultCount})` },
    service: { value: 'NAME', help: "Ask for this service's health, not just the server's" },
    ...connectionFlags,
  },

  async run(given, output) {
    const count = given.count('count', 1_000_000) ?? defaultCount
    const service = given.last('service')
    return withConnection(given, output, async (connection) => {
      const [peer] = connection.peers()
      if (peer === undefined) throw new RpcError('UNAVAILABLE', `The server at ${connection.address} is closing.`)
      const session = SessionPeer.sessionOf(peer)
      // A server may declare a service out of service before it adds it.
      if (service !== undefined && !session.health.notServing.includes(service)) {
        await refuseUnknownService(peer, service, timeoutMsOf(given))
      }
      const times = (await timeRoundTrips(session, count, timeoutMsOf(given))).sort()
      const at = (share: number): number => Number((times[Math.round(share * (count - 1))] as number).toFixed(1))
      const roundTripUs = { min: at(0), median: at(0.5), max: at(1) }
      const { address, transport } = peer
      const { health } = session
      const { notServing } = health
      const serving = service === undefined ? health.serving : serves(health, service)
      const exceptions = notServing.length > 0 ? ` (out of service: ${notServing.join(', ')})` : ''
      await output.report({ address, transport, serving, notServing, count, roundTripUs }, [
        `transport   ${transport} (${address})`,
        `health      ${serving ? 'serving' : 'not serving'}${exceptions}`,
        `round trip  min ${roundTripUs.min} µs, median ${roundTripUs.median} µs, max ${roundTripUs.max} µs, of ${count}`,
      ])
      return serving ? exitCodes.ok : exitCodes.unhealthy
    })
  },
}

/** Health names only the services that are out of service, so by itself it calls any misspelt one serving. */
async function refuseUnknownService(peer: Peer, service: string, timeoutMs: number): Promise<void> {
  let services: ServiceDescription[]
  try {
    services = await fetchServices(peer, { timeoutMs })
  } catch (error) {
    // Middleware may refuse with any code, but silence is no refusal. A lost connection fails the pings that follow.
    if (error instanceof RpcError && error.code !== 'DEADLINE_EXCEEDED') return
    throw error
  }
  const names = services.map(({ name }) => name)
  if (names.includes(service) || service === reflection.name) return
  throw new RpcError('NOT_FOUND', `The server has no service ${service}. It has ${names.join(', ') || 'none'}.`)
}

/** In microseconds, one ping after another. Their ids count from 1, as the keepalive uses 0. */
function timeRoundTrips(session: PeerSession, count: number, timeoutMs: number): Promise<Float64Array> {
  const times = new Float64Array(count)
  let timer: NodeJS.Timeout
  return new Promise<Float64Array>((resolve, reject) => {
    let sent = 0
    let sentAt = 0
    const send = (): void => {
      timer.refresh()
      sentAt = performance.now()
      session.outbox.post(FrameType.ping, ++sent)
    }
    const late = new RpcError('DEADLINE_EXCEEDED', `${session.address} did not answer a ping within ${timeoutMs} ms.`)
    timer = setTimeout(() => reject(late), timeoutMs)
    session.closed.then(() => reject(session.closedBy))
    session.onPong = (id) => {
      if (id !== sent) return
      times[sent - 1] = (performance.now() - sentAt) * 1000
      if (sent < count) send()
      else resolve(times)
    }
    send()
  }).finally(() => clearTimeout(timer))
}
