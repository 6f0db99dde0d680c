import { spawnSync } from 'node:child_process'
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { exclusively } from './cache.js'
import { hasProgram, runQuietly, say, ToolError } from './programs.js'

/** Another program, such as an unattended upgrade, may hold the package database for a while. */
const APT = ['apt-get', '-o', 'DPkg::Lock::Timeout=300']

let listsAreFresh = false

export function isDebian() {
  return existsSync('/etc/os-release') && /^ID="?debian"?$/m.test(readFileSync('/etc/os-release', 'utf8'))
}

/** @param {string[]} packages */
function missingAmong(packages) {
  const format = `--showformat=\${db:Status-Status} \${Package}\n`
  const lines = spawnSync('dpkg-query', ['--show', format, ...packages], { encoding: 'utf8' }).stdout.split('\n')
  return packages.filter((name) => !lines.includes(`installed ${name}`))
}

/** What to put before a command to run it as root without asking for a password, if that is possible. */
function rootPrefix() {
  if (process.getuid?.() === 0) return []
  return spawnSync('sudo', ['--non-interactive', 'true']).status === 0 ? ['sudo', '--non-interactive'] : undefined
}

/** Does nothing for a user who may not: the lists at hand are often good enough. */
export function refreshPackageLists() {
  const prefix = rootPrefix()
  if (listsAreFresh || !prefix) return
  exclusively('package-lists', () => runQuietly([...prefix, ...APT, 'update']))
  listsAreFresh = true
}

/**
 * @param {string[]} packages
 * @param {string} purpose Completes "packages for …".
 */
export function installPackages(packages, purpose) {
  if (!hasProgram('apt-get')) {
    throw new ToolError(
      `Cannot install packages for ${purpose}: this system has no apt-get.\n` +
        `Install its equivalents of these Debian packages: ${packages.join(' ')}`,
    )
  }
  if (missingAmong(packages).length === 0) return
  exclusively('packages', () => {
    const missing = missingAmong(packages)
    if (missing.length === 0) return
    const install = ['install', '--yes', '--no-install-recommends', ...missing]
    const prefix = rootPrefix()
    if (!prefix) {
      throw new ToolError(
        `Packages for ${purpose} are missing, and only root can install them. Run this, then try again:\n` +
          `  sudo apt-get update && sudo apt-get ${install.join(' ')}`,
      )
    }
    say(`Installing system packages for ${purpose}: ${missing.join(' ')}`)
    refreshPackageLists()
    runQuietly([...prefix, 'env', 'DEBIAN_FRONTEND=noninteractive', ...APT, ...install])
  })
}

/**
 * The direct dependencies of a package, or none if apt does not know it.
 * @param {string} name
 */
export function dependenciesOf(name) {
  const env = { ...process.env, LC_ALL: 'C' }
  const { stdout } = spawnSync('apt-cache', ['depends', name], { encoding: 'utf8', env })
  return stdout.match(/(?<=^[ |]+Depends: )[^<\s]+/gm) ?? []
}

/**
 * Downloads packages and unpacks them into a folder, installing nothing.
 * @param {string[]} packages
 * @param {string} folder
 */
export function unpackPackages(packages, folder) {
  say(`Downloading ${packages.join(' ')} into the cache`)
  const downloads = mkdtempSync(join(folder, 'downloads-'))
  runQuietly([...APT, 'download', ...packages], { cwd: downloads })
  for (const file of readdirSync(downloads)) runQuietly(['dpkg-deb', '--extract', join(downloads, file), folder])
  rmSync(downloads, { recursive: true })
}
