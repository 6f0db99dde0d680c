import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { installPackages, isDebian } from '../setup/debian.js'
import { ToolError } from '../setup/programs.js'
import { Guest } from './guest.js'
import { prepareInitramfs } from './initramfs.js'
import { prepareKernel } from './kernel.js'
import { prepareSoftIwarp } from './soft-iwarp.js'

/**
 * @typedef {object} GuestOptions
 * @property {'rxe' | 'siw'} [driver] Soft-RoCE, the default, or Soft-iWARP.
 * @property {import('./kernel.js').KernelSeries} [kernel] Default 6.12.
 * @property {number} [cpus] Default: one for each NUMA node. On a busy host, more mostly wait for each other.
 * @property {number} [memoryMiB] Default 3072.
 * @property {number} [numaNodes] They divide the processors and the memory evenly. Default 1.
 * @property {string[]} [shares] Folders in which the guest's writes reach the host. Missing ones are created.
 */

const PACKAGES = [
  ...['qemu-system-x86', 'busybox-static', 'cpio', 'kmod', 'xz-utils', 'iproute2'],
  ...['ibverbs-providers', 'ibverbs-utils', 'rdmacm-utils', 'perftest'],
]
const AGENT = fileURLToPath(new URL('guest/agent.js', import.meta.url))

/**
 * Installs, downloads and builds whatever a guest needs and the cache lacks.
 * @param {GuestOptions} [options]
 */
export function prepareLab({ driver, kernel: series } = {}) {
  if (process.env.RDMA_RPC_LAB) throw new ToolError('This is already a lab guest: run the command directly.')
  if (!isDebian() || process.arch !== 'x64') {
    throw new ToolError(
      "The lab needs Debian 12 or later on x86-64, because it boots Debian's kernel on this machine's own files.\n" +
        'A container will do, and needs no privileges:\n' +
        '  docker run --rm -it --platform linux/amd64 -v "$PWD:/src" -w /src node:22-bookworm bash',
    )
  }
  installPackages(PACKAGES, 'the lab')
  const kernel = prepareKernel(series)
  return { kernel, initramfs: prepareInitramfs(kernel), driverModule: driver === 'siw' ? prepareSoftIwarp(kernel) : '' }
}

/**
 * Boots a guest whose device has the address 192.0.2.1.
 * @param {GuestOptions} [options]
 */
export async function startGuest(options = {}) {
  const guest = boot(options)
  await guest.ready
  return guest
}

/**
 * Boots two guests, 192.0.2.1 and 192.0.2.2, joined by a cable on which `tc … netem` works.
 *
 * With `ratesMbit` they have a card and a cable for each rate, whose netem is in place. Cable 1 joins 198.18.1.1 and
 * 198.18.1.2, and so on.
 * @param {GuestOptions & { ratesMbit?: number[] }} [options]
 */
export async function startGuestPair(options = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-cable-'))
  const cables = (options.ratesMbit ?? [undefined]).map((rateMbit, index) => ({
    socket: join(folder, `${index}`),
    rateMbit,
  }))
  /** @type {Guest[]} */
  const guests = []
  try {
    const first = boot(options, cables, 1)
    guests.push(first)
    // The second QEMU tries to connect only once.
    while (!cables.every(({ socket }) => existsSync(socket))) await Promise.race([first.ready, sleep(20)])
    guests.push(boot(options, cables, 2))
    await Promise.all(guests.map((guest) => guest.ready))
    return /** @type {[Guest, Guest]} */ (guests)
  } catch (error) {
    await Promise.all(guests.map((guest) => guest.stop()))
    throw error
  } finally {
    rmSync(folder, { recursive: true, force: true })
  }
}

/**
 * @param {GuestOptions} options
 * @param {{ socket: string, rateMbit: number | undefined }[]} cables
 * @param {1 | 2} end
 */
function boot(options, cables = [], end = 1) {
  const { driver = 'rxe', numaNodes = 1, cpus = numaNodes, memoryMiB = 3072, shares = [] } = options
  if (cpus % numaNodes || memoryMiB % numaNodes) {
    throw new ToolError(`${cpus} processors and ${memoryMiB} MiB do not divide evenly among ${numaNodes} NUMA nodes.`)
  }
  const { kernel, initramfs, driverModule } = prepareLab(options)
  const paths = shares.map(prepareShare)
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-guest-'))
  const settings = {
    cables: `${cables.length}`,
    driver,
    driver_module: driverModule,
    node: process.execPath,
    agent: AGENT,
  }
  const assignments = Object.entries(settings).map(([name, value]) => `${name}=${quote(value)}\n`)
  writeFileSync(join(folder, 'settings.sh'), `${assignments.join('')}set -- ${paths.map(quote).join(' ')}\n`)

  /** @param {number} index */
  const card = (index) => ({
    device: `${driver}${index}`,
    interface: cables.length > 0 ? `eth${index}` : 'lab0',
    address: index === 0 ? `192.0.2.${end}` : `198.18.${index}.${end}`,
  })
  /** @type {[import('./guest.js').Card, ...import('./guest.js').Card[]]} */
  const cards = [card(0), ...cables.slice(1).map((_, index) => card(index + 1))]
  const lines = cards.map(
    (each, index) => `${each.device} ${each.interface} ${each.address} ${shaping(cables[index]?.rateMbit)}\n`,
  )
  writeFileSync(join(folder, 'cards'), lines.join(''))

  const ends = cables.map(({ socket }) => ({ socket, end }))
  return new Guest(
    { kernel: kernel.image, initramfs, folder, cpus, memoryMiB, numaNodes, shares: paths, cables: ends },
    cards,
  )
}

/**
 * The arguments of netem. Its queue is long, because Soft-RoCE stops for good when a full one refuses a packet.
 * @param {number | undefined} rateMbit
 */
export function shaping(rateMbit) {
  return rateMbit === undefined ? '' : `limit 100000 rate ${rateMbit}mbit`
}

/** @param {string} path */
function prepareShare(path) {
  try {
    mkdirSync(path, { recursive: true })
    return realpathSync(path)
  } catch (error) {
    throw new ToolError(`Cannot share ${path} with the guest: it must be a folder, or possible to create (${error}).`)
  }
}

/** @param {string} word */
function quote(word) {
  return `'${word.replaceAll("'", "'\\''")}'`
}
