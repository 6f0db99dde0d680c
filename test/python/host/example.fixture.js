import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { get } from 'node:http'
import { createInterface } from 'node:readline'
import { expect, onTestFinished } from 'vitest'

export const manual = readFileSync(new URL('../../../docs/python.md', import.meta.url), 'utf8')
/** With an address of this process's own. */
export const firstProgram = /^```python\n(.*?)^```/ms
  .exec(manual)[1]
  .replace('shm://model', `shm://model-${process.pid}`)

/**
 * Runs Node.js with `args`, which must start the gateway of examples/python, until the end of the test.
 * `printed` has the lines of the gateway and of its workers.
 */
export async function startGateway(args, env) {
  // The gateway leads a process group, so that its workers end with it.
  const child = spawn(process.execPath, args, { env, detached: true, stdio: ['ignore', 'pipe', 'inherit'] })
  const ended = once(child, 'close')
  let hasEnded = false
  ended.then(() => {
    hasEnded = true
  })
  onTestFinished(() => hasEnded || void process.kill(-child.pid, 'SIGKILL'))
  const printed = []
  const [, url, transport] = await new Promise((resolve, reject) => {
    ended.then(() => reject(new Error('The gateway ended before it was serving.')))
    createInterface(child.stdout).on('line', (line) => {
      printed.push(line)
      if (line.startsWith('Serving ')) resolve(/(http:\S+), over (\w+)/.exec(line))
    })
  })

  /** Resolves once the headers have come. `lines` gives each line of JSON as it arrives. */
  async function open(path) {
    const [response] = await once(get(url + path), 'response')
    const input = createInterface(response)[Symbol.asyncIterator]()
    async function* parse() {
      for await (const line of input) yield JSON.parse(line)
    }
    return { status: response.statusCode, lines: parse(), leave: () => response.destroy() }
  }

  return {
    transport,
    printed,
    open,
    workerPids: printed.flatMap((line) => /^\[(\d+)\] Listening/.exec(line)?.[1] ?? []).map(Number),
    async ask(path) {
      const { status, lines } = await open(path)
      return { status, ...(await lines.next()).value }
    },
    /** As Ctrl-C does. Resolves once no process holds the output open. */
    async stop() {
      process.kill(-child.pid, 'SIGINT')
      await ended
    },
  }
}

export async function expectPrediction(gateway) {
  expect(await gateway.ask('/predict?text=the+quick+bro')).toMatchObject({ status: 200, next: 'w' })
}
