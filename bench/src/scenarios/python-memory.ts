// One-sided memory from Python. Its programs time their own loops, since a round trip to them costs more than a read.
import { performance } from 'node:perf_hooks'
import { type Subject, withoutCodec } from '../contenders/catalogue.js'
import { freeAddress } from '../contenders/host-port.js'
import { startPython } from '../contenders/python.js'
import { median, perSecond } from '../statistics.js'
import { needsPython } from './python.js'
import { type Figure, figures, MiB, type Scenario } from './scenario.js'

const ROUNDS = 5
const READERS = 3

const ours: Subject = { id: 'python-shm', name: 'rdma-rpc', link: 'shm' }
const sharedMemory: Subject = { id: 'python-copy', name: 'multiprocessing.shared_memory', link: 'none' }
const grpcio: Subject = { id: 'python-grpc', name: 'grpcio', link: 'tcp' }

type Trial = [subject: Subject, column: string, bytesPerSecond: () => Promise<number>]

/** A program that uses tasks.py. */
async function startTasks(program: string, ...args: string[]) {
  const { input, nextLine } = startPython(program, ...args)
  await nextLine()
  return {
    async run(task: string): Promise<number> {
      input.write(`${task}\n`)
      return Number(await nextLine())
    },
    end: () => input.end(),
  }
}

/** The trials take turns. The first round warms them up, and each figure is the median of the others. */
async function takeTurns(trials: Trial[], rounds: number): Promise<Figure[]> {
  const rates = trials.map((): number[] => [])
  for (let round = 0; round <= rounds; round++) {
    for (const [index, [, , measure]] of trials.entries()) rates[index]?.push(await measure())
  }
  return trials.flatMap(([subject, column], index) =>
    figures(subject, 'B/s', { [column]: median(rates[index]?.slice(1) ?? []) }),
  )
}

export const pythonMemory: Scenario = {
  name: 'python-memory',
  title: `Python reads a Python process's memory, and ${READERS} processes each load 200 MiB of named tensors`,
  obstacle: ({ links }) => needsPython() ?? (links.includes('shm') ? undefined : 'it needs shared memory'),
  async run(stage) {
    const owner = startPython('memory_owner.py', freeAddress('shm', ''))
    const places = (await owner.nextLine()).split(' ')
    const readers = await Promise.all(Array.from({ length: READERS }, () => startTasks('memory_reader.py', ...places)))
    const inOne = (task: string) => async () => (await readers[0]?.run(`${task} ${stage.ms(60)}`)) ?? Number.NaN
    const inAll = (task: string) => async () => {
      const start = performance.now()
      const bytes = await Promise.all(readers.map((reader) => reader.run(task)))
      return (bytes.reduce((sum, each) => sum + each) / (performance.now() - start)) * 1000
    }
    const reads: Trial[] = [
      [ours, '1 MiB', inOne('read-block')],
      [sharedMemory, '1 MiB', inOne('copy-block')],
      [ours, '64 pages', inOne('read-pages')],
      [sharedMemory, '64 pages', inOne('copy-pages')],
    ]
    const loads: Trial[] = [
      [ours, 'weights', inAll('read-weights')],
      [ours, 'weights, new pool', inAll('read-weights-into-new-pool')],
      [grpcio, 'weights', inAll('download-weights')],
    ]
    try {
      return [...(await takeTurns(reads, ROUNDS)), ...(await takeTurns(loads, 3))]
    } finally {
      for (const reader of readers) reader.end()
      owner.input.end()
    }
  },
}

export const pythonTransfers: Scenario = {
  name: 'python-transfers',
  title: "A Python client and a Node.js client read and write 1 MiB of a Node.js server's memory",
  emulated: true,
  obstacle: ({ links }) => needsPython() ?? (links.includes('rdma') ? undefined : 'there is no RDMA device'),
  async run(stage) {
    const [pair] = await stage.pairs(['rdma-value'], 'data')
    if (pair === undefined) return []
    const python = await startTasks('transfers.py', await pair.server.serve())
    const inPython: Subject = { id: 'python-rdma', name: 'rdma-rpc in Python', link: 'rdma' }
    const loop = { kind: 'pipelined', depth: 1 } as const
    const ms = stage.ms(40)
    try {
      const all: Figure[] = []
      for (const kind of ['read', 'write'] as const) {
        await stage.warmUp({ pair, work: { kind, bytes: MiB }, loop, settlingMs: [] }, 40)
        const trials: Trial[] = [
          [inPython, kind, () => python.run(`${kind} ${ms}`)],
          [withoutCodec(pair.subject), kind, async () => perSecond(await pair.measure(loop, ms)) * MiB],
        ]
        all.push(...(await takeTurns(trials, ROUNDS)))
        await pair.client.verify()
      }
      return all
    } finally {
      python.end()
    }
  },
}
