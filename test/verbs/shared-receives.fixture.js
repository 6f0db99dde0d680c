import { closedAfterTest } from './checks.fixture.js'
import { allocate, closeEnd, equip, listen, nextEvent, quietPool, resolve } from './connections.fixture.js'

/** A server whose queue pairs share four receives, and clients that each have a message to send. */
export async function sharingReceives(clientCount) {
  const pool = closedAfterTest(await quietPool())
  const listener = listen()
  closedAfterTest(listener.channel)
  const context = closedAfterTest(listener.id.verbs)
  const domain = context.createProtectionDomain()
  const completions = context.createCompletionQueue(16)
  const queue = domain.createSharedReceiveQueue(4)
  const options = {
    protectionDomain: domain,
    sendCompletions: completions,
    receiveCompletions: completions,
    sendDepth: 2,
  }
  const pairs = []
  while (pairs.length < clientCount) {
    const client = equip(await resolve(listener.address))
    closedAfterTest({ close: () => closeEnd(client) })
    client.id.connect()
    const { id } = await nextEvent(listener.channel, 'CONNECT_REQUEST')
    id.createQueuePair({ ...options, sharedReceiveQueue: queue })
    id.accept()
    await nextEvent(client.channel, 'ESTABLISHED')
    await nextEvent(listener.channel, 'ESTABLISHED')
    const { region, bytes } = await allocate(pool, client, 8, {})
    bytes.fill(pairs.length + 1)
    const send = () => {
      client.queuePair.postSend({ id: 0, region })
      return client.completions.next()
    }
    pairs.push({ id, client, send })
  }
  const sink = await allocate(pool, { domain }, 32, { localWrite: true })
  const post = (...ids) => {
    for (const id of ids) queue.postReceive({ id, region: sink.region, offset: 8 * id, length: 8 })
  }
  return { pool, listener, context, domain, completions, queue, options, pairs, sink, post }
}
