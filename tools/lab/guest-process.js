import { EventEmitter, once } from 'node:events'
import { Writable } from 'node:stream'
import { StringDecoder } from 'node:string_decoder'
import { deserialize, serialize } from 'node:v8'

/** @typedef {{ code: number, stdout: string, stderr: string }} Result A signal gives the code 128 + its number. */

/** Of each stream, the result keeps at least this many of the last characters. */
const KEPT_CHARACTERS = 16 * 2 ** 20

/** A command that runs in a guest. Started with `ipc`, it emits 'message' like a forked process. */
export class GuestProcess extends EventEmitter {
  #id
  #send
  #echo
  #text = { stdout: '', stderr: '' }
  #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() }
  #events = new EventEmitter().setMaxListeners(0)
  #ended = false

  /**
   * @param {number} id
   * @param {(request: import('./guest/agent.js').Request) => void} send
   * @param {boolean} echo
   */
  constructor(id, send, echo) {
    super()
    this.#id = id
    this.#send = send
    this.#echo = echo
    this.stdin = new Writable({
      write: (chunk, _encoding, done) => {
        this.#events.once('stdin-taken', done)
        send({ type: 'stdin', id, base64: chunk.toString('base64') })
      },
      final: (done) => {
        send({ type: 'stdin-end', id })
        done()
      },
    })
    /** @type {Promise<Result>} Rejects only if the guest stops first. */
    this.result = once(this.#events, 'exit').then(([code]) => ({ code, ...this.#text }))
    // A server is often left running until its guest stops, and nobody awaits it.
    this.result.catch(() => {})
  }

  /** @param {unknown} message */
  send(message) {
    this.#send({ type: 'message', id: this.#id, base64: serialize(message).toString('base64') })
  }

  /**
   * Signals the command and its children.
   * @param {NodeJS.Signals} [signal]
   */
  kill(signal = 'SIGTERM') {
    this.#send({ type: 'kill', id: this.#id, signal })
  }

  /**
   * Resolves once the standard output so far matches, and rejects if the command ends before it does.
   * @param {RegExp} pattern
   */
  async waitFor(pattern) {
    while (!this.#ended && !this.#text.stdout.match(pattern)) await once(this.#events, 'change')
    const match = this.#text.stdout.match(pattern)
    if (match) return match
    const { code, stdout, stderr } = await this.result
    throw new Error(`The command ended with code ${code} before it printed ${pattern}:\n${stdout}${stderr}`)
  }

  /** @param {Exclude<import('./guest/agent.js').Report, { type: 'ready' }>} report */
  receive(report) {
    if (report.type === 'exit') {
      this.#ended = true
      this.#events.emit('exit', report.code)
    } else if (report.type === 'stdin-taken') {
      this.#events.emit('stdin-taken')
    } else if (report.type === 'message') {
      this.emit('message', deserialize(Buffer.from(report.base64, 'base64')))
    } else {
      this.#takeOutput(report.type, Buffer.from(report.base64, 'base64'))
    }
    this.#events.emit('change')
  }

  /** @param {Error} error */
  abandon(error) {
    this.#ended = true
    this.#events.emit('error', error)
  }

  /**
   * @param {'stdout' | 'stderr'} stream
   * @param {Buffer} chunk
   */
  #takeOutput(stream, chunk) {
    if (this.#echo) process[stream].write(chunk)
    const text = this.#text[stream] + this.#decoders[stream].write(chunk)
    this.#text[stream] = text.length > 2 * KEPT_CHARACTERS ? text.slice(-KEPT_CHARACTERS) : text
  }
}
