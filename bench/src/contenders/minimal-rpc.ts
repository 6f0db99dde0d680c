// The least that makes a message transport an RPC: a call id, a method number and a promise.
import { asBytes, digest, type Entry, entry } from '../load/payloads.js'
import type { Session } from './contender.js'

// python/asyncio_peer.py has the same numbers.
const ECHO = 0
const UPLOAD = 1
export const STREAM = 2
/** One message of a stream, which the reply to `STREAM` ends. */
export const ITEM = 3

export type Message = [id: number, method: number, body: unknown]
export type Deliver = (...message: Message) => void
type Caller = Required<Pick<Session, 'echo' | 'echoPage' | 'upload' | 'stream'>> & { settle: Deliver }

export function createResponder(send: Deliver): Deliver {
  return (id, method, argument) => {
    if (method === STREAM) for (let index = 0; index < (argument as number); index++) send(id, ITEM, entry(index))
    send(id, method, method === UPLOAD ? digest(argument as Uint8Array) : argument)
  }
}

export function createCaller(send: Deliver): Caller {
  const pending = new Map<number, (result: never) => void>()
  let nextId = 0
  let onItem = (_: Entry) => {}
  const call = <Result>(method: number, argument: unknown) =>
    new Promise<Result>((resolve) => {
      pending.set(nextId, resolve)
      send(nextId++, method, argument)
    })
  return {
    echo: (sent) => call<Entry>(ECHO, sent),
    echoPage: (rows) => call<typeof rows>(ECHO, rows),
    upload: (values) => call<number>(UPLOAD, asBytes(values)),
    stream(count, onEntry) {
      onItem = onEntry
      return call(STREAM, count)
    },
    settle(id, method, result) {
      if (method === ITEM) return onItem(result as Entry)
      pending.get(id)?.(result as never)
      pending.delete(id)
    },
  }
}
