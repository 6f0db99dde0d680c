// `npm run api` compares the public declarations with their record in api/, and with --update rewrites the record.
import { mkdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { Extractor, ExtractorConfig, ExtractorLogLevel } from '@microsoft/api-extractor'
import { setUp } from './setup/checkout.js'
import { ROOT, runTool, ToolError } from './setup/programs.js'

const RECORD_FOLDER = join(ROOT, 'api')
const MANIFEST = join(ROOT, 'package.json')

/** @type {{ name: string, exports: Record<string, { default: { types: string } }>, bundleDependencies: string[] }} */
const { name, exports, bundleDependencies } = JSON.parse(readFileSync(MANIFEST, 'utf8'))

await runTool(() => {
  const args = process.argv.slice(2)
  if (args.some((arg) => arg !== '--update')) throw new ToolError('Usage: npm run api [-- --update]')
  setUp()
  mkdirSync(RECORD_FOLDER, { recursive: true })
  const options = { localBuild: args.length > 0, printApiReportDiff: true, messageCallback: hideChatter }
  const differing = Object.entries(exports)
    .map(([subpath, targets]) => ({ entry: name + subpath.slice(1), file: targets.default.types }))
    .filter(({ entry, file }) => !Extractor.invoke(configure(entry, file), options).succeeded)
  if (differing.length === 0) return 0
  throw new ToolError(
    `The declarations of ${differing.map(({ entry }) => entry).join(', ')} do not match the record in api/.\n` +
      'If the change is meant and breaks no user, run `npm run api -- --update` and commit the result.',
  )
})

/**
 * @param {string} entry
 * @param {string} file
 */
function configure(entry, file) {
  const declarations = join(ROOT, file)
  const compilerOptions = { module: 'nodenext', lib: ['es2023', 'esnext.disposable'], types: ['node'], strict: true }
  return ExtractorConfig.prepare({
    configObjectFullPath: undefined,
    packageJsonFullPath: MANIFEST,
    configObject: {
      projectFolder: ROOT,
      mainEntryPointFilePath: declarations,
      bundledPackages: bundleDependencies,
      newlineKind: 'lf',
      compiler: { overrideTsconfig: { compilerOptions, files: [declarations] } },
      apiReport: {
        enabled: true,
        reportFileName: entry.replace('/', '-'),
        reportFolder: RECORD_FOLDER,
        reportTempFolder: join(ROOT, 'build/api'),
        // A type that is not exported by name is still promised through the signatures that use it.
        includeForgottenExports: true,
      },
      messages: {
        compilerMessageReporting: { default: { logLevel: ExtractorLogLevel.Error } },
        extractorMessageReporting: { default: { logLevel: ExtractorLogLevel.None } },
        tsdocMessageReporting: { default: { logLevel: ExtractorLogLevel.None } },
      },
    },
  })
}

/** @param {import('@microsoft/api-extractor').ExtractorMessage} message */
function hideChatter(message) {
  message.handled = message.logLevel === ExtractorLogLevel.Info
}
