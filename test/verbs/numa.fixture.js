// Prints what the kernel says about threads and pages, as the device's entry in sysfs changes.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { isMainThread, parentPort, Worker } from 'node:worker_threads'
import { createPool } from 'rdma-rpc'
import { devices } from 'rdma-rpc/verbs'

const proc = (file) => readFileSync(`/proc/thread-self/${file}`, 'utf8')
const mappings = () => proc('numa_maps').split('\n')

function describeThread() {
  // A mapping without a policy of its own shows that of the thread.
  const policy = mappings()
    .find((line) => line.includes(' stack'))
    .split(' ')[1]
  return { processors: proc('status').match(/^Cpus_allowed_list:\s*(\S+)/m)[1], policy }
}

function bind(options) {
  const [device] = devices()
  try {
    device.bindThreadToNuma(options)
    return { node: device.numaNode, ...describeThread() }
  } catch ({ code, message }) {
    return { node: device.numaNode, ...describeThread(), code, message }
  }
}

/** The nodes on which the pages of a filled pool lie. */
async function placePool(numaNode) {
  const pool = await createPool({ bytes: 2 ** 20, numaNode })
  const block = await pool.alloc(2 ** 20)
  block.view(Uint8Array).fill(1)
  const pages = mappings()
    .find((line) => line.includes('memfd:rdma-rpc'))
    .match(/N\d+=\d+/g)
  await pool.close()
  return pages
}

async function tour() {
  const report = { withoutEntry: bind() }
  const folder = `/sys/class/infiniband/${devices()[0].name}`
  // A software device has no `device` folder to mount on, so its whole folder is replaced with a copy that has one.
  execFileSync('sh', [
    '-ec',
    `copy=$(mktemp -d); cp ${folder}/node_* $copy; mkdir $copy/device; mount --bind $copy ${folder}`,
  ])
  const setNode = (node) => writeFileSync(`${folder}/device/numa_node`, `${node}\n`)

  setNode(-1)
  report.withoutNode = bind()
  setNode(7)
  report.missingNode = bind()
  setNode(1)
  report.badOption = bind({ strict: 'yes' })
  const [worker] = await once(new Worker(new URL(import.meta.url)), 'message')
  Object.assign(report, { worker, besideWorker: describeThread(), loose: bind(), boundPool: await placePool() })
  report.poolOnOtherNode = await placePool(0)
  setNode(0)
  report.strict = bind({ strict: true })
  report.poolAgainstStrict = await placePool(1)
  report.poolOnMissingNode = await placePool(2).catch(({ code }) => code)
  return report
}

if (isMainThread) console.log(JSON.stringify(await tour()))
else parentPort.postMessage(bind({ strict: true }))
