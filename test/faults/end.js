import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { quickStart } from '../support/quick-start.js'

const PROGRAM = fileURLToPath(new URL('./end.fixture.js', import.meta.url))

/** The host's handle on end.fixture.js, which runs in a guest. */
export class End {
  #name
  #program
  #process
  #requests
  #nextRequest = 0
  #lastCommand
  /** What it was last told to listen on or connect to. */
  #opening

  /** `program` takes commands as end.fixture.js does. */
  constructor(guest, name, program = PROGRAM) {
    this.#program = program
    this.guest = guest
    this.#name = name
  }

  launch(options) {
    const requests = new Map()
    this.#requests = requests
    const command = [process.execPath, ...quickStart, this.#program, `/dev/shm/${this.#name}.ledger`]
    this.#process = this.guest.start(command, { ...options, ipc: true })
    this.#process.on('message', ({ request, result, error }) => {
      requests.get(request)(error === undefined ? result : Promise.reject(new Error(`The ${this.#name}: ${error}`)))
    })
    return this.#answer('ready')
  }

  ask(name, ...args) {
    const request = this.#nextRequest++
    this.#lastCommand = name
    this.#process.send({ request, name, args })
    return this.#answer(request)
  }

  open(...command) {
    this.#opening = command
    return this.ask(...command)
  }

  signal(name) {
    this.#process.kill(name)
  }

  async kill() {
    this.signal('SIGKILL')
    await this.#process.result
  }

  /** As a supervisor would: the same address and options, in a new process. */
  async restart() {
    await this.#process.result
    await this.launch()
    await this.ask(...this.#opening)
  }

  /** Runs a line of shell in its guest, which must succeed. */
  async shell(line) {
    const { code, stdout, stderr } = await this.guest.run(line)
    if (code !== 0) throw new Error(`\`${line}\` failed with code ${code}: ${stderr}`)
    return stdout
  }

  /** For a test that has failed, most likely by a timeout, which says nothing by itself. */
  async describe() {
    const heading = `The ${this.#name} was last told to ${this.#lastCommand}.`
    const answers = [
      this.ask('report').then(JSON.stringify),
      this.shell('rdma resource show qp; rdma resource show cm_id'),
    ]
    const silence = sleep(10_000, 'It does not answer.', { ref: false })
    const states = await Promise.all(answers.map((answer) => Promise.race([answer.catch(String), silence])))
    return [heading, ...states, this.guest.console()].join('\n')
  }

  #answer(request) {
    const ended = this.#process.result.then(({ code, stderr }) => {
      throw new Error(`The ${this.#name} ended with code ${code}.\n${stderr}${this.guest.console()}`)
    })
    return Promise.race([ended, new Promise((resolve) => this.#requests.set(request, resolve))])
  }
}
