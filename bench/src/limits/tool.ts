// Runs the C benchmarks that stand as limits. Each is one program, started once as a server and once as its client.
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { delimiter, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

const TIMEOUT_MS = 120_000
const ATTEMPTS = 5
const run = promisify(execFile)

export function isInstalled(program: string): boolean {
  return (process.env.PATH ?? '').split(delimiter).some((directory) => existsSync(join(directory, program)))
}

/** Resolves to what the client printed. The server does not say when it is listening, so its head start grows. */
export async function runAgainstItself(program: string, args: string[], host: string): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    const common = [...args, '-p', `${await freePort()}`]
    const server = run(program, common, { timeout: TIMEOUT_MS, killSignal: 'SIGKILL' })
    const serverEnded = server.catch(() => {})
    try {
      await sleep(100 * attempt ** 2)
      return (await run(program, [...common, host], { timeout: TIMEOUT_MS, killSignal: 'SIGKILL' })).stdout
    } catch (error) {
      if (attempt === ATTEMPTS || (error as { killed?: boolean }).killed) throw error
    } finally {
      server.child.kill('SIGKILL')
      await serverEnded
    }
  }
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address() as AddressInfo
  await once(server.close(), 'close')
  return port
}
