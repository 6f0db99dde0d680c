import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'

const host = process.env.RDMA_RPC_TEST_HOST
const run = promisify(execFile)
const example = (name) => fileURLToPath(new URL(`../dist/rping/${name}.js`, import.meta.url))
const linesOf = (text, prefix) => text.split('\n').filter((line) => line.startsWith(prefix))

function start(program, args) {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] })
  onTestFinished(() => void child.kill('SIGKILL'))
  const started = { child, stdout: '', stderr: '', ended: once(child, 'close') }
  for (const name of ['stdout', 'stderr']) child[name].on('data', (text) => (started[name] += text))
  return started
}

test("the server echoes the pings of rdma-core's client, which validates them", async () => {
  const server = start(process.execPath, [example('server'), '-a', host, '-p', '0'])
  await expect.poll(() => server.stdout + server.stderr).toMatch(/\n/)
  const [, port] = server.stdout.match(/^Listening on port (\d+)/) ?? expect.unreachable(server.stderr)

  for (const size of [64, 65_535]) {
    const { stdout } = await run('rping', ['-c', '-V', '-v', '-C', '5', '-S', `${size}`, '-a', host, '-p', port])
    const echoes = linesOf(stdout, 'ping data: rdma-ping-')
    expect(echoes.map((line) => line.length - 'ping data: '.length)).toEqual(Array(5).fill(size - 1))
  }

  await expect.poll(() => linesOf(server.stdout, 'A client')).toEqual(Array(2).fill('A client left after 5 pings'))
  server.child.kill('SIGINT')
  expect(await server.ended).toEqual([0, null])
})

test("the client gets its pings back from rdma-core's server", async () => {
  const address = ['-a', host, '-p', '17174']
  const server = start('rping', ['-s', '-V', '-v', '-S', '4000', ...address])
  const listeners = async () => (await run('rdma', ['resource', 'show', 'cm_id'])).stdout
  await expect.poll(listeners).toMatch(/LISTEN.*:17174/)

  const client = await run(process.execPath, [example('client'), '-v', '-C', '5', '-S', '4000', ...address])

  expect(client.stdout).toContain('5 pings of 4000 bytes came back intact')
  expect(await server.ended).toEqual([0, null])
  const echoes = linesOf(client.stdout, 'ping data: rdma-ping-')
  expect(echoes).toHaveLength(5)
  expect(linesOf(server.stdout, 'server ping data: ')).toEqual(echoes.map((line) => `server ${line}`))
})
