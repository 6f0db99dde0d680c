/**
 * The modules of Node.js that are slow to load and that many programs never need. They are part of its binary, so
 * loading one later takes no descriptor and cannot fail.
 */
export const builtins = {
  get tls(): typeof import('node:tls') {
    return process.getBuiltinModule('node:tls')
  },
  get cluster(): import('node:cluster').Cluster {
    return process.getBuiltinModule('node:cluster') as unknown as import('node:cluster').Cluster
  },
  get dns(): typeof import('node:dns/promises') {
    return process.getBuiltinModule('node:dns/promises')
  },
  get crypto(): typeof import('node:crypto') {
    return process.getBuiltinModule('node:crypto')
  },
}
