// Builds the addon into prebuilds/, or with RDMA_RPC_SANITIZE=1 into build/sanitize/rdma_rpc.node.
// An argument names another architecture, for which CC, CXX and LINK must name a cross-compiler.
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import { createRequire } from 'node:module'
import { availableParallelism } from 'node:os'
import path from 'node:path'
import { fileURLToPath } from 'node:url'

const root = fileURLToPath(new URL('..', import.meta.url))
const sanitize = process.env.RDMA_RPC_SANITIZE === '1'
const [arch = process.arch] = process.argv.slice(2)
// node-gyp always writes to ./build, so each variant has a folder of its own with links to the sources.
const workDir = path.join(root, 'build', sanitize ? 'sanitize' : arch === process.arch ? 'release' : arch)
const outputDir = sanitize ? workDir : path.join(root, 'prebuilds', `${process.platform}-${arch}`)

/** @param {string[]} args */
function nodeGyp(...args) {
  const program = createRequire(import.meta.url).resolve('node-gyp/bin/node-gyp.js')
  const { status, error } = spawnSync(process.execPath, [program, ...args, '--loglevel=error'], {
    cwd: workDir,
    stdio: 'inherit',
  })
  if (status !== 0) throw error ?? new Error(`node-gyp ${args[0]} failed`)
}

/** Installed headers spare node-gyp a download. */
function headerOptions() {
  const prefix = path.resolve(fs.realpathSync(process.execPath), '../..')
  return fs.existsSync(path.join(prefix, 'include/node/node_api.h')) ? [`--nodedir=${prefix}`] : []
}

/** Make knows only the headers that a build has read, so it misses those that are installed later. */
function findsVerbsHeaders() {
  const command = `${process.env.CXX ?? 'g++'} -E -dM -w -x c++ addon/core/verbs/availability.h`
  const { stdout } = spawnSync(command, { cwd: root, shell: true, encoding: 'utf8' })
  return stdout.includes('RDMA_RPC_HAS_VERBS 1')
}

function configureIfChanged() {
  const gyp = fs.readFileSync(path.join(root, 'binding.gyp'), 'utf8')
  const sources = fs.readdirSync(path.join(root, 'addon'), { recursive: true }).sort()
  const inputs = JSON.stringify([gyp, sources, root, process.version, process.env.RDMA_RPC_WERROR, findsVerbsHeaders()])
  const stamp = path.join(workDir, 'configured.json')
  if (fs.existsSync(stamp) && fs.readFileSync(stamp, 'utf8') === inputs) return
  fs.rmSync(workDir, { recursive: true, force: true })
  fs.mkdirSync(workDir, { recursive: true })
  fs.writeFileSync(path.join(workDir, 'binding.gyp'), gyp)
  fs.symlinkSync('../../addon', path.join(workDir, 'addon'))
  nodeGyp('configure', `--arch=${arch}`, ...headerOptions())
  fs.writeFileSync(stamp, inputs)
}

/** By renaming, because overwriting a binary crashes the processes that have it loaded. */
function install() {
  const output = path.join(outputDir, 'rdma_rpc.node')
  const staged = `${output}.${process.pid}`
  fs.mkdirSync(outputDir, { recursive: true })
  fs.copyFileSync(path.join(workDir, 'build/Release/rdma_rpc.node'), staged)
  fs.renameSync(staged, output)
}

if (process.platform !== 'linux') {
  console.warn('The addon of rdma-rpc is for Linux. On this system only tcp:// is available.')
} else {
  try {
    configureIfChanged()
    nodeGyp('build', `--jobs=${Math.min(availableParallelism(), 8)}`)
    install()
  } catch (error) {
    console.warn(
      `Cannot build the addon of rdma-rpc: ${error instanceof Error ? error.message : error}. ` +
        'tcp:// works without it. For shm:// and rdma://, install g++, make, python3 and the headers of rdma-core ' +
        '(libibverbs-dev and librdmacm-dev), then run `npm run build`.',
    )
    if (process.env.CI === 'true') process.exitCode = 1
  }
}
