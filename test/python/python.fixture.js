import { spawn } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import { afterEach, expect, onTestFinished } from 'vitest'
import { pythonEnvironment, pythonProgram } from '../../tools/setup/python.js'
import { dial, freeAddress, localServer } from '../support/index.js'
import { control, subject } from './contract.fixture.js'
import { authenticate, createHandlers } from './node-server.fixture.js'

export const FOREVER_MS = 3_600_000

// At once, so that it starts while the tests are imported.
const forker = startForker()
let stderr = ''

/** It ends with this process, and its servers with it. */
function startForker() {
  const script = fileURLToPath(new URL('forker.py', import.meta.url))
  const env = { ...process.env, ...pythonEnvironment(), OPENBLAS_NUM_THREADS: '1' }
  const child = spawn(pythonProgram(), [script], { env })
  child.stderr.on('data', (text) => {
    stderr += text
  })
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
  for (const handle of [child, child.stdin, child.stdout, child.stderr]) handle.unref()
  let answer = Promise.resolve()
  return {
    /** One at a time, since the servers answer in any order. */
    ask(request) {
      answer = answer.then(async () => {
        child.stdin.write(`${JSON.stringify(request)}\n`)
        return (await lines.next()).value
      })
      return answer
    },
  }
}

/** Fails a test during which Python printed anything, such as an exception that nothing caught. */
export function expectQuietPython() {
  afterEach(() => {
    const printed = stderr
    stderr = ''
    expect(printed).toBe('')
  })
}

/** A Python server in a process of its own, until the end of the test. `options` are Python's. */
export async function startPython(options = {}, address = freeAddress()) {
  const started = JSON.parse((await forker.ask({ address, options })) ?? JSON.stringify({ error: stderr }))
  if (started.error !== undefined) throw new Error(started.error)
  let isKilled = false
  const kill = (signal = 'SIGKILL') => {
    if (!isKilled) process.kill(started.pid, signal)
    isKilled ||= signal === 'SIGKILL'
  }
  onTestFinished(() => kill())
  return { address: started.address, pid: started.pid, kill }
}

/** The same, and a Node.js client of it. */
export async function pythonPair(options, connectOptions, address) {
  const python = await startPython(options, address)
  const connection = await dial(python.address, connectOptions)
  return { python, connection, client: connection.client(subject), control: connection.client(control) }
}

/** A Python process whose `check` runs a function of checks.py as a client of `address`. */
export async function pythonClient() {
  const { python, control } = await pythonPair({}, {}, 'tcp://127.0.0.1:0')
  return { python, check: (name, address, args) => control.check({ name, address, ...args }) }
}

/** A Node.js server in this process, with its `record` at hand. */
export async function nodeServer(address, pool) {
  const handlers = createHandlers(pool)
  const server = (await localServer({ authenticate, pool }, address)).add(subject, handlers)
  return Object.assign(server, { record: handlers.record })
}

/** Polls what a server has recorded of the calls with the tag `a`. */
export const recorded = (client, key) => expect.poll(async () => (await client.record('a'))[key], { interval: 5 })
