import { existsSync, readdirSync, statSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { cacheFolder, exclusively, isCached } from './cache.js'
import { installToolchain, SKIPS_SET_UP } from './checkout.js'
import { installPackages, isDebian } from './debian.js'
import { hasProgram, ROOT, runQuietly, say, ToolError } from './programs.js'
import { fetchFromConda } from './registries.js'

export const PACKAGE = join(ROOT, 'packages/python')
const SOURCES = join(PACKAGE, 'src')
const DEBIAN_PYTHON = '/usr/bin/python3'
const RUFF_VERSION = '0.16'
const OPENTELEMETRY = 'python-opentelemetry-1.44'

/** Debian's name for each module, without its `python3-`. */
const NEEDS = {
  running: { numpy: 'numpy', msgpack: 'msgpack', setuptools: 'setuptools' },
  tests: { pytest: 'pytest', pytest_asyncio: 'pytest-asyncio', google: 'protobuf' },
  benchmarks: { grpc: 'grpcio' },
  packaging: { pip: 'pip', venv: 'venv', wheel: 'wheel' },
  checks: { mypy: 'mypy' },
  traces: {},
}

/** Debian 12 has no OpenTelemetry, which these purposes need too. */
const NEED_OPENTELEMETRY = ['tests', 'checks', 'traces']

/** The one that RDMA_RPC_PYTHON names, or that of an active virtual environment, or the system's. */
export function pythonProgram() {
  const { RDMA_RPC_PYTHON, VIRTUAL_ENV } = process.env
  return RDMA_RPC_PYTHON || (VIRTUAL_ENV && join(VIRTUAL_ENV, 'bin/python')) || (isDebian() ? DEBIAN_PYTHON : 'python3')
}

/** What makes the checkout's package importable, and tells further programs which Python to start. */
export function pythonEnvironment() {
  const hasFetched = pythonProgram() === DEBIAN_PYTHON && isCached(OPENTELEMETRY)
  const fetched = hasFetched && join(cacheFolder(OPENTELEMETRY), 'environment')
  const paths = new Set([SOURCES, ...(process.env.PYTHONPATH?.split(delimiter) ?? []), fetched].filter(Boolean))
  return { RDMA_RPC_PYTHON: pythonProgram(), PYTHONPATH: [...paths].join(delimiter) }
}

/**
 * Installs what is missing and builds the extension. It is quick when it has nothing to do.
 * @param {(keyof typeof NEEDS)[]} [purposes] Besides running the package.
 */
export function preparePython(purposes = []) {
  if (SKIPS_SET_UP) return
  const modules = Object.assign({}, NEEDS.running, ...purposes.map((purpose) => NEEDS[purpose]))
  const traces = purposes.some((purpose) => NEED_OPENTELEMETRY.includes(purpose))
  if (pythonProgram() === DEBIAN_PYTHON) {
    installPackages(['python3-dev', ...Object.values(modules).map((name) => `python3-${name}`)], 'Python')
    if (traces) fetchOpenTelemetry()
  } else checkModules({ ...modules, ...(traces && { opentelemetry: 'opentelemetry-sdk' }) })
  exclusively('python-extensions', buildExtension)
  // A guest of the lab cannot keep what it compiles.
  runQuietly([pythonProgram(), '-m', 'compileall', '-q', SOURCES])
}

/**
 * Returns why Python cannot be prepared, if it cannot.
 * @param {(keyof typeof NEEDS)[]} purposes
 */
export function findPythonProblem(purposes) {
  try {
    preparePython(purposes)
    return undefined
  } catch (error) {
    if (error instanceof ToolError) return error.message
    throw error
  }
}

/** The one on the PATH, or else conda-forge's: Debian 12 has none. */
export function prepareRuff() {
  if (hasProgram('ruff')) return 'ruff'
  return join(fetchFromConda(`ruff-${RUFF_VERSION}`, ['--no-deps', `ruff=${RUFF_VERSION}`], 'Install it'), 'ruff')
}

/** In an environment without Python, these packages lie at its root, from where any interpreter can import them. */
function fetchOpenTelemetry() {
  const packages = ['opentelemetry-api=1.44', 'opentelemetry-sdk=1.44', 'opentelemetry-semantic-conventions=0.65b0']
  const alternative = 'Name a Python that has opentelemetry-sdk in RDMA_RPC_PYTHON'
  fetchFromConda(OPENTELEMETRY, ['--no-deps', ...packages, 'typing_extensions'], alternative)
}

/**
 * An environment of the user's is theirs to change.
 * @param {Record<string, string>} modules
 */
function checkModules(modules) {
  const python = pythonProgram()
  const listMissing = `import importlib.util, sys
if sys.version_info < (3, 11): sys.exit("rdma-rpc needs Python 3.11 or later. Name one in RDMA_RPC_PYTHON.")
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))`
  const missing = runQuietly([python, '-c', listMissing, ...Object.keys(modules)]).match(/\S+/g)
  if (!missing) return
  const names = missing.map((name) => modules[name]).join(' ')
  throw new ToolError(`${python} lacks some packages. Run this, then try again:\n  ${python} -m pip install ${names}`)
}

function buildExtension() {
  const modifiedAt = (/** @type {string} */ path) => (existsSync(path) ? statSync(path).mtimeMs : 0)
  const sources = [join(PACKAGE, 'native'), join(ROOT, 'packages/native/addon/core')].flatMap((folder) =>
    readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name)),
  )
  const changedAt = Math.max(...[join(PACKAGE, 'setup.py'), ...sources].map(modifiedAt))
  const builtAt = modifiedAt(join(SOURCES, 'rdma_rpc/_native.abi3.so'))
  // setuptools rounds the time of what it copies down to a second.
  if (process.platform !== 'linux' || builtAt + 1000 > changedAt) return
  // With a toolchain that is known to be there, an extension that does not compile is an error.
  const env = installToolchain() ? { RDMA_RPC_REQUIRE_EXTENSIONS: '1' } : {}
  say("Building the Python package's extension")
  runQuietly([pythonProgram(), 'setup.py', 'build_ext', '--inplace', '--force'], { cwd: PACKAGE, env })
}
