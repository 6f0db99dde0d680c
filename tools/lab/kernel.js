import { existsSync, readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { cached } from '../setup/cache.js'
import { dependenciesOf, refreshPackageLists, unpackPackages } from '../setup/debian.js'
import { runQuietly, ToolError } from '../setup/programs.js'

/** Debian 12 offers Linux 6.12 beside its default, 6.1. In later releases the default is new enough, and 6.1 is gone. */
const KERNELS = {
  6.12: { cache: 'kernel', packages: ['linux-image-6.12-amd64', 'linux-image-amd64'], prefix: 'linux-image-' },
  6.1: { cache: 'kernel-6.1', packages: ['linux-image-amd64'], prefix: 'linux-image-6.1.' },
}

/** @typedef {'6.12' | '6.1'} KernelSeries */
/** @typedef {{ folder: string, release: string, image: string }} Kernel */

/**
 * @param {KernelSeries} [series]
 * @returns {Kernel}
 */
export function prepareKernel(series = '6.12') {
  const { cache, packages, prefix } = KERNELS[series]
  const folder = cached(cache, (partial) => {
    refreshPackageLists()
    const image = packages.flatMap(dependenciesOf).find((name) => name.startsWith(prefix))
    if (!image) {
      throw new ToolError(
        `apt knows no Linux ${series}, which Debian 12 has. Run \`sudo apt-get update\`, then try again.`,
      )
    }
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
