import type { Contender, Service } from '../contenders/contender.js'
import { createVitals } from './vitals.js'

export type ServerEnd = ReturnType<typeof createServerEnd>

/** The commands that a server process obeys. */
export function createServerEnd(load: () => Promise<Contender>, host: string) {
  let service: Service | undefined
  return {
    ...createVitals(() => service?.sends?.() ?? 0),
    async serve(): Promise<string> {
      service ??= await (await load()).serve(host)
      return service.address
    },
  }
}
