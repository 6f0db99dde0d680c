import { existsSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { cached } from '../setup/cache.js'
import { dependenciesOf, refreshPackageLists, unpackPackages } from '../setup/debian.js'
import { runQuietly, ToolError } from '../setup/programs.js'

/** Debian 12 offers Linux 6.12 beside its default, 6.1. In later releases the default is new enough. */
const KERNEL_PACKAGES = ['linux-image-6.12-amd64', 'linux-image-amd64']

/** @typedef {{ folder: string, release: string, image: string }} Kernel */

/** @returns {Kernel} */
export function prepareKernel() {
  const folder = cached('kernel', (partial) => {
    refreshPackageLists()
    const image = KERNEL_PACKAGES.flatMap(dependenciesOf).find((name) => name.startsWith('linux-image-'))
    if (!image) throw new ToolError('apt knows no kernel for the lab. Run `sudo apt-get update`, then try again.')
    unpackPackages([image], partial)
    if (!existsSync(join(partial, 'lib'))) symlinkSync('usr/lib', join(partial, 'lib'))
    runQuietly(['depmod', '--basedir', partial, releaseIn(partial)])
  })
  const release = releaseIn(folder)
  return { folder, release, image: join(folder, 'boot', `vmlinuz-${release}`) }
}

/**
 * The files of a module and of all that it needs, in the order of loading. A built-in module has none.
 * @param {Kernel} kernel
 * @param {string} name
 * @returns {string[]}
 */
export function moduleFiles({ folder, release }, name) {
  const plan = runQuietly(['modprobe', '-C', '/dev/null', '-d', folder, '-S', release, '--show-depends', name])
  return plan.match(/(?<=^insmod ).*\.ko(\.xz)?/gm) ?? []
}

/** @param {string} folder */
function releaseIn(folder) {
  return String(readdirSync(join(folder, 'lib/modules'))[0])
}
