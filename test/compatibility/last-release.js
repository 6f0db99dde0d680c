import { pathToFileURL } from 'node:url'
import { RELEASE_ROOT } from '../../tools/setup/last-release.js'

export const releaseUrl = pathToFileURL(`${RELEASE_ROOT}/`).href

/**
 * The settings of a process in which every import of 'rdma-rpc' gets the last release, with that release's addon:
 * `startServer(fixture, { ownProcess: lastRelease })` or `runProgram(url, args, lastRelease)`.
 */
export const lastRelease = {
  execArgv: ['--import', new URL('register-release.js', import.meta.url).href],
  env: { RDMA_RPC_TEST_RELEASE: releaseUrl, RDMA_RPC_ADDON: '' },
}
