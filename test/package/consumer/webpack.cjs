// Bundles bundled.mjs, and fails on any warning.
const { basename, dirname } = require('node:path')
const webpack = require('webpack')

const [format, output, external] = process.argv.slice(2)
const isModule = format === 'esm'
const config = {
  mode: 'production',
  target: 'node20',
  entry: './bundled.mjs',
  output: { path: dirname(output), filename: basename(output), module: isModule },
  experiments: { outputModule: isModule },
  externalsType: isModule ? 'module' : 'commonjs',
  externals: external ? [/^rdma-rpc($|\/)/] : [],
}

webpack(config, (error, stats) => {
  if (error || stats.hasErrors() || stats.hasWarnings()) throw error ?? new Error(stats.toString('errors-warnings'))
})
