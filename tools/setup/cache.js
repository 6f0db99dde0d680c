import { spawnSync } from 'node:child_process'
import { closeSync, existsSync, mkdirSync, openSync, renameSync, rmSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { say, ToolError } from './programs.js'

const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'rdma-rpc')

/**
 * Runs `work` while no other process of this user holds the lock of that name.
 * @template T
 * @param {string} name
 * @param {() => T} work
 */
export function exclusively(name, work) {
  const lock = openLock(name)
  try {
    // The lock belongs to the open file, so it outlives `flock` and ends with this process, however that ends.
    const flock = (/** @type {string[]} */ ...flags) => spawnSync('flock', [...flags, '0'], { stdio: [lock] })
    if (flock('--nonblock').status === 1) {
      say(`Waiting for another process to finish with ${name}`)
      flock()
    }
    return work()
  } finally {
    closeSync(lock)
  }
}

/** @param {string} name */
function openLock(name) {
  try {
    mkdirSync(CACHE, { recursive: true })
    return openSync(join(CACHE, `${name}.lock`), 'w')
  } catch (error) {
    throw new ToolError(`Cannot write to ${CACHE} (${error}). Set XDG_CACHE_HOME to a folder that you may write to.`)
  }
}

/** @param {string} name */
export function cacheFolder(name) {
  return join(CACHE, name)
}

/** @param {string} name */
export function isCached(name) {
  return existsSync(join(CACHE, name))
}

/**
 * Returns a folder of the cache, which `fill` makes the first time. It appears whole or not at all.
 * @param {string} name
 * @param {(folder: string) => void} fill
 */
export function cached(name, fill) {
  const folder = join(CACHE, name)
  if (existsSync(folder)) return folder
  exclusively(name, () => {
    if (existsSync(folder)) return
    const partial = `${folder}.partial`
    rmSync(partial, { recursive: true, force: true })
    mkdirSync(partial)
    fill(partial)
    renameSync(partial, folder)
  })
  return folder
}
