import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'

const START = fileURLToPath(new URL('start.js', import.meta.url))

/** Resolves once the server, which shares the standard error, has ended too. */
export function start(args, env) {
  const options = { env: { ...process.env, RDMA_RPC_NO_BUILD: '1', ...env } }
  return new Promise((resolve) => {
    execFile(process.execPath, [START, ...args], options, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    )
  })
}

/** The hello example on the first of the transports, and then the production example on each. */
export function outputOn(...transports) {
  const latency = String.raw`Latency: p50 [\d.]+ µs, p99 [\d.]+ µs.*`
  const hello = `Transport: ${transports[0]}\ngreet: Hello, world!\nadd: { sum: 5 }\n${latency}`
  const production = transports.map(
    (name) => `Transport: ${name}\nquote: { item: 'anvil', cents: 1999 }\n${latency}\nThe middleware saw [1-9].*\n`,
  )
  return new RegExp(`${hello}[^]*${production.join('')}$`)
}
