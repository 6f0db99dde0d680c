// The least that makes a message transport an RPC: a call id, a method number and a promise.
import { asBytes, digest, type Entry } from '../load/payloads.js'
import type { Session } from './contender.js'

const ECHO = 0
const UPLOAD = 1

export type Message = [id: number, method: number, body: unknown]
export type Deliver = (...message: Message) => void

export function createResponder(send: Deliver): Deliver {
  return (id, method, argument) => send(id, method, method === ECHO ? argument : digest(argument as Uint8Array))
}

export function createCaller(send: Deliver): Pick<Session, 'echo' | 'echoPage' | 'upload'> & { settle: Deliver } {
  const pending = new Map<number, (result: never) => void>()
  let nextId = 0
  const call = <Result>(method: number, argument: unknown) =>
    new Promise<Result>((resolve) => {
      pending.set(nextId, resolve)
      send(nextId++, method, argument)
    })
  return {
    echo: (entry) => call<Entry>(ECHO, entry),
    echoPage: (rows) => call<typeof rows>(ECHO, rows),
    upload: (values) => call<number>(UPLOAD, asBytes(values)),
    settle(id, _method, result) {
      pending.get(id)?.(result as never)
      pending.delete(id)
    },
  }
}
