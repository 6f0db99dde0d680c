import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { runCompiler } from '../support/program.js'
import { blocksOf } from './blocks.fixture.js'

const root = fileURLToPath(new URL('../..', import.meta.url))
const read = (path) => readFileSync(join(root, path), 'utf8')
const filesIn = (folder, pattern) =>
  readdirSync(join(root, folder), { recursive: true })
    .filter((name) => pattern.test(name))
    .map((name) => join(folder, name))

const guides = ['CHANGELOG.md', 'CONTRIBUTING.md', 'examples/README.md', 'test/README.md']
const pages = ['README.md', ...guides, ...filesIn('docs', /\.md$/)]

const proseOf = (page) => read(page).replace(/^```.*?^```/gms, '')

function anchorsOf(page) {
  const headings = proseOf(page).match(/(?<=^#+ ).*/gm)
  return headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  )
}

test('every TypeScript block compiles', async () => {
  // Inside the checkout, so that 'rdma-rpc' resolves as it does for the examples.
  const folder = join(root, 'build/manual')
  rmSync(folder, { recursive: true, force: true })
  for (const page of pages) {
    mkdirSync(join(folder, page), { recursive: true })
    const typeScript = blocksOf(read(page)).filter(({ language }) => language === 'ts')
    for (const { file, code } of typeScript) writeFileSync(join(folder, page, file), code)
  }
  const compilerOptions = { rootDir: '.', noEmit: true, declaration: false, noUnusedLocals: false }
  const config = { extends: '../../tsconfig.base.json', compilerOptions, include: ['.'], exclude: [] }
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify(config))
  expect(await runCompiler(folder)).toMatchObject({ code: 0, stdout: '' })
})

test('every link leads somewhere, and the README lists every page', () => {
  const broken = pages.flatMap((page) =>
    [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].flatMap(([link, path, anchor]) => {
      const target = path === '' ? page : join(dirname(page), path)
      const exists = existsSync(join(root, target)) && (anchor === undefined || anchorsOf(target).includes(anchor))
      return exists ? [] : `${page}: ${link}`
    }),
  )
  expect(broken).toEqual([])
  expect(filesIn('docs', /\.md$/).filter((page) => !read('README.md').includes(`(${page})`))).toEqual([])
})

test('the messages in the troubleshooting page are ones that the code has', () => {
  const sources = ['core', 'native', 'rpc'].flatMap((name) =>
    filesIn(`packages/${name}/src`, /(?<!\.test|\.fixture)\.ts$/),
  )
  const code = sources.map(read).join('')
  const [tables] = read('docs/troubleshooting.md').split('## Without a message')
  const messages = tables.match(/^\| `[^|]+/gm).flatMap((cell) => cell.split('`').filter((_, index) => index % 2 === 1))
  expect(messages.filter((message) => !code.includes(message))).toEqual([])
})

test.each(filesIn('api', /\.md$/))('the manual names every export, option and member in %s', (record) => {
  const declared = /^export (?:\w+|\{) (\w+)|^ +(?:readonly )?(?!new |constructor|prototype)([a-z]\w*)\??[(:<]/gm
  const names = [...read(record).matchAll(declared)].map(([, exported, member]) => exported ?? member)
  const code = filesIn('docs', /^[\w-]+\.md$/).flatMap((page) => read(page).match(/^```.*?^```|`[^`\n]+`/gms))
  const mentioned = new Set(code.join(' ').match(/\w+/g))
  expect(names).not.toEqual([])
  expect(names.filter((name) => !mentioned.has(name))).toEqual([])
})
