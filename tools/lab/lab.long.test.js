import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'

const LAB = fileURLToPath(new URL('../lab.js', import.meta.url))

const ONLY_DAC_OVERRIDE = 'CapEff:\t0000000000000002'

const TOUR = `
  printf '[%s]' "$@"; echo
  pwd
  cat
  echo "$(id -un) $(ulimit -l) $(nproc) $(cat /sys/devices/system/node/online) $(ip route show default | wc -l)"
  echo kept > "$RESULTS/file"
  echo lost > "$RESULTS/../file"
  rping -s -C 1 > /dev/null 2>&1 &
  until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
  rping -c -C 1 -V -v -a "$RDMA_RPC_TEST_HOST" 2> /dev/null | cut -c 1-22
  grep CapEff /proc/self/status
  echo complaint >&2
  exit 42
`

test('runs a command on a real device, with its arguments, streams, folder and exit code', async () => {
  const cwd = mkdtempSync(join(tmpdir(), "the lab's test,"))
  onTestFinished(() => rmSync(cwd, { recursive: true }))
  const results = join(cwd, 'results')
  const options = ['--no-build', '--share', results, '--memlock', '4096', '--numa-nodes', '2']
  const words = ['two words', `"it's"`, '$HOME', '', '--help', 'a\nb', 'é']
  const env = { ...process.env, RESULTS: results }
  const lab = spawn(process.execPath, [LAB, ...options, 'sh', '-c', TOUR, 'sh', ...words], { cwd, env })
  onTestFinished(() => lab.kill())
  lab.stdin.end('input\n')

  const [stdout, stderr, [code]] = await Promise.all([text(lab.stdout), text(lab.stderr), once(lab, 'close')])

  expect(stderr).toContain('complaint\n')
  const lines = [
    words.map((word) => `[${word}]`).join(''),
    cwd,
    'input',
    'nobody 4096 2 0-1 0',
    'ping data: rdma-ping-0',
    ONLY_DAC_OVERRIDE,
  ]
  expect(stdout).toBe(`${lines.join('\n')}\n`)
  expect(code).toBe(42)
  expect(readFileSync(join(results, 'file'), 'utf8')).toBe('kept\n')
  expect(existsSync(join(cwd, 'file'))).toBe(false)
})

test.each(['SIGINT', 'SIGKILL'])('leaves no QEMU behind after %s', async (signal) => {
  const env = { ...process.env, TMPDIR: mkdtempSync(join(tmpdir(), 'lab-test-')) }
  onTestFinished(() => rmSync(env.TMPDIR, { recursive: true }))
  const lab = spawn(process.execPath, [LAB, '--no-build', 'sleep', '1000'], { env })
  onTestFinished(() => lab.kill())
  const findQemu = () => procFile(lab.pid, `task/${lab.pid}/children`).split(' ').find(isQemu)
  await expect.poll(findQemu).toBeDefined()
  const qemu = findQemu()

  lab.kill(signal)

  await expect.poll(() => isQemu(qemu)).toBe(false)
})

function isQemu(pid) {
  return procFile(pid, 'cmdline').startsWith('qemu')
}

function procFile(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, 'utf8')
  } catch {
    return ''
  }
}
