// The other end of the tests that need a process or a worker. It takes a role and a name.
import { isMainThread, parentPort } from 'node:worker_threads'
import { dialShm, listenShm, loadAddon } from '../../dist/index.js'

const [role, name] = process.argv.slice(2)
const say = (message) => (isMainThread ? console.log(message) : parentPort.postMessage(message))
const ignore = () => {}
const logger = { debug: ignore, info: ignore, warn: ignore, error: ignore }
const options = { logger, poll: 'adaptive', rdma: {}, setupTimeoutMs: 1000, signal: new AbortController().signal }
const listen = (fill) =>
  listenShm(name, { ...options, admit: () => ({ fill, giveUp: ignore }) }).then(() => say('ready'))
const start = (link, onBatch) => link.start({ onBatch, onWritable: ignore, onClose: ignore })

function echo(link) {
  start(link, ({ bytes }, from, to) => {
    const at = link.reserve(to - from)
    if (at < 0) return
    link.commit(at + bytes.copy(link.sendMemory.bytes, at, from, to))
    link.flush()
  })
}

function becomeAnotherUser() {
  loadAddon()
  process.setuid(12345)
}

const roles = {
  echo: () => listen(echo),
  async 'echo-as-another-user'() {
    becomeAnotherUser()
    await listen(echo)
  },
  dial: () => dialShm(name, options).catch((error) => say(error.message)),
  async 'dial-as-another-user'() {
    becomeAnotherUser()
    // As a dialler that skips its own check would.
    process.geteuid = () => 0
    await roles.dial()
  },
  async throw() {
    process.on('uncaughtException', (error) => say(error.message))
    await listen((link) => {
      start(link, ({ bytes }, from, to) => {
        throw new Error(bytes.toString('utf8', from, to))
      })
    })
  },
  // Each batch is answered from a microtask, and then throws.
  async 'answer-later-and-throw'() {
    process.on('uncaughtException', ignore)
    await listen((link) => {
      start(link, () => {
        queueMicrotask(() => {
          link.commit(link.reserve(1) + 1)
          link.flush()
        })
        throw new Error('It has been answered.')
      })
    })
  },
  async 'dial-and-wait'() {
    const link = await dialShm(name, options)
    link.start({ onBatch: ignore, onWritable: ignore, onClose: (error) => say(error.code) })
    say('ready')
  },
  async count() {
    const link = await dialShm(name, options)
    start(link, async ({ view }, from) => {
      const key = { rkey: view.getUint8(from), addr: 0n }
      for (let count = 0; count < 50_000; count++) await link.fetchAdd(key, 1n)
      await link.close(0)
    })
  },
}
await roles[role]()
