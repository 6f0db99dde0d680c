import { loadAddon } from '../addon.js'

/** Returns the pages that the C library holds free to the kernel. */
export function trimFreeMemory(): void {
  loadAddon<{ trimFreeMemory(): void }>().trimFreeMemory()
}
