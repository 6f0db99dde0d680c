/**
 * Closing twice is harmless. Closing a parent closes its children first, and a child keeps its parent from the
 * collector. A failure throws an Error whose `code` is the errno's name and whose `syscall` is the verb.
 */
export interface Resource extends Disposable {
  close(): void
}
