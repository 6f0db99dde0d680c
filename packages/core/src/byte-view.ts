/** One range of memory seen two ways, so that the data path never has to create a view. Offsets apply to both. */
export class ByteView {
  readonly bytes: Buffer
  readonly view: DataView

  constructor(bytes: Uint8Array) {
    this.bytes = Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength)
  }
}

/** Stands in where there is no memory yet, or where the last message's must not be kept alive. */
export const noMemory = new ByteView(new Uint8Array(0))

export function totalBytes(parts: readonly { readonly byteLength: number }[]): number {
  let total = 0
  for (const part of parts) total += part.byteLength
  return total
}
