import { lacksDescriptors, noDescriptorsToLoad } from '@rdma-rpc/core'

type Native = typeof import('@rdma-rpc/native')

/** Node.js reads a package's modules side by side. This is twice what that was seen to take. */
const descriptorsToLoad = 32

let loading: Promise<Native> | undefined
let loaded: Native | undefined

/** A program that uses only TCP and no pool never loads the addon. */
export async function loadNative(): Promise<Native> {
  // Node.js remembers a failed import for good, so a passing shortage must not make one fail.
  if (loading === undefined && lacksDescriptors(descriptorsToLoad)) throw noDescriptorsToLoad('the addon of rdma-rpc')
  loading ??= import('@rdma-rpc/native')
  loaded = await loading
  return loaded
}

export function pinnedPoolBytes(): number {
  return loaded?.pinnedPoolBytes() ?? 0
}
