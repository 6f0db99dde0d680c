import { createHash } from 'node:crypto'
import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { cached } from '../setup/cache.js'
import { runQuietly } from '../setup/programs.js'
import { moduleFiles } from './kernel.js'

/** The groups that `load` in guest/init.sh takes. */
const MODULE_GROUPS = {
  base: ['virtio_pci', 'virtio_console', '9pnet_virtio', '9p', 'overlay', 'crc32c_generic', 'dummy', 'rdma_ucm'],
  rxe: ['crc32_generic', 'rdma_rxe'],
  siw: ['libcrc32c'],
  cable: ['virtio_net', 'sch_netem', 'sch_ingress', 'cls_u32', 'act_gact'],
}

/**
 * Returns the path of an archive with busybox, the first process, and the modules that it loads.
 * @param {import('./kernel.js').Kernel} kernel
 */
export function prepareInitramfs(kernel) {
  const init = readFileSync(new URL('guest/init.sh', import.meta.url), 'utf8')
  const recipe = createHash('sha256').update(JSON.stringify([kernel.release, MODULE_GROUPS, init]))
  const folder = cached(`initramfs-${recipe.digest('hex').slice(0, 12)}`, (partial) => {
    const tree = join(partial, 'tree')
    mkdirSync(join(tree, 'modules'), { recursive: true })
    copyFileSync('/bin/busybox', join(tree, 'busybox'))
    writeFileSync(join(tree, 'init'), init, { mode: 0o755 })
    for (const [group, names] of Object.entries(MODULE_GROUPS)) {
      const files = new Set(names.flatMap((name) => moduleFiles(kernel, name)))
      const order = [...files].map((file) => `${addModule(file, join(tree, 'modules'))}\n`)
      writeFileSync(join(tree, 'modules', group), order.join(''))
    }
    const input = readdirSync(tree, { recursive: true }).sort().join('\n')
    runQuietly(['cpio', '--create', '--format=newc', '--owner=0:0', '-O', '../initramfs'], { cwd: tree, input })
    rmSync(tree, { recursive: true })
  })
  return join(folder, 'initramfs')
}

/**
 * Decompresses on the host, which is many times faster than the guest. Returns the module's name.
 * @param {string} file
 * @param {string} folder
 */
function addModule(file, folder) {
  const name = basename(file).replace(/\.ko.*/, '')
  if (existsSync(join(folder, `${name}.ko`))) return name
  const copy = join(folder, basename(file))
  copyFileSync(file, copy)
  if (copy.endsWith('.xz')) runQuietly(['xz', '--decompress', copy])
  return name
}
