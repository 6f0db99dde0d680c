import { parseArgs } from 'node:util'
import { DEFAULT_PORT, MAX_PING_BYTES } from './endpoint.js'

/** The flags of rping, as far as they apply. */
export function parseOptions() {
  const { values } = parseArgs({
    options: {
      address: { type: 'string', short: 'a' },
      port: { type: 'string', short: 'p', default: String(DEFAULT_PORT) },
      count: { type: 'string', short: 'C', default: '10' },
      size: { type: 'string', short: 'S', default: '64' },
      verbose: { type: 'boolean', short: 'v', default: false },
    },
  })
  if (values.address === undefined) throw new Error("Give the server's IP address with -a.")
  return {
    address: { host: values.address, port: wholeNumber('-p', values.port, 0, 65_535) },
    count: wholeNumber('-C', values.count, 1, 2 ** 31 - 1),
    size: wholeNumber('-S', values.size, 32, MAX_PING_BYTES),
    verbose: values.verbose,
  }
}

function wholeNumber(flag: string, text: string, min: number, max: number): number {
  if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text)
  throw new Error(`${flag} takes a whole number from ${min} to ${max}.`)
}
