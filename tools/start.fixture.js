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

export function outputOn(transport) {
  const latency = String.raw`Latency: p50 [\d.]+ µs, p99 [\d.]+ µs`
  return new RegExp(`Transport: ${transport}\ngreet: Hello, world!\nadd: { sum: 5 }\n${latency}`)
}
