// Prints the code that a caller gets from a failing handler, on a server whose logger is missing or broken.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync } from 'node:fs'
import { createServer } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../../support/link.js'
import { contract, dial, handlers } from './pair.fixture.js'

const [scenario] = process.argv.slice(2)
const thrown = new Error('The disk is gone.')
if (scenario === 'frozen') Object.freeze(thrown)
if (scenario === 'getter') Object.defineProperty(thrown, 'detail', { enumerable: true, get: () => thrown.no.such })
if (scenario === 'unread') await once(process.stdin.resume(), 'end')

const rejecting = { debug() {}, info() {}, warn() {}, error: () => Promise.reject(new Error('The log is full.')) }
const server = createServer(endpointOptions({ logger: scenario === 'rejecting' ? rejecting : undefined }))
server.add(contract(), { ...handlers(), echo: () => Promise.reject(thrown) })
const connection = await dial(await server.listen(freeAddress()))
const { echo } = connection.client(contract())
const codeOfCall = () => echo().catch(({ code }) => code)
const taken = scenario === 'descriptors' ? takeAllDescriptors() : []
const codes = [await codeOfCall()]
for (const descriptor of taken) closeSync(descriptor)
codes.push(await codeOfCall())
await connection.close()
await server.close()
console.log(...codes)

function takeAllDescriptors() {
  execFileSync('prlimit', ['--nofile=256', `--pid=${process.pid}`])
  const opened = []
  try {
    while (opened.length < 256) opened.push(openSync('/dev/null'))
  } catch {
    // The limit is reached.
  }
  return opened
}
