// A primary that, like pm2's, loads nothing of the package. It starts and ends workers as its parent asks.
import cluster from 'node:cluster'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'

const usualEntry = fileURLToPath(new URL('worker.fixture.js', import.meta.url))

const ends = {
  disconnect: (worker) => worker.disconnect(),
  close: (worker) => worker.process.kill('SIGTERM'),
  crash: (worker) => worker.process.kill('SIGKILL'),
}

async function start({ entry = usualEntry, env, ...settings }) {
  cluster.setupPrimary({ exec: entry })
  const [outcome] = await once(cluster.fork({ ...env, SETTINGS: JSON.stringify(settings) }), 'message')
  return outcome
}

async function end({ id, how }) {
  const worker = cluster.workers[id]
  ends[how](worker)
  const [code] = await once(worker, 'exit')
  return { code }
}

process.on('message', async (request) => process.send(await (request.how ? end(request) : start(request))))
process.on('disconnect', () => process.exit())
