import { writevSync } from 'node:fs'
import type { Socket } from 'node:net'

/** Undefined where bytes must go through the socket's stream: with TLS, on Windows, or outside Node.js. */
function descriptorOf(socket: Socket): number | undefined {
  const { _handle: handle, encrypted } = socket as Socket & { _handle?: { fd?: unknown } | null; encrypted?: boolean }
  if (encrypted || process.versions.bun || process.versions.deno) return undefined
  return typeof handle?.fd === 'number' && handle.fd >= 0 ? handle.fd : undefined
}

/**
 * Returns how many bytes the kernel has taken. `socket.write` would go on reading the rest later, when its owner may
 * have changed, freed or reused it.
 */
export function writeNow(socket: Socket, parts: readonly Uint8Array[]): number {
  const descriptor = socket.writable && socket.writableLength === 0 ? descriptorOf(socket) : undefined
  try {
    return descriptor === undefined ? 0 : writevSync(descriptor, parts)
  } catch {
    // The socket is full, or else broken, which its own next write reports.
    return 0
  }
}
