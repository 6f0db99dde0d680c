import { type FSWatcher, watch } from 'node:fs'
import { verbs } from './bindings.js'

/** Lets go of whatever it holds on a device that is not among those present. */
type Release = (present: ReadonlySet<string>) => void

const releases = new Set<Release>()
let watcher: FSWatcher | undefined

/**
 * A card takes itself away from its users and tells them. A software device may tell nobody, and its removal then waits
 * for ever for this process to close it. The one sign is that its file goes. Adding `release` again does nothing.
 */
export function onDeviceFileRemoved(release: Release): void {
  releases.add(release)
  try {
    watcher ??= watch('/dev/infiniband', { persistent: false }, releaseRemoved).on('error', stopWatching)
  } catch {
    // Without inotify, the kernel's own events remain.
  }
}

function releaseRemoved(change: string): void {
  if (change !== 'rename') return
  const present = new Set<string>()
  try {
    for (const { name } of verbs().listDevices()) present.add(name)
  } catch {
    // At the limit on open files no device can be seen, which does not mean that any has gone.
    return
  }
  for (const release of releases) release(present)
  verbs().forgetRemovedDevices()
}

function stopWatching(): void {
  watcher?.close()
  watcher = undefined
}
