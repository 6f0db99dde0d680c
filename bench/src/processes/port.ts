import { spawn } from 'node:child_process'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { type BirpcReturn, createBirpc } from 'birpc'

/** The line of command to a measured process, here or on another host. It is silent while a loop is timed. */
export interface Port {
  post(message: unknown): void
  onMessage(listener: (message: unknown) => void): void
  /** Resolves, with the reason, once the process has gone. */
  readonly ended: Promise<string>
  close(): Promise<void>
}

const CHILD = fileURLToPath(new URL('child.js', import.meta.url))
const REGISTER_RELEASE = new URL('register-release.js', import.meta.url).href
const EXIT_GRACE_MS = 10_000

export interface ChildOptions {
  readonly core?: number | undefined
  /** The child gets the last release, in Node.js and in Python. */
  readonly isRelease?: boolean
}

function releaseEnvironment(): NodeJS.ProcessEnv {
  const release = process.env.RDMA_RPC_RELEASE
  if (!release) throw new Error('The last release is not built. Start the benchmark with `npm run bench`.')
  return { ...process.env, RDMA_RPC_ADDON: '', PYTHONPATH: join(release, 'packages/python/src') }
}

/** The child loads the bundle, which is what users install. Node's own flags are passed on, so `node --cpu-prof` profiles every end. */
export function spawnChild(args: string[], { core, isRelease }: ChildOptions = {}): Port {
  const hooks = isRelease ? ['--import', REGISTER_RELEASE] : []
  const env = isRelease ? releaseEnvironment() : process.env
  const node = [...process.execArgv, ...hooks, '--expose-gc', '--conditions=bundled', CHILD, ...args]
  const [command, commandArgs] =
    core === undefined ? [process.execPath, node] : ['taskset', ['-c', `${core}`, process.execPath, ...node]]
  // Standard output belongs to the report.
  const child = spawn(command, commandArgs, { env, stdio: ['ignore', 2, 2, 'ipc'], serialization: 'advanced' })
  const ended = new Promise<string>((resolve) => {
    child.on('exit', (code, signal) => resolve(`it exited with ${signal ?? `code ${code}`}`))
    child.on('error', (error) => resolve(error.message))
  })
  return {
    // A message to a dead process is dropped, and `ended` tells of the death.
    post: (message) => void child.send(message as object, () => {}),
    onMessage: (listener) => void child.on('message', listener),
    ended,
    async close() {
      if (child.connected) child.disconnect()
      const timer = setTimeout(() => child.kill('SIGKILL'), EXIT_GRACE_MS)
      await ended
      clearTimeout(timer)
    },
  }
}

export type Commanded<End extends object> = BirpcReturn<End, object>

export function command<End extends object>(port: Port, name: string, timeoutMs: number): Commanded<End> {
  const onTimeoutError = (method: string) => {
    throw new Error(`After ${timeoutMs / 1000} s, ${name} has not finished "${method}". Is the machine overloaded?`)
  }
  const end = createBirpc<End, object>({}, { post: port.post, on: port.onMessage, timeout: timeoutMs, onTimeoutError })
  void port.ended.then((reason) => end.$close(new Error(`Lost ${name}: ${reason}.`)))
  return end
}
