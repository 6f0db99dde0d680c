// `rdma-rpc/protobuf` records here what its contracts were made from, so that the rest need not load protobuf.
import type { DescFile, DescService } from '@bufbuild/protobuf'

/** By contract. */
export const serviceDescriptors = new WeakMap<object, DescService>()

/** By payload: gives its message's file and that file's imports, each as a serialized `FileDescriptorProto`. */
export const payloadDescriptors = new WeakMap<object, () => Promise<Uint8Array[]>>()

/** The files and all that they import, each after its own imports. */
export function withImports(files: readonly DescFile[]): DescFile[] {
  const found = new Set<DescFile>()
  const visit = (file: DescFile): void => {
    if (found.has(file)) return
    for (const imported of file.dependencies) visit(imported)
    found.add(file)
  }
  for (const file of files) visit(file)
  return [...found]
}

/** The name that protoc gives a field in JSON, unless the field has the option `json_name`. */
export function defaultJsonName(name: string): string {
  return name.replace(/_+(.?)/g, (_, letter: string) => letter.toUpperCase())
}
