import { lacksDescriptors, noDescriptorsToLoad } from '@rdma-rpc/core'
import { mayLockAnything } from './locked-memory.js'

type Native = typeof import('@rdma-rpc/native')

/** Node.js reads a package's modules side by side. This is twice what that was seen to take. */
const descriptorsToLoad = 32

let loading: Promise<Native> | undefined
let loaded: Native | undefined

/** A program that uses only TCP and no pool loads the addon only to `trimFreeMemory`. */
export async function loadNative(): Promise<Native> {
  // Node.js remembers a failed import for good, so a passing shortage must not make one fail.
  if (loading === undefined && lacksDescriptors(descriptorsToLoad)) throw noDescriptorsToLoad('the addon of rdma-rpc')
  loading ??= import('@rdma-rpc/native')
  loaded = await loading
  return loaded
}

/** Does nothing where there is no addon. */
export function trimFreeMemory(): void {
  loadNative()
    .then((native) => native.trimFreeMemory())
    .catch(() => {})
}

export function pinnedPoolBytes(): number {
  return loaded?.pinnedPoolBytes() ?? 0
}

/** How much this process may pin. Only for one that has an RDMA link. */
export function lockableBytes(): number {
  return mayLockAnything() ? Infinity : (loaded?.lockedMemoryLimit() ?? 0)
}
