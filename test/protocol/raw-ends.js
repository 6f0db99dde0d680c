// Real ends that face a raw peer, until the end of the test.
import { onTestFinished } from 'vitest'
import { dial } from '../support/index.js'
import { RawPeer, Type, welcome } from './raw-peer.js'

/** `how` is `dial`, or `connect` to shake hands too. */
export async function rawClient(server, how = 'connect') {
  const peer = await RawPeer[how](server.address)
  onTestFinished(() => peer.close())
  return peer
}

/** Runs `script` for each peer that dials the address that this returns. */
export async function rawServer(scheme, script) {
  const listener = await RawPeer.listen(scheme, (peer) => {
    onTestFinished(() => peer.close())
    void script(peer)
  })
  onTestFinished(() => listener.close())
  return listener.address
}

/** A real client, and the raw server that has answered its hello with `greeting`. */
export async function clientOfRaw(scheme, options, greeting = [welcome()]) {
  let peer
  const address = await rawServer(scheme, async (accepted) => {
    peer = accepted
    await peer.next(Type.hello)
    await peer.send(...greeting)
  })
  const connection = await dial(address, { reconnect: false, ...options })
  return { connection, peer }
}
