import { fork } from 'node:child_process'
import { quickStart } from './quick-start.js'

/** A process that runs host.js. It ends with the test process, and does not keep that alive. */
export class HostProcess {
  /** Set once the process has ended. */
  ending
  #child
  #requests = new Map()
  #nextRequest = 0
  #stderr = ''

  constructor({ execArgv = [], env } = {}) {
    this.#child = fork(new URL('./host.js', import.meta.url), {
      execArgv: ['--expose-gc', ...quickStart, ...execArgv],
      env: { ...process.env, ...env },
      serialization: 'advanced',
      stdio: ['ignore', 'inherit', 'pipe', 'ipc'],
    })
    this.#child.stderr.setEncoding('utf8').on('data', (text) => {
      this.#stderr += text
    })
    this.#child.on('message', (answer) => this.#onAnswer(answer))
    this.exited = new Promise((resolve) => {
      this.#child.on('close', (code, signal) => {
        this.ending = new Error(`The server process ended with ${signal ?? `code ${code}`}.\n${this.#stderr}`)
        for (const { reject } of this.#requests.values()) reject(this.ending)
        resolve()
      })
    })
    for (const handle of [this.#child, this.#child.channel, this.#child.stderr]) handle.unref()
  }

  get pid() {
    return this.#child.pid
  }

  request(id, name, args) {
    return new Promise((resolve, reject) => {
      if (this.ending) throw this.ending
      const request = this.#nextRequest++
      this.#requests.set(request, { resolve, reject })
      // If the process is gone, its `close` event tells why.
      this.#child.send({ request, id, name, args }, () => {})
    })
  }

  signal(name) {
    this.#child.kill(name)
  }

  async kill() {
    this.signal('SIGKILL')
    await this.exited
  }

  #onAnswer({ request, result, error }) {
    const { resolve, reject } = this.#requests.get(request)
    this.#requests.delete(request)
    if (error) reject(Object.assign(new Error(), error))
    else resolve(result)
  }
}
