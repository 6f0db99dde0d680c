import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'

test('a lack of descriptors is named, and not taken for a host without rdma-core or a device', async () => {
  const program = [process.execPath, fileURLToPath(new URL('no-descriptors.fixture.js', import.meta.url))]
  const { stdout } = await promisify(execFile)('sh', ['-c', 'ulimit -n 1024 && exec "$@"', 'sh', ...program])
  const exhausted = expect.stringMatching(/^RESOURCE_EXHAUSTED: .*too many files are open.*ulimit -n/)
  expect(JSON.parse(stdout)).toEqual({
    loading: exhausted,
    recovered: expect.not.stringContaining('too many files'),
    listing: exhausted,
  })
})
