import { join } from 'node:path'
import { fetchFromConda } from './registries.js'

/**
 * Returns the path of a Node.js program of that major version: this one, the one that RDMA_RPC_NODE_<major> names,
 * or conda-forge's.
 * @param {number} major
 */
export function prepareNode(major) {
  const variable = `RDMA_RPC_NODE_${major}`
  if (!process.env[variable] && process.version.startsWith(`v${major}.`)) return process.execPath
  return prepare(`node-${major}`, variable, [`nodejs=${major}`], 'node')
}

/**
 * Returns the path of the program that RDMA_RPC_BUN or RDMA_RPC_DENO names, or of conda-forge's.
 * @param {'bun' | 'deno'} name
 */
export function prepareRuntime(name) {
  return prepare(name, `RDMA_RPC_${name.toUpperCase()}`, [name], name)
}

/** Returns the path of the program that RDMA_RPC_GRPCURL names, or of conda-forge's. */
export function prepareGrpcurl() {
  return prepare('grpcurl', 'RDMA_RPC_GRPCURL', ['grpcurl'], 'grpcurl')
}

/** Returns the Python that RDMA_RPC_TORCH_PYTHON names, or conda-forge's, with torch, ml_dtypes and onnx. */
export function prepareTorch() {
  const packages = ['python=3.12', 'pytorch-cpu', 'ml_dtypes', 'onnx', 'numpy', 'msgpack-python']
  return prepare('torch', 'RDMA_RPC_TORCH_PYTHON', packages, 'python')
}

/**
 * @param {string} name
 * @param {string} variable
 * @param {string[]} packages
 * @param {string} program
 */
function prepare(name, variable, packages, program) {
  return process.env[variable] || join(fetchFromConda(name, packages, `Set ${variable} to its path`), program)
}
