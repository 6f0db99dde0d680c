// Node.js for arm64, under user-mode emulation.
import { mkdirSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { cached } from './cache.js'
import { installPackages, refreshPackageLists } from './debian.js'
import { runQuietly, say } from './programs.js'

/** The first release of Debian with a Node.js that the package supports. */
const SUITE = 'trixie'

/** Returns the command that starts it. */
export function prepareArm64Node() {
  installPackages(['qemu-user'], 'emulating arm64')
  const root = cached(`node-arm64-${SUITE}`, unpackNode)
  return ['qemu-aarch64', '-L', root, join(root, 'usr/bin/node')]
}

/**
 * With an apt state of its own, so that this system's lists and architectures stay as they are.
 * @param {string} root
 */
function unpackNode(root) {
  say('Downloading Node.js for arm64 from Debian into the cache')
  refreshPackageLists()
  const query = ['apt-get', 'indextargets', '--format', '$(REPO_URI)', 'Label: Debian']
  const [mirror] = runQuietly(query).split('\n')
  const state = join(root, 'apt')
  for (const folder of ['lists/partial', 'archives/partial']) mkdirSync(join(state, folder), { recursive: true })
  writeFileSync(join(state, 'status'), '')
  const keyring = '/usr/share/keyrings/debian-archive-keyring.gpg'
  writeFileSync(join(state, 'sources.list'), `deb [signed-by=${keyring}] ${mirror} ${SUITE} main\n`)
  const settings = [
    'APT::Architecture=arm64',
    'APT::Architectures=arm64',
    `Dir::State=${state}`,
    `Dir::State::status=${join(state, 'status')}`,
    `Dir::Cache=${state}`,
    `Dir::Etc::sourcelist=${join(state, 'sources.list')}`,
    'Dir::Etc::sourceparts=-',
  ]
  const apt = ['apt-get', ...settings.flatMap((setting) => ['-o', setting])]
  runQuietly([...apt, 'update'])
  runQuietly([...apt, 'install', '--yes', '--download-only', '--no-install-recommends', 'nodejs'])
  const archives = join(state, 'archives')
  for (const file of readdirSync(archives).filter((name) => name.endsWith('.deb'))) {
    runQuietly(['dpkg-deb', '--extract', join(archives, file), root])
  }
  symlinkSync('usr/lib', join(root, 'lib'))
  rmSync(state, { recursive: true })
}
