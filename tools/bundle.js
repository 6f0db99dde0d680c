// Joins the compiled packages into the few files that the tarball holds, since loading costs by the file.
import { readFileSync, rmSync } from 'node:fs'
import { isAbsolute, join } from 'node:path'
import { rolldown } from 'rolldown'
import { ROOT } from './setup/programs.js'

const COMPILED = join(ROOT, 'packages/rpc/dist')
const NATIVE = join(ROOT, 'packages/native')
/** As deep as the compiled files, so that their relative paths to the addon and the manifest hold here too. */
const OUTPUT = join(ROOT, 'packages/rpc/bundle')

/** @type {{ exports: Record<string, unknown> }} */
const { exports } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'))
const entries = Object.keys(exports).map((subpath) => subpath.slice('./'.length) || 'index')

/**
 * @param {'cjs' | 'esm'} format
 * @param {string} extension
 * @param {string[]} names
 */
async function write(format, extension, names) {
  const build = await rolldown({
    input: Object.fromEntries(names.map((name) => [name, join(COMPILED, `${name}.js`)])),
    platform: 'node',
    external: (id) => !(id.startsWith('.') || isAbsolute(id) || id.startsWith('@rdma-rpc/')),
    preserveEntrySignatures: 'allow-extension',
    checks: { ineffectiveDynamicImport: false },
    onLog: (level, log, report) => report(level === 'warn' ? 'error' : level, log),
  })
  await build.write({
    dir: OUTPUT,
    format,
    strict: true,
    esModule: false,
    comments: false,
    // Short local names compile sooner. Functions keep their names and lines, for stack traces.
    minify: { compress: false, mangle: { toplevel: false, keepNames: true }, codegen: { removeWhitespace: false } },
    entryFileNames: `[name].${extension}`,
    chunkFileNames: `[name].${extension}`,
    // V8 compiles a file of pure ASCII faster.
    plugins: [{ name: 'ascii', renderChunk: (code) => code.replace(/[^ -~\s]/g, escapeCharacter) }],
    // Opening a file later could fail, as when descriptors have run out. So only what needs the addon, which has to be
    // opened later too, is left out of the first. A user's bundler gets one file, and so makes no chunk of it.
    codeSplitting: {
      groups: [
        { name: 'library', test: (path) => isLibrary(path) && (format === 'esm' || !path.startsWith(NATIVE)) },
        { name: 'native', test: isLibrary },
      ],
    },
  })
  await build.close()
}

/** @param {string} character */
function escapeCharacter(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
}

/** @param {string} path */
function isLibrary(path) {
  const isOptional = ['cli', 'grpc'].some((folder) => path.startsWith(join(COMPILED, folder)))
  return !isOptional && !entries.some((name) => path === join(COMPILED, `${name}.js`))
}

rmSync(OUTPUT, { recursive: true, force: true })
// Runtimes load CommonJS for `import` and `require` alike, so a process has one instance. Bundlers take ES modules.
await write('cjs', 'cjs', [...entries, 'cli/main'])
await write('esm', 'mjs', entries)
