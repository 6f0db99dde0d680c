import { copyFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { join } from 'node:path'
import { cached } from '../setup/cache.js'
import { dependenciesOf, installPackages, refreshPackageLists, unpackPackages } from '../setup/debian.js'
import { runQuietly, say, ToolError } from '../setup/programs.js'

const DRIVER_SOURCE = 'drivers/infiniband/sw/siw'

/**
 * Returns the path of the Soft-iWARP module, which Debian does not ship in binary form.
 * @param {import('./kernel.js').Kernel} kernel
 */
export function prepareSoftIwarp({ release, folder: kernelFolder }) {
  const folder = cached(`siw-${release}`, (partial) => {
    installPackages(['gcc', 'make', 'libelf1'], 'compiling Soft-iWARP')
    refreshPackageLists()
    const headers = `linux-headers-${release}`
    const buildPackages = dependenciesOf(headers).filter((name) => /^linux-(headers|kbuild)-/.test(name))
    if (buildPackages.length === 0) {
      throw new ToolError(`apt no longer offers ${headers}. Delete ${kernelFolder} to move to a newer kernel.`)
    }
    const source = `linux-source-${release.split('.', 2).join('.')}`
    unpackPackages([headers, ...buildPackages, source], partial)
    say('Compiling Soft-iWARP, which takes a minute or two')
    copyFileSync(compile(partial, headers, source), join(partial, 'siw.ko'))
    for (const entry of readdirSync(partial)) if (entry !== 'siw.ko') rmSync(join(partial, entry), { recursive: true })
  })
  return join(folder, 'siw.ko')
}

/**
 * @param {string} folder Where the packages are unpacked.
 * @param {string} headers
 * @param {string} source
 */
function compile(folder, headers, source) {
  const cwd = join(folder, 'usr/src')
  runQuietly(['tar', '--extract', '--file', `${source}.tar.xz`, `${source}/${DRIVER_SOURCE}`], { cwd })
  // Debian's makefile expects the headers to be installed under /usr/src.
  writeFileSync(join(cwd, headers, 'Makefile'), `include ../${headers.replace(/amd64$/, 'common')}/Makefile\n`)
  const driver = join(cwd, source, DRIVER_SOURCE)
  const settings = [`M=${driver}`, 'CONFIG_RDMA_SIW=m', 'CONFIG_DEBUG_INFO_BTF_MODULES=']
  runQuietly(['make', `-j${availableParallelism()}`, '-C', headers, ...settings, 'modules'], { cwd })
  runQuietly(['strip', '--strip-debug', 'siw.ko'], { cwd: driver })
  return join(driver, 'siw.ko')
}
