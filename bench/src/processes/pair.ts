import type { Subject } from '../contenders/catalogue.js'
import type { Timing } from '../load/loops.js'
import type { ClientEnd, Loop } from './client-end.js'
import { type Commanded, command, type Port } from './port.js'
import type { ServerEnd } from './server-end.js'

/** CPU time and sends are those of both ends together. */
export interface Measurement extends Timing {
  cpuUs: number
  sends: number
}

/** A contender's server process, and a client process connected to it. */
export class Pair {
  readonly server: Commanded<ServerEnd>
  readonly client: Commanded<ClientEnd>
  /** The kinds of work, and the trials, that these processes have already been warmed up on. */
  readonly warmed = new Set<string>()
  readonly #ports: Port[]

  constructor(
    readonly subject: Subject,
    ports: { server: Port; client: Port },
    timeoutMs: number,
  ) {
    this.server = command<ServerEnd>(ports.server, `the ${subject.id} server`, timeoutMs)
    this.client = command<ClientEnd>(ports.client, `the ${subject.id} client`, timeoutMs)
    this.#ports = [ports.client, ports.server]
  }

  async setConnections(count: number): Promise<void> {
    await this.client.setConnections(await this.server.serve(), count)
  }

  /** Asks both ends, and answers in the order client, server. */
  both<T>(ask: (end: Commanded<ClientEnd> | Commanded<ServerEnd>) => Promise<T>): Promise<[T, T]> {
    return Promise.all([ask(this.client), ask(this.server)])
  }

  /** Runs the work that the client has prepared. */
  async measure(loop: Loop, durationMs: number): Promise<Measurement> {
    const before = await this.both((end) => end.usage())
    const timing = await this.client.run(loop, durationMs).catch((cause: Error) => {
      throw new Error(`${this.subject.id}: ${cause.message}`, { cause })
    })
    const after = await this.both((end) => end.usage())
    const gain = (key: 'cpuUs' | 'sends') => after[0][key] + after[1][key] - before[0][key] - before[1][key]
    return { ...timing, cpuUs: gain('cpuUs'), sends: gain('sends') }
  }

  async close(): Promise<void> {
    for (const port of this.#ports) await port.close()
  }
}
