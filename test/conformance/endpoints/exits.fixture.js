// Every timer is set to an hour, so one that is left behind keeps the program from ending.
import { connect, createServer } from 'rdma-rpc'
import { endpointOptions, freeAddress } from '../../support/link.js'
import { worker } from './worker.fixture.js'

const hourMs = 3_600_000
const options = (extra) => endpointOptions({ keepalive: { intervalMs: hourMs }, ...extra }, [])
const patient = options({ timeoutMs: hourMs, reconnect: { minMs: hourMs, maxMs: hourMs } })

let onHeld
const held = new Promise((resolve) => (onHeld = resolve))
const authenticate = ({ hold }) => !hold || new Promise(() => onHeld())
const server = createServer(options({ authenticate, handshakeTimeoutMs: hourMs }))
const address = await server.listen(freeAddress())
const single = await connect(address, patient)
const balanced = await connect([address], { ...patient, resolveIntervalMs: hourMs })
const unfinished = connect(address, { ...patient, credentials: { hold: 'yes' } }).catch(() => {})
await held

const lost = new Promise((resolve) => single.on('disconnect', resolve))
await server.close({ graceMs: hourMs })
await lost
const waiting = single.client(worker).name(undefined, { waitForReady: true, timeoutMs: hourMs })
await Promise.all([
  waiting.catch(() => {}),
  unfinished,
  single.close({ graceMs: 0 }),
  balanced.close({ graceMs: hourMs }),
])
console.log('closed')
